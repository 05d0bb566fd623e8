#include "workers/pipeline/plan.h"

#include "calibration/observe.h"
#include "passes/schemes/scheme.h"

static kiln_status observe(const kiln_planning *p, kiln_plans *plans, kiln_error *err)
{
    const kiln_model *fused = p->prepared->fused;
    kiln_sample_set tuning = kiln_samples_describe(p->samples)->tuning;
    kiln_stats *stats = plans->stats = kiln_stats_create();
    if (p->settings->policy.precision == KILN_PRECISION_FP32)
        return KILN_OK;
    kiln_progress_enter(p->progress, "observe", 0.3);
    stats->rowless_samples = tuning.count / 2;
    kiln_schemes_request_stats(&p->settings->policy, fused, stats);
    return kiln_observe(fused, p->samples, tuning, p->machine, stats, err);
}

kiln_status kiln_plans_search(const kiln_planning *p, kiln_plans *plans, kiln_error *err)
{
    *plans = (kiln_plans){.cache = kiln_weight_cache_create()};
    KILN_TRY(observe(p, plans, err));
    kiln_plan_evaluator_setup setup = {.fused = p->prepared->fused,
                                       .baseline = p->prepared->repaired,
                                       .stats = plans->stats,
                                       .cache = plans->cache,
                                       .judge = p->judge,
                                       .samples = p->samples,
                                       .machine = p->machine,
                                       .budget = p->settings->budget};
    kiln_search_input input = {.model = p->prepared->fused,
                               .stats = plans->stats,
                               .blank_plan = p->prepared->blank_plan,
                               .policy = &p->settings->policy,
                               .tuning = kiln_samples_describe(p->samples)->tuning,
                               .evaluator = kiln_plan_evaluator_create(&setup),
                               .budget = p->settings->budget,
                               .has_metric = p->options->metric != NULL,
                               .time_limit_s = p->options->time_limit_s,
                               .log = kiln_progress_update,
                               .log_context = p->progress};
    kiln_status status = kiln_search(&input, &plans->proposal, err);
    kiln_plan_evaluator_destroy(input.evaluator);
    return status;
}

kiln_status kiln_recipe_check_fits(const kiln_recipe *recipe, const kiln_model_file *source,
                                   const kiln_samples *samples, kiln_error *err)
{
    if (!kiln_digest_equal(&recipe->source, &source->digest))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "the recipe was made for another model, with the hash %.12s; convert this "
                         "one without --recipe",
                         kiln_digest_to_hex(&recipe->source).text);
    if (kiln_recipe_needs_samples(recipe) &&
        !kiln_digest_equal(&recipe->samples, &kiln_samples_describe(samples)->digest))
        return kiln_fail(
            err, KILN_ERR_INPUT,
            "the recipe rounds its weights to suit the samples that it was made on, with "
            "the hash %.12s; give those with --samples",
            kiln_digest_to_hex(&recipe->samples).text);
    return KILN_OK;
}

/* A mistyped name would leave its layer in fp32 without a word. */
static kiln_status check_layers_exist(const kiln_model *fused, const kiln_plan *plan,
                                      kiln_error *err)
{
    KILN_EACH (entry, plan->entries)
        if (!kiln_map_get(&fused->node_names, entry->layer))
            return kiln_fail(err, KILN_ERR_INPUT,
                             "the recipe names the layer '%s', which the model lacks; mend the "
                             "name, or convert without --recipe",
                             entry->layer);
    return KILN_OK;
}

kiln_status kiln_plans_replay(const kiln_planning *planning, kiln_recipe *recipe, kiln_plans *plans,
                              kiln_error *err)
{
    *plans = (kiln_plans){.cache = kiln_weight_cache_create()};
    KILN_TRY(check_layers_exist(planning->prepared->fused, recipe->plan, err));
    plans->proposal =
        (kiln_search_result){recipe->precision, 1, .plans = {kiln_plan_clone(recipe->plan)}};
    if (kiln_recipe_needs_samples(recipe))
        return observe(planning, plans, err);
    plans->stats = recipe->stats;
    recipe->stats = NULL;
    return KILN_OK;
}

void kiln_plans_free(kiln_plans *plans)
{
    kiln_search_result_free(&plans->proposal);
    kiln_weight_cache_destroy(plans->cache);
    kiln_stats_destroy(plans->stats);
    *plans = (kiln_plans){0};
}
