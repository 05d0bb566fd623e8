/* Runs one job in a process of its own, under limits, so that its death harms nothing else.
 *
 * The child's output is the job's log. On descriptor 3 it may write lines of three kinds:
 * "progress FRACTION STAGE", "step SECONDS_LEFT TEXT" and "error STATUS MESSAGE". */
#ifndef KILN_WORKERS_CHILD_H
#define KILN_WORKERS_CHILD_H

#include "workers/heartbeat.h"

typedef struct {
    char *const *argv;
    const char *directory;
    uint64_t memory_bytes, timeout_s;
    kiln_heartbeat *heartbeat;
    kiln_latch stop;
} kiln_child;

/* KILN_OK only if it exited with 0. KILN_ERR_CANCELLED if it was stopped or its lease revoked. */
kiln_status kiln_child_run(const kiln_child *child, kiln_error *err);

/* KILN_ERR_INPUT, naming `model`, if a process that dies of that signal while it runs a model is
 * the model's doing. Otherwise KILN_OK. */
kiln_status kiln_child_blame_model(const char *model, int signal_number, kiln_error *err);

#endif
