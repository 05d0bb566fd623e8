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

/* Why a worker takes no jobs. Zeroed, it is well. */
typedef struct {
    kiln_error cause;
    bool needs_room; /* For kiln_health_check. */
} kiln_sickness;

/* KILN_OK if the broker was told of a verdict, and KILN_ERR_CANCELLED if the job was stopped. An
 * error of the job's own is passed on to the broker. One of the machine's fills `sickness` instead,
 * and the job is still the worker's to hand back. */
kiln_status kiln_attempt_run(const kiln_attempt *attempt, kiln_sickness *sickness, kiln_error *err);

#endif
