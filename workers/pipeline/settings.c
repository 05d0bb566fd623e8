#include "workers/pipeline/settings.h"

#include "verify/judge.h"
#include "workers/search/policy.h"

kiln_status kiln_settings_read(const kiln_job_options *options, const kiln_recipe *recipe,
                               kiln_device device, bool has_samples, kiln_settings *settings,
                               kiln_error *err)
{
    KILN_TRY(
        kiln_policy_read(options, device, has_samples || recipe->stats, &settings->policy, err));
    settings->budget = kiln_default_budget(options->metric, options->precision);
    settings->max_bytes = options->max_bytes;
    settings->seed = options->seed;
    settings->split = KILN_SPLIT_REST;
    if (recipe->plan) {
        settings->policy.fp16_activations = recipe->plan->precision == KILN_PRECISION_FP16;
        settings->budget = recipe->budget;
        settings->split = recipe->split;
    }
    if (options->max_error >= 0)
        settings->budget = options->max_error;
    return KILN_OK;
}
