/* A worker: takes jobs from a broker, one at a time, and keeps nothing between them. */
#ifndef KILN_WORKERS_WORKER_H
#define KILN_WORKERS_WORKER_H

#include "common/precision.h"
#include "protocol/connection.h"
#include "protocol/log.h"

/* Given this and a folder, the running program must call kiln_job_folder_run. */
#define KILN_RUN_JOB_COMMAND "run-job"

/* Zero is the default of every field after the id. The strings must outlast the worker. */
typedef struct {
    kiln_address address;
    kiln_id id;
    kiln_device device; /* Never ANY. */
    int device_index;
    unsigned precisions; /* A bit for each kiln_precision that it takes. */
    int threads;
    uint64_t memory_bytes; /* Of a job. */
    const char *scratch;
    const char *runner; /* The absolute path of a program to run on each job's folder. */
    int idle_exit_s;
    bool is_private;  /* It takes only the jobs that name it as their owner. */
    bool is_fleeting; /* Its store ends with it, so no cache needs to know its platform. */
    kiln_log_format log;
} kiln_worker_config;

typedef struct kiln_worker kiln_worker;

/* KILN_ERR_UNAVAILABLE if the device is missing or computes wrongly. */
kiln_status kiln_worker_create(const kiln_worker_config *config, kiln_worker **worker,
                               kiln_error *err);
void kiln_worker_destroy(kiln_worker *worker);

/* Works until it has been idle long enough, or `drain` is raised and its job is over. Raising
 * `stop` as well hands the job back at once. While its machine is at fault it takes no jobs. */
kiln_status kiln_worker_run(kiln_worker *worker, kiln_latch drain, kiln_latch stop,
                            kiln_error *err);

#endif
