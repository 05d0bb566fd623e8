/* What a worker finds out about the machine that it runs on. */
#ifndef KILN_WORKERS_HOST_H
#define KILN_WORKERS_HOST_H

#include "workers/worker.h"

/* For --device any: CUDA if card 0 passes its self-check, and otherwise the CPU. Where a driver is
 * there and the CPU is chosen all the same, it fails with the reason. */
kiln_status kiln_host_choose_device(kiln_device *device, kiln_error *err);

/* KILN_ERR_UNAVAILABLE if the worker's device or its provider is missing, or computes wrongly. */
kiln_status kiln_host_check_device(const kiln_worker_config *config, kiln_error *err);

/* Checks the worker's device, and makes the fields with which the worker introduces itself. */
kiln_status kiln_host_profile(const kiln_worker_config *config, json_t **profile, kiln_error *err);

#endif
