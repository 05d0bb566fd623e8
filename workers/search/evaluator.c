#include "workers/search/evaluator.h"

#include <stdio.h>

#include "passes/float/rounding.h"
#include "passes/onnx.h"
#include "passes/targets/target.h"
#include "verify/target.h"
#include "verify/timing.h"

/* The held-out samples give other probes, so those of the search must pass with room to spare. */
static const double probe_allowance = 0.85 * KILN_PROBE_ALLOWANCE;

/* Times the budget: more samples will not bring such an error within it. */
static const double far_over = 1.5;

typedef struct {
    kiln_plan_evaluator base;
    kiln_plan_evaluator_setup setup;
    kiln_session *baseline; /* Kept between timings. */
} runner;

static void close_baseline(runner *r)
{
    kiln_session_destroy(r->baseline);
    r->baseline = NULL;
}

static kiln_status lower(const runner *r, const kiln_plan *plan, kiln_model **model,
                         kiln_error *err)
{
    *model = kiln_model_clone(r->setup.fused);
    return kiln_lower(&(kiln_lowering){*model, plan, r->setup.stats, r->setup.cache, NULL}, err);
}

static void summarise(const kiln_score *score, kiln_plan_score *summary)
{
    summary->error = score->error, summary->bound = score->bound, summary->l2 = score->l2;
    summary->heavy_tail_bound = score->heavy_tail_bound;
    summary->order = score->order, summary->samples_needed = score->samples_needed;
    snprintf(summary->looser, sizeof summary->looser, "%s", score->looser);
    summary->is_doubtful = *score->doubt;
    const kiln_output_score *worst = score->outputs.items;
    KILN_EACH (output, score->outputs)
        if (output->error.value > worst->error.value)
            worst = output;
    summary->worst_count = worst ? worst->worst_count : 0;
    for (size_t i = 0; i < summary->worst_count; i++)
        summary->worst[i] = worst->worst[i].sample;
}

static kiln_status run_probes(const kiln_plan_evaluator_setup *setup, kiln_session *session,
                              kiln_score_request request, kiln_plan_score *summary, kiln_error *err)
{
    kiln_probe_score worst;
    if (request.probing == KILN_PROBE_NONE ||
        (request.probing == KILN_PROBE_IF_WITHIN_BUDGET && !(summary->bound <= setup->budget)))
        return KILN_OK;
    KILN_TRY(request.probing == KILN_PROBE_ONE
                 ? kiln_probes_score_one(setup->probes, request.probe, session, &worst, err)
                 : kiln_probes_score(setup->probes, session, &worst, err));
    summary->probe.index = worst.index, summary->probe.name = worst.name;
    summary->probe.error = worst.error / probe_allowance;
    summary->probe.l2 = worst.l2 / probe_allowance;
    return KILN_OK;
}

static kiln_status run_samples(const kiln_plan_evaluator_setup *setup, kiln_session *session,
                               kiln_score_request request, kiln_score *score, bool *is_screened_out,
                               kiln_error *err)
{
    if (request.screen) {
        kiln_sample_set first = kiln_sample_set_first(request.samples, request.screen);
        KILN_TRY(kiln_judge_score(setup->judge, session, first, score, err));
        *is_screened_out =
            score->error > far_over * setup->budget && score->evident > setup->budget;
        if (*is_screened_out)
            return KILN_OK;
        kiln_score_free(score);
    }
    return kiln_judge_score(setup->judge, session, request.samples, score, err);
}

static kiln_status score_plan(kiln_plan_evaluator *evaluator, const kiln_plan *plan,
                              kiln_score_request request, kiln_plan_score *summary, kiln_error *err)
{
    runner *r = (runner *)evaluator;
    const kiln_plan_evaluator_setup *setup = &r->setup;
    kiln_model *model;
    kiln_session *session = NULL;
    kiln_score score = {0};
    bool is_rounded = false;
    kiln_status status = lower(r, plan, &model, err);
    *summary = (kiln_plan_score){.shares = kiln_lowered_shares(setup->fused, model, setup->stats)};
    if (summary->shares.weight_bytes < 0.5) /* Two sessions of nearly all fp32 may not fit. */
        close_baseline(r);
    if (status == KILN_OK && kiln_plan_needs_rounded_run(plan, setup->machine->device))
        status = kiln_model_make_rounding_explicit(model, &is_rounded, err);
    if (status == KILN_OK)
        kiln_judge_expose_scores(setup->judge, model);
    if (status == KILN_OK)
        status = kiln_session_open_model(
            model, is_rounded ? KILN_EXECUTOR_STOCK : kiln_result_executor(setup->machine),
            setup->machine, &session, err);
    if (status == KILN_OK)
        status = run_samples(setup, session, request, &score, &summary->is_screened_out, err);
    summarise(&score, summary);
    if (status == KILN_OK)
        status = run_probes(setup, session, request, summary, err);
    kiln_score_free(&score);
    kiln_session_destroy(session);
    kiln_model_destroy(model);
    return status;
}

static kiln_status open_plan(const runner *r, const kiln_plan *plan, kiln_session **session,
                             kiln_error *err)
{
    kiln_model *model;
    kiln_status status = lower(r, plan, &model, err);
    if (status == KILN_OK)
        status = kiln_session_open_model(model, kiln_result_executor(r->setup.machine),
                                         r->setup.machine, session, err);
    kiln_model_destroy(model);
    return status;
}

static kiln_status time_plan(kiln_plan_evaluator *evaluator, const kiln_plan *plan,
                             const kiln_plan *rival, double threshold, kiln_estimate *speedup,
                             kiln_error *err)
{
    runner *r = (runner *)evaluator;
    const kiln_machine *machine = r->setup.machine;
    kiln_session *own = NULL, *other = NULL;
    kiln_latency latencies[2] = {0};
    kiln_status status = KILN_OK;
    kiln_contest contest = kiln_plan_contest(threshold);
    if (rival) {
        close_baseline(r);
        status = open_plan(r, rival, &other, err);
    } else if (!r->baseline) {
        status = kiln_session_open_model(r->setup.baseline, kiln_baseline_executor(machine),
                                         machine, &r->baseline, err);
    }
    if (status == KILN_OK)
        status = open_plan(r, plan, &own, err);
    if (status == KILN_OK)
        status = kiln_time_contest((kiln_session *[]){rival ? other : r->baseline, own}, 2,
                                   r->setup.samples, machine, contest, latencies, err);
    *speedup =
        (kiln_estimate){latencies[1].speedup, latencies[1].speedup_low, latencies[1].speedup_high};
    kiln_session_destroy(own);
    kiln_session_destroy(other);
    return status;
}

static kiln_status size_plan(kiln_plan_evaluator *evaluator, const kiln_plan *plan, double *bytes,
                             kiln_error *err)
{
    kiln_model *model;
    kiln_status status = lower((runner *)evaluator, plan, &model, err);
    if (status == KILN_OK && !kiln_dialect_of(plan->target)->keeps_functions)
        status = kiln_model_inline_functions(model, err);
    if (status == KILN_OK)
        status = kiln_model_size_bytes(model, bytes, err);
    kiln_model_destroy(model);
    return status;
}

kiln_plan_evaluator *kiln_plan_evaluator_create(const kiln_plan_evaluator_setup *setup)
{
    runner *r = kiln_alloc(1, sizeof *r);
    *r = (runner){{score_plan, time_plan, size_plan}, *setup, NULL};
    return &r->base;
}

void kiln_plan_evaluator_destroy(kiln_plan_evaluator *evaluator)
{
    if (evaluator)
        close_baseline((runner *)evaluator);
    free(evaluator);
}
