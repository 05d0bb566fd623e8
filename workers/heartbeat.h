/* The thread that keeps a lease alive, and carries the job's progress and log to the broker. */
#ifndef KILN_WORKERS_HEARTBEAT_H
#define KILN_WORKERS_HEARTBEAT_H

#include "protocol/connection.h"

typedef struct kiln_heartbeat kiln_heartbeat;

/* `connection` is the thread's until it is destroyed. `fields` name the worker and the lease. */
kiln_heartbeat *kiln_heartbeat_create(kiln_connection *connection, const json_t *fields,
                                      uint64_t lease_ms);
void kiln_heartbeat_destroy(kiln_heartbeat *heartbeat);

/* Raised once the broker says that the lease is no longer current. */
kiln_latch kiln_heartbeat_revoked(const kiln_heartbeat *heartbeat);

void kiln_heartbeat_set_progress(kiln_heartbeat *heartbeat, const char *stage, double fraction);
void kiln_heartbeat_set_step(kiln_heartbeat *heartbeat, const char *step, double left_s);
void kiln_heartbeat_log(kiln_heartbeat *heartbeat, const char *line);

/* The file to make when the broker asks for the search to end. NULL for none. */
void kiln_heartbeat_set_end_search_path(kiln_heartbeat *heartbeat, const char *path);

/* Sends what remains of the log now, over the caller's own connection. */
kiln_status kiln_heartbeat_flush(kiln_heartbeat *heartbeat, kiln_connection *connection,
                                 kiln_error *err);

#endif
