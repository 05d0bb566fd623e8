/* An endpoint as users write it, put as ZeroMQ needs it. */
#ifndef KILN_PROTOCOL_ENDPOINT_H
#define KILN_PROTOCOL_ENDPOINT_H

#include <stdbool.h>

/* A socket's path is limited to 107 bytes, so a longer one goes through a descriptor of its folder,
 * and is good while that is open. Starts zeroed. */
typedef struct {
    char *text;
    int folder_fd;
} kiln_endpoint;

kiln_endpoint kiln_endpoint_open(const char *text);

/* Also puts an address for a host's name, which ZeroMQ resolves only when it connects. */
kiln_endpoint kiln_endpoint_open_to_listen(const char *text);
void kiln_endpoint_close(kiln_endpoint *endpoint);

/* The path or the abstract name of an ipc endpoint, and otherwise NULL. */
const char *kiln_endpoint_path(const kiln_endpoint *endpoint);

/* Can it be reached only from this machine? */
bool kiln_endpoint_is_local(const kiln_endpoint *endpoint);

#endif
