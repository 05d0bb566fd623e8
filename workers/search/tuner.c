#include "workers/search/tuner.h"

#include "common/clock.h"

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
    kiln_promotions_apply(&t->promotions, position, t->layers.count, t->picks);
    return t->picks;
}

/* Weights rounded by GPTQ suit the rows that they were fitted to better than they do others. */
kiln_sample_set kiln_tuner_samples(const kiln_tuner *t)
{
    kiln_sample_set all = t->input->tuning;
    size_t unseen = t->input->stats->rowless_samples;
    KILN_EACH (layer, t->layers)
        if (unseen && kiln_first_candidate(layer)->choice.compensate)
            return (kiln_sample_set){all.items + all.count - unseen, unseen};
    return all;
}

kiln_status kiln_tuner_score(const kiln_tuner *t, const size_t *picks, kiln_sample_set samples,
                             kiln_plan_score *score, kiln_error *err)
{
    kiln_plan_evaluator *evaluator = t->input->evaluator;
    kiln_plan *plan = kiln_tuner_plan(t, picks);
    kiln_status status = evaluator->score(evaluator, plan, samples, score, err);
    kiln_plan_destroy(plan);
    return status;
}

kiln_status kiln_tuner_time(const kiln_tuner *t, const size_t *picks, const kiln_plan *rival,
                            double threshold, kiln_plan_timing *timing, kiln_error *err)
{
    kiln_plan_evaluator *evaluator = t->input->evaluator;
    kiln_plan *plan = kiln_tuner_plan(t, picks);
    kiln_status status = evaluator->time(evaluator, plan, rival, threshold, timing, err);
    kiln_plan_destroy(plan);
    return status;
}

bool kiln_tuner_out_of_time(const kiln_tuner *t)
{
    t->result->was_cut |= t->deadline_ms && kiln_monotonic_ms() >= t->deadline_ms;
    return t->result->was_cut;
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
