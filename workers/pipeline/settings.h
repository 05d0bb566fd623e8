/* What a job's options and its recipe settle between them. */
#ifndef KILN_WORKERS_PIPELINE_SETTINGS_H
#define KILN_WORKERS_PIPELINE_SETTINGS_H

#include "passes/schemes/policy.h"
#include "protocol/options.h"
#include "workers/pipeline/recipe.h"

typedef struct {
    kiln_policy policy;
    double max_bytes; /* 0 for no limit. */
    double budget;
    int seed, split;
} kiln_settings;

/* A recipe without a plan stands for none. Otherwise the options have its terms already. */
kiln_status kiln_settings_read(const kiln_job_options *options, const kiln_recipe *recipe,
                               kiln_device device, bool has_samples, kiln_settings *settings,
                               kiln_error *err);

#endif
