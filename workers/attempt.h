/* One attempt at a job: fetch its inputs, run it, and hand in what came of it. */
#ifndef KILN_WORKERS_ATTEMPT_H
#define KILN_WORKERS_ATTEMPT_H

#include "workers/heartbeat.h"
#include "workers/worker.h"

typedef struct {
    const kiln_worker_config *config; /* With its defaults filled in. */
    const json_t *grant;              /* The broker's answer to "lease". */
    kiln_bytes spec;
    const json_t *fields; /* What names the worker and the lease in a request. */
    kiln_connection *connection;
    kiln_heartbeat *heartbeat;
    kiln_latch stop;
} kiln_attempt;

/* KILN_OK if the broker was told of a verdict. Otherwise the error is the job's own, which the
 * broker was told of if it could be, or KILN_ERR_CANCELLED. */
kiln_status kiln_attempt_run(const kiln_attempt *attempt, kiln_error *err);

#endif
