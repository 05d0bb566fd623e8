/* From a job's options to what it asks of lowering. */
#ifndef KILN_WORKERS_SEARCH_POLICY_H
#define KILN_WORKERS_SEARCH_POLICY_H

#include "passes/schemes/policy.h"
#include "protocol/options.h"

/* Settles the default goal and activations. KILN_ERR_USAGE if no scheme can obey the options. */
kiln_status kiln_policy_read(const kiln_job_options *options, kiln_device device, bool has_samples,
                             kiln_policy *policy, kiln_error *err);

#endif
