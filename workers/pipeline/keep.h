/* --keep-ops and --keep-nodes. */
#ifndef KILN_WORKERS_PIPELINE_KEEP_H
#define KILN_WORKERS_PIPELINE_KEEP_H

#include "workers/pipeline/prepare.h"

/* Adds the nodes of the fused model that the options name to the blank plan. Users know the
 * names and types from before fusion, so those count too. What matches nothing becomes advice. */
kiln_status kiln_keep_named_nodes(const kiln_job_options *options, kiln_prepared *prepared,
                                  kiln_report *report, kiln_error *err);

#endif
