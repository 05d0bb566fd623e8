/* Puts a search and its result into the report. */
#ifndef KILN_WORKERS_PIPELINE_DESCRIBE_H
#define KILN_WORKERS_PIPELINE_DESCRIBE_H

#include "workers/pipeline/deliver.h"

/* The plans tried, and if none is proposed, why. `search` must outlive the report. */
void kiln_describe_search(const kiln_search_result *search, const kiln_model *fused,
                          kiln_report *report);

/* `fused` is the model that `plans` were made for, and must outlive the report. */
void kiln_describe_result(const kiln_converted *result, const kiln_model *fused,
                          const kiln_plans *plans, kiln_report *report);

#endif
