/* What happens to a ZeroMQ socket's connections. A connection's end is reported before its
 * descriptor is closed, so a descriptor is still that connection's until the report comes. */
#ifndef KILN_PROTOCOL_SOCKET_EVENTS_H
#define KILN_PROTOCOL_SOCKET_EVENTS_H

#include <stdbool.h>

/* Returns a socket that receives the events in `mask`, or NULL. They queue without limit, since
 * ZeroMQ's I/O thread would wait for room for ever. */
void *kiln_socket_events_open(void *context, void *socket, int mask);

/* Call it before closing `socket`. `events` may be NULL. */
void kiln_socket_events_close(void *socket, void *events);

/* False if none is waiting. For most kinds, `value` is the descriptor. */
bool kiln_socket_events_take(void *events, int *kind, int *value);

#endif
