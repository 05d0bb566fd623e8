/* The search of workers/search/, for one part. */
#include "passes/sensitive/sensitive.h"
#include "workers/parts/part.h"

/* The search counts from the first of these to the second. Each part gets half of that way. */
static const double first_fraction = 0.3, last_fraction = 0.7;

static void log_part(void *context, const char *stage, double fraction, const char *line)
{
    const kiln_part *part = context;
    char *named = line ? kiln_format("%s: %s", part->role, line) : NULL;
    double done = fraction - first_fraction + part->index * (last_fraction - first_fraction);
    kiln_progress_update(part->planning.progress, stage, first_fraction + done / KILN_PART_COUNT,
                         named);
    free(named);
}

static void conclude(kiln_part *part, const kiln_text_reference *reference, double share)
{
    kiln_search_result *found = &part->plans.proposal;
    KILN_EACH (trial, found->trials) {
        trial->bound = kiln_text_forecast(reference, trial->error);
        if (trial->chosen)
            part->error = trial->error * share;
    }
    if (found->plan_count)
        return;
    found->plans[found->plan_count++] = kiln_plan_clone(part->prepared.blank_plan);
    found->plans[0]->precision = KILN_PRECISION_FP32;
}

kiln_status kiln_part_search(kiln_part *part, const kiln_text_verifier *verifier, double share,
                             kiln_error *err)
{
    const kiln_planning *p = &part->planning;
    kiln_plans *plans = &part->plans;
    *plans = (kiln_plans){.cache = kiln_weight_cache_create()};
    kiln_sensitive_keep_layers(part->prepared.fused, part->prepared.blank_plan);
    KILN_TRY(kiln_plans_observe(p, NULL, true, plans, err));
    kiln_search_input input = {.model = part->prepared.fused,
                               .stats = plans->stats,
                               .blank_plan = part->prepared.blank_plan,
                               .policy = &p->settings->policy,
                               .tuning = verifier->reference->tuning,
                               .evaluator = kiln_part_evaluator_create(part, verifier, share),
                               .budget = p->settings->budget,
                               .time_limit_s = p->options->time_limit_s / KILN_PART_COUNT,
                               .end_path = p->progress->end_search_path,
                               .meter = p->progress->meter,
                               .log = log_part,
                               .log_context = part};
    kiln_status status = kiln_search(&input, &plans->proposal, err);
    kiln_part_evaluator_destroy(input.evaluator);
    if (status == KILN_OK)
        conclude(part, verifier->reference, share);
    return status;
}
