#include "workers/search/tuner.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"

void kiln_tuner_start(kiln_tuner *t, kiln_scheme_set schemes)
{
    const kiln_search_input *in = t->input;
    in->log(in->log_context, "plan", 0.38, NULL);
    t->between_layers = kiln_policy_between_layers(in->policy, t->precision, false);
    t->layers = kiln_search_layers_build(in, t->precision, schemes);
    t->picks = kiln_alloc(t->layers.count, sizeof *t->picks);
}

void kiln_tuner_free(kiln_tuner *t)
{
    free(t->picks);
    free(t->promotions.items);
    free(t->layers.items);
    *t = (kiln_tuner){0};
}

kiln_plan *kiln_tuner_plan(const kiln_tuner *t, const size_t *picks)
{
    kiln_plan *plan = kiln_plan_clone(t->input->blank_plan);
    plan->precision = t->between_layers;
    for (size_t i = 0; i < t->layers.count; i++) {
        const kiln_search_layer *layer = &t->layers.items[i];
        kiln_plan_set(plan, layer->query.layer.node->name,
                      layer->candidates.items[picks ? picks[i] : 0].choice);
    }
    return plan;
}

const size_t *kiln_tuner_picks(kiln_tuner *t, size_t position)
{
    memset(t->picks, 0, t->layers.count * sizeof *t->picks);
    for (const kiln_promotion *step = t->promotions.items; position--; step++)
        t->picks[step->layer] = KILN_MAX(t->picks[step->layer], step->candidate);
    return t->picks;
}

double kiln_tuner_value(kiln_tuner *t, size_t position)
{
    const kiln_policy *policy = t->input->policy;
    if (!kiln_targets[policy->target].is_stood_in_for &&
        !(policy->overrides.forced & KILN_METHOD_SCALINGS))
        return position < t->promotions.count ? t->promotions.items[position].gain : 0;
    const size_t *picks = kiln_tuner_picks(t, position);
    double macs = 0;
    for (size_t i = 0; i < t->layers.count; i++)
        if (picks[i] < kiln_search_layer_fallback(&t->layers.items[i]))
            macs += t->layers.items[i].query.macs;
    return macs / t->layers.total_macs;
}

/* Weights rounded by GPTQ suit the rows that they were fitted to better than they do others. */
kiln_sample_set kiln_tuner_samples(const kiln_tuner *t)
{
    kiln_sample_set all = t->input->tuning;
    size_t unseen = t->input->stats->rowless_samples;
    KILN_EACH (layer, t->layers)
        if (unseen && kiln_first_candidate(layer)->choice.gptq)
            return (kiln_sample_set){all.items + all.count - unseen, unseen};
    return all;
}

kiln_status kiln_tuner_score(const kiln_tuner *t, const size_t *picks, kiln_score_request request,
                             kiln_plan_score *score, kiln_error *err)
{
    kiln_plan_evaluator *evaluator = t->input->evaluator;
    kiln_plan *plan = kiln_tuner_plan(t, picks);
    kiln_status status = evaluator->score(evaluator, plan, request, score, err);
    kiln_plan_destroy(plan);
    if (t->accepts_unproven && score->samples_needed)
        score->bound = score->error;
    if (t->failed_probe) {
        score->bound = fmax(score->bound, score->probe.error);
        score->l2 = hypot(score->l2, score->probe.l2);
    }
    return status;
}

kiln_status kiln_tuner_time(const kiln_tuner *t, const size_t *picks, const kiln_plan *rival,
                            double threshold, kiln_estimate *speedup, kiln_error *err)
{
    kiln_plan_evaluator *evaluator = t->input->evaluator;
    kiln_plan *plan = kiln_tuner_plan(t, picks);
    kiln_status status = evaluator->time(evaluator, plan, rival, threshold, speedup, err);
    kiln_plan_destroy(plan);
    return status;
}

bool kiln_search_was_asked_to_end(const kiln_search_input *input)
{
    return input->end_path && access(input->end_path, F_OK) == 0;
}

bool kiln_tuner_out_of_time(const kiln_tuner *t, kiln_search_step step)
{
    double limit_ms = 1000 * t->input->time_limit_s * step / 100;
    bool is_out = limit_ms > 0 && kiln_monotonic_ms() >= t->start_ms + (uint64_t)limit_ms;
    is_out |= kiln_search_was_asked_to_end(t->input);
    t->result->was_cut |= is_out;
    return is_out;
}

bool kiln_tuner_is_large(const kiln_tuner *t)
{
    return t->layers.total_macs * (double)t->input->tuning.count >= 3e10;
}

void kiln_tuner_advance(kiln_tuner *t, double progress)
{
    t->progress = progress;
    t->input->log(t->input->log_context, "search", progress, NULL);
}

void kiln_tuner_log(const kiln_tuner *t, const char *format, ...)
{
    kiln_buffer line = {0};
    va_list args;
    va_start(args, format);
    kiln_buffer_vprintf(&line, format, args);
    va_end(args);
    t->input->log(t->input->log_context, "search", t->progress, line.data);
    kiln_buffer_free(&line);
}
