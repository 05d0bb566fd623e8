#include "workers/search/trial.h"

#include "common/clock.h"
#include "passes/float/rounding.h"

static const double trial_timing_s = 0.5;

kiln_plan *kiln_search_plan(const kiln_search_state *s, const size_t *rungs)
{
    kiln_plan *plan = kiln_plan_clone(s->job->blank_plan);
    plan->precision = s->between_layers;
    for (size_t i = 0; i < s->ladders.count; i++) {
        const kiln_ladder *ladder = &s->ladders.items[i];
        kiln_plan_set(plan, ladder->layer.node->name, ladder->rungs[rungs ? rungs[i] : 0].choice);
    }
    return plan;
}

static kiln_status lower(const kiln_search_state *s, const size_t *rungs, kiln_model **model,
                         kiln_error *err)
{
    kiln_plan *plan = kiln_search_plan(s, rungs);
    kiln_status status = kiln_job_lower(s->job, plan, model, err);
    kiln_plan_destroy(plan);
    return status;
}

/* Compensated weights suit the rows that they were rounded for better than they do others. */
kiln_sample_set kiln_search_samples(const kiln_search_state *s)
{
    kiln_sample_set all = kiln_job_tuning(s->job);
    size_t unseen = s->job->stats->rowless_samples;
    KILN_EACH (ladder, s->ladders)
        if (unseen && ladder->rungs[0].choice.compensate)
            return (kiln_sample_set){all.items + all.count - unseen, unseen};
    return all;
}

static void note_worst_samples(const kiln_score *score, kiln_trial *trial)
{
    const kiln_output_score *worst = score->outputs.items;
    KILN_EACH (output, score->outputs)
        if (output->error.value > worst->error.value)
            worst = output;
    trial->worst_count = worst ? worst->worst_count : 0;
    for (size_t i = 0; i < trial->worst_count; i++)
        trial->worst[i] = worst->worst[i].sample;
}

kiln_status kiln_search_score(const kiln_search_state *s, const size_t *rungs,
                              kiln_sample_set samples, kiln_trial *trial, kiln_error *err)
{
    const kiln_job *job = s->job;
    kiln_model *model;
    KILN_TRY(lower(s, rungs, &model, err));
    trial->shares = kiln_lowered_shares(job->fused, model, job->stats);

    bool rounded = false;
    kiln_score score = {0};
    kiln_status status = KILN_OK;
    if (s->precision == KILN_PRECISION_FP16 || s->precision == KILN_PRECISION_BF16 ||
        (s->between_layers == KILN_PRECISION_FP16 && job->machine.device == KILN_DEVICE_CPU))
        status = kiln_model_make_rounding_explicit(model, &rounded, err);
    if (status == KILN_OK)
        status = kiln_judge_score_model(job->judge, model,
                                        rounded ? KILN_EXECUTOR_STOCK : KILN_EXECUTOR_PROVIDER,
                                        &job->machine, samples, &score, err);
    trial->error = score.error, trial->bound = score.bound, trial->l2 = score.l2;
    trial->erratic_bound = score.erratic_bound;
    trial->is_doubtful = *score.doubt;
    KILN_EACH (output, score.outputs)
        trial->is_doubtful |= output->error.high > job->budget;
    note_worst_samples(&score, trial);
    kiln_score_free(&score);
    kiln_model_destroy(model);
    return status;
}

kiln_status kiln_search_open(const kiln_search_state *s, const size_t *rungs,
                             kiln_session **session, kiln_error *err)
{
    kiln_model *model;
    KILN_TRY(lower(s, rungs, &model, err));
    kiln_status status =
        kiln_session_open_model(model, KILN_EXECUTOR_PROVIDER, &s->job->machine, session, err);
    kiln_model_destroy(model);
    return status;
}

kiln_status kiln_search_time(kiln_search_state *s, const size_t *rungs, double *speedup,
                             kiln_error *err)
{
    if (!s->baseline)
        KILN_TRY(kiln_job_open_baseline(s->job, &s->baseline, err));
    kiln_session *sessions[] = {s->baseline, NULL};
    kiln_latency latencies[2] = {0};
    KILN_TRY(kiln_search_open(s, rungs, &sessions[1], err));
    kiln_status status = kiln_time_sessions(sessions, 2, s->job->samples, &s->job->machine,
                                            trial_timing_s, latencies, err);
    kiln_session_destroy(sessions[1]);
    if (s->baseline_ms == 0)
        s->baseline_ms = latencies[0].median_ms;
    *speedup = latencies[1].speedup;
    return status;
}

void kiln_search_close_baseline(kiln_search_state *s)
{
    kiln_session_destroy(s->baseline);
    s->baseline = NULL;
}

bool kiln_search_out_of_time(const kiln_search_state *s)
{
    return s->deadline_ms && kiln_monotonic_ms() >= s->deadline_ms;
}
