/* What the broker's HTTP servers share: an address, and a thread that answers there. */
#ifndef KILN_BROKER_HTTP_H
#define KILN_BROKER_HTTP_H

#include <microhttpd.h>
#include <stdbool.h>

#include "common/error.h"

typedef struct {
    const char *flag;    /* That gave the address, for errors. */
    const char *address; /* HOST:PORT, or a port on loopback. */
    MHD_AccessHandlerCallback answer;
    void *context;
    const char *certificate, *key; /* For TLS, in PEM: both or neither. They must outlast it. */
    bool is_private;               /* Then it needs TLS beyond loopback. */
} kiln_http_config;

typedef struct kiln_http kiln_http;

kiln_status kiln_http_create(const kiln_http_config *config, kiln_http **http, kiln_error *err);

/* Waits for the answer that is being made. */
void kiln_http_destroy(kiln_http *http);

#endif
