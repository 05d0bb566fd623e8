/* /metrics for Prometheus and /health, served over HTTP by a thread of their own. */
#ifndef KILN_BROKER_MONITOR_H
#define KILN_BROKER_MONITOR_H

#include "broker/queue.h"

typedef struct {
    uint64_t requests, submitted, attempts, cache_hits, failed_commits;
    uint64_t store_bytes, quota_bytes;
    bool is_failing; /* The last write to the queue did. */
} kiln_broker_figures;

typedef struct kiln_monitor kiln_monitor;

/* `address` is HOST:PORT, where HOST may be *, or a port on loopback. The figures are published
 * before the port opens. */
kiln_status kiln_monitor_create(const char *address, const kiln_queue *queue,
                                const kiln_broker_figures *figures, kiln_monitor **monitor,
                                kiln_error *err);
void kiln_monitor_destroy(kiln_monitor *monitor);

/* The broker counts as unhealthy if it stops calling this. */
void kiln_monitor_publish(kiln_monitor *monitor, const kiln_queue *queue,
                          const kiln_broker_figures *figures);

#endif
