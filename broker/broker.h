/* The broker: the socket loop around the queue and the store. */
#ifndef KILN_BROKER_BROKER_H
#define KILN_BROKER_BROKER_H

#include "common/error.h"
#include "protocol/latch.h"
#include "protocol/log.h"
#include "store/mode.h"

enum { KILN_DEFAULT_LEASE_MS = 30000, KILN_DEFAULT_ATTEMPTS = 3 };

typedef struct {
    const char *store;
    kiln_store_mode mode;
    uint64_t quota_bytes;         /* 0 for none. */
    int lease_ms, max_attempts;   /* 0 for the defaults. */
    const char *const *endpoints; /* Besides the store's own. Ends with NULL, or is NULL. */
    const char *key_path, *client_keys_path, *worker_keys_path; /* For CURVE: all or none. */
    const char *operator_keys_path;                             /* With those, or NULL. */
    const char *http;                                           /* Or NULL. */
    const char *page;                                           /* Or NULL. */
    const char *page_certificate_path, *page_key_path;          /* For TLS: both or neither. */
    kiln_log_format log;
} kiln_broker_config;

typedef struct kiln_broker kiln_broker;

/* Takes the store and starts listening. KILN_ERR_UNAVAILABLE if another broker has the store. */
kiln_status kiln_broker_create(const kiln_broker_config *config, kiln_broker **broker,
                               kiln_error *err);
void kiln_broker_destroy(kiln_broker *broker);

/* Serves until `stop` is raised. */
kiln_status kiln_broker_run(kiln_broker *broker, kiln_latch stop, kiln_error *err);

/* Every broker listens at STORE/run/broker, in a folder that only its user can enter. The path of a
 * socket must be short, so the endpoint goes through a descriptor and is good while that is open.
 */
typedef struct {
    char text[48];
    int folder_fd;
} kiln_local_endpoint;

kiln_status kiln_local_endpoint_open(const char *store, kiln_local_endpoint *local,
                                     kiln_error *err);
void kiln_local_endpoint_close(kiln_local_endpoint *local);

#endif
