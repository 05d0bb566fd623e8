#include "protocol/socket_events.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <zmq.h>

void *kiln_socket_events_open(void *context, void *socket, int mask)
{
    static atomic_uint serial;
    char name[32];
    snprintf(name, sizeof name, "inproc://events-%u", serial++);
    void *events = zmq_socket(context, ZMQ_PAIR);
    if (!events)
        return NULL;
    zmq_setsockopt(events, ZMQ_LINGER, &(int){0}, sizeof(int));
    zmq_setsockopt(events, ZMQ_RCVHWM, &(int){0}, sizeof(int));
    if (zmq_socket_monitor(socket, name, mask) == 0 && zmq_connect(events, name) == 0)
        return events;
    kiln_socket_events_close(socket, events);
    return NULL;
}

void kiln_socket_events_close(void *socket, void *events)
{
    if (!events)
        return;
    zmq_socket_monitor(socket, NULL, 0);
    zmq_close(events);
}

static bool receive(void *events, void *frame, size_t size_bytes)
{
    while (zmq_recv(events, frame, size_bytes, ZMQ_DONTWAIT) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

bool kiln_socket_events_take(void *events, int *kind, int *value)
{
    uint16_t event;
    uint8_t frame[sizeof event + sizeof *value];
    if (!receive(events, frame, sizeof frame))
        return false;
    receive(events, NULL, 0); /* The endpoint. */
    memcpy(&event, frame, sizeof event);
    memcpy(value, frame + sizeof event, sizeof *value);
    *kind = event;
    return true;
}
