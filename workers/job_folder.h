/* The folder through which a worker and a job's process talk. The worker writes the first four;
 * the process, which starts among the inputs, fills the results. */
#ifndef KILN_WORKERS_JOB_FOLDER_H
#define KILN_WORKERS_JOB_FOLDER_H

#include "common/error.h"

/* {"version": 1, "spec", "device", "device_index", "threads", "custom_ops": [PATH...]} */
#define KILN_JOB_ORDERS "job.json"
#define KILN_JOB_TUNING "tuning.json" /* Absent while the cache is empty. */
#define KILN_JOB_INPUTS "inputs"
#define KILN_JOB_END_SEARCH "end-search" /* Appears when the user asks for that. */
#define KILN_JOB_SCRATCH "scratch"
#define KILN_JOB_RESULTS "results"

enum { KILN_JOB_ORDERS_VERSION = 1 };

/* The whole work of a job's process: converts, and tells the worker how it goes. */
kiln_status kiln_job_folder_run(const char *folder, kiln_error *err);

#endif
