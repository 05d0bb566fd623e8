/* --keep-ops and --keep-nodes. */
#ifndef KILN_WORKERS_PIPELINE_KEEP_H
#define KILN_WORKERS_PIPELINE_KEEP_H

#include "workers/pipeline/job.h"

/* Adds the nodes of the fused model that the options name to the job's blank plan. Users know the
 * names and types from before fusion, so those count too. What matches nothing becomes advice. */
kiln_status kiln_job_find_kept_nodes(kiln_job *job, kiln_error *err);

#endif
