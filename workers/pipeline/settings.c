#include "workers/pipeline/settings.h"

#include "workers/search/policy.h"

/* The seed is kept so that the samples which tuned the recipe are not held out this time. */
static void follow_recipe(const kiln_recipe *recipe, kiln_goal goal, kiln_settings *settings)
{
    settings->policy.precision = recipe->precision;
    settings->policy.flat_qdq = recipe->plan->flat_qdq;
    settings->policy.fp16_activations = recipe->plan->precision == KILN_PRECISION_FP16;
    settings->policy.for_speed = goal == KILN_GOAL_SPEED;
    settings->budget = recipe->budget;
    settings->seed = recipe->seed;
}

kiln_status kiln_settings_read(const kiln_job_options *options, const kiln_recipe *recipe,
                               kiln_device device, bool has_samples, kiln_settings *settings,
                               kiln_error *err)
{
    KILN_TRY(kiln_policy_read(options, device, has_samples, &settings->policy, err));
    settings->budget = kiln_precision_default_budget(options->precision);
    settings->seed = options->seed;
    if (recipe->plan)
        follow_recipe(recipe, options->goal, settings);
    if (options->max_error >= 0)
        settings->budget = options->max_error;
    return KILN_OK;
}
