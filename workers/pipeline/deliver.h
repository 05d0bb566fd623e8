/* From plans to a verdict: write, verify, time, and fill in the report. */
#ifndef KILN_WORKERS_PIPELINE_DELIVER_H
#define KILN_WORKERS_PIPELINE_DELIVER_H

#include "workers/pipeline/job.h"
#include "workers/search/search.h"

/* Tries the proposal's plans in order on the held-out samples. The first that passes stays in the
 * results folder, with its recipe, and `*result` gets its hash. */
kiln_status kiln_job_deliver(kiln_job *job, const kiln_search_result *proposal, bool *delivered,
                             kiln_digest *result, kiln_error *err);

#endif
