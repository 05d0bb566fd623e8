/* Whether a worker's machine can run jobs at all. It tells a machine's fault from a job's. */
#ifndef KILN_WORKERS_HEALTH_H
#define KILN_WORKERS_HEALTH_H

#include "workers/worker.h"

/* Can a little be written in this folder, and synced? */
kiln_status kiln_health_check_folder(const char *folder, kiln_error *err);

/* Checks the scratch folder, the runner and the device, and that a process can start. After a job
 * has failed to write, set `needs_room`: the disk must then have 1 GiB free, or half its size. */
kiln_status kiln_health_check(const kiln_worker_config *config, bool needs_room, kiln_error *err);

#endif
