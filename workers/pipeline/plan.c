#include "workers/pipeline/plan.h"

#include "calibration/observe.h"
#include "passes/quant/range.h"
#include "passes/schemes/scheme.h"
#include "passes/sensitive/sensitive.h"

enum { SCORED_TEXTS = 8 };

kiln_status kiln_plans_observe(const kiln_planning *p, const kiln_plan *plan, bool leaves_headroom,
                               kiln_plans *plans, kiln_error *err)
{
    const kiln_model *fused = p->prepared->fused;
    kiln_sample_set tuning = kiln_samples_describe(p->samples)->tuning;
    kiln_stats *stats = plans->stats = kiln_stats_create();
    kiln_policy policy = p->settings->policy;
    plans->cache->meter = p->progress->meter;
    unsigned requested = KILN_BIT(KILN_PRECISION_FP32) | KILN_BIT(policy.precision);
    if (policy.precision != KILN_PRECISION_FP32)
        kiln_schemes_request_stats(&policy, fused, stats);
    for (size_t i = 0; plan && i < plan->entries.count; i++) {
        policy.precision = plan->entries.items[i].choice.precision;
        if (!(requested & KILN_BIT(policy.precision)))
            kiln_schemes_request_stats(&policy, fused, stats);
        requested |= KILN_BIT(policy.precision);
    }
    if (!stats->tensors.count)
        return KILN_OK;
    kiln_progress_enter(p->progress, "observe", 0.3);
    stats->rowless_samples = tuning.count / 2;
    if (policy.generates_text) /* A few texts have tokens enough to score a plan on. */
        stats->rowless_samples =
            KILN_MIN(tuning.count / 2, KILN_MAX(tuning.count / 4, SCORED_TEXTS));
    KILN_TRY(kiln_observe(fused, p->samples, tuning, p->machine, p->progress->meter, stats, err));
    if (leaves_headroom)
        kiln_ranges_leave_headroom(fused, stats);
    return KILN_OK;
}

kiln_status kiln_plans_search(const kiln_planning *p, kiln_plans *plans, kiln_error *err)
{
    *plans = (kiln_plans){.cache = kiln_weight_cache_create()};
    kiln_sensitive_keep_layers(p->prepared->fused, p->prepared->blank_plan);
    KILN_TRY(kiln_plans_observe(p, NULL, true, plans, err));
    kiln_plan_evaluator_setup setup = {.fused = p->prepared->fused,
                                       .baseline = p->prepared->repaired,
                                       .stats = plans->stats,
                                       .cache = plans->cache,
                                       .judge = p->judge,
                                       .samples = p->samples,
                                       .probes = p->probes,
                                       .machine = p->machine,
                                       .budget = p->settings->budget};
    kiln_search_input input = {.model = p->prepared->fused,
                               .stats = plans->stats,
                               .blank_plan = p->prepared->blank_plan,
                               .policy = &p->settings->policy,
                               .tuning = kiln_samples_describe(p->samples)->tuning,
                               .evaluator = kiln_plan_evaluator_create(&setup),
                               .budget = p->settings->budget,
                               .max_bytes = p->options->max_bytes,
                               .time_limit_s = p->options->time_limit_s,
                               .end_path = p->progress->end_search_path,
                               .meter = p->progress->meter,
                               .log = kiln_progress_update,
                               .log_context = p->progress};
    kiln_status status = kiln_search(&input, &plans->proposal, err);
    kiln_plan_evaluator_destroy(input.evaluator);
    return status;
}

void kiln_plans_free(kiln_plans *plans)
{
    kiln_search_result_free(&plans->proposal);
    kiln_weight_cache_destroy(plans->cache);
    kiln_stats_destroy(plans->stats);
    *plans = (kiln_plans){0};
}
