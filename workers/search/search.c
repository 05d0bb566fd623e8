#include "workers/search/search.h"

#include <math.h>
#include <stdio.h>

#include "common/clock.h"
#include "workers/search/climb.h"

/* The share of the error of the plan before that each safer one is predicted to have. A plan that
 * misses on the held-out samples usually misses narrowly; the last is there so that a job is not
 * lost. */
static const double safer_shares[KILN_MAX_PLANS] = {0.88, 0.6};

static void propose(kiln_climb *s, kiln_proposal *proposal)
{
    const kiln_ladders *ladders = &s->state.ladders;
    proposal->precision = s->state.precision;
    for (size_t at = s->position; at < s->ascent.count && proposal->count < KILN_MAX_PLANS;
         at = kiln_ascent_find(&s->ascent, at + 1, at, safer_shares[proposal->count - 1])) {
        kiln_ascent_rungs(&s->ascent, at, ladders->count, s->rungs);
        proposal->plans[proposal->count++] = kiln_search_plan(&s->state, s->rungs);
    }
    proposal->layer_errors = kiln_alloc(ladders->count, sizeof(double));
    for (size_t i = 0; i < ladders->count; i++)
        proposal->layer_errors[i] = sqrt(ladders->items[i].gain * ladders->items[i].rungs[0].noise);
    s->tried.items[s->chosen_index].chosen = true;
}

/* Says what a larger budget would buy, and rejects the job if no plan met this one. */
static void explain(const kiln_climb *s)
{
    const kiln_job *job = s->state.job;
    const char *precision = kiln_precision_names[s->state.precision];
    if (!kiln_climb_found_a_plan(s)) {
        kiln_report_set_model(job->report, job->fused);
        if (s->ascent.count)
            kiln_report_reject(
                job->report,
                "No layer can go to %s within the budget of %g; with all lowered, the "
                "error is %.3g. Keep fp32, or raise --max-error.",
                precision, job->budget, s->boldest.error);
        else
            kiln_report_reject(job->report,
                               "The model has no layer that can be lowered to %s. `kiln inspect` "
                               "shows what it holds.",
                               precision);
    }
    if (!s->position || !isfinite(s->boldest.bound))
        return;
    if (s->boldest.bound <= job->budget) {
        kiln_report_add_advice(job->report,
                               "A few layers were promoted to leave a margin for rare samples; "
                               "--max-error %.2g would lower them all.",
                               s->boldest.erratic_bound / KILN_ERRATIC_SHARE * 1.05);
        return;
    }
    char speed[64] = "";
    if (isfinite(s->boldest_speedup))
        snprintf(speed, sizeof speed, ", at %.2f times the speed of fp32", s->boldest_speedup);
    kiln_report_add_advice(job->report,
                           "--max-error %.2g would lower %.0f%% of the multiply-adds%s.",
                           s->boldest.bound * 1.05, 100 * s->boldest.shares.macs, speed);
    if (s->boldest.erratic_bound > job->budget)
        kiln_report_add_advice(job->report,
                               "Rare samples cause most of the error. If only a decision matters, "
                               "such as the best class, --metric may let more be lowered.");
}

/* By how much the plan that was found serves the goal. Only `auto` needs to know. */
static kiln_status merit_of(kiln_climb *s, double *merit, kiln_error *err)
{
    *merit = 0;
    if (!kiln_climb_found_a_plan(s))
        return KILN_OK;
    kiln_ascent_rungs(&s->ascent, s->position, s->state.ladders.count, s->rungs);
    if (s->state.job->for_speed)
        return kiln_search_time(&s->state, s->rungs, merit, err);
    for (size_t i = 0; i < s->state.ladders.count; i++)
        *merit += s->state.ladders.items[i].rungs[s->rungs[i]].worth;
    return KILN_OK;
}

bool kiln_search_considers(const kiln_job *job, kiln_precision requested, kiln_precision precision)
{
    if (requested != KILN_PRECISION_AUTO)
        return precision == requested;
    /* A CPU computes the float formats in fp32, so they can only make a model smaller. */
    bool on_gpu = job->machine.device == KILN_DEVICE_CUDA;
    return precision == KILN_PRECISION_INT8 || (precision == KILN_PRECISION_FP8 && on_gpu) ||
           (precision == KILN_PRECISION_FP16 && (on_gpu || !job->for_speed));
}

kiln_status kiln_search(kiln_job *job, kiln_proposal *proposal, kiln_error *err)
{
    kiln_precision requested = job->options->precision;
    if (requested == KILN_PRECISION_FP32) {
        *proposal = (kiln_proposal){requested, 1, .plans = {kiln_plan_clone(job->blank_plan)}};
        return KILN_OK;
    }

    double limit_s = job->options->time_limit_s, best_merit = -1;
    uint64_t deadline_ms = limit_s > 0 ? kiln_monotonic_ms() + (uint64_t)(limit_s * 1000) : 0;
    kiln_climb searches[KILN_PRECISION_AUTO] = {0}, *best = NULL;
    kiln_status status = KILN_OK;
    for (kiln_precision p = 0; p < KILN_PRECISION_AUTO && status == KILN_OK; p++) {
        if (!kiln_search_considers(job, requested, p))
            continue;
        kiln_climb *s = &searches[p];
        double merit = 0;
        s->state = (kiln_search_state){job, p, kiln_job_between_layers(job, p),
                                       .deadline_ms = deadline_ms};
        status = kiln_climb_run(s, err);
        if (status == KILN_OK && requested == KILN_PRECISION_AUTO)
            status = merit_of(s, &merit, err);
        kiln_search_close_baseline(&s->state);
        if (merit > best_merit)
            best = s, best_merit = merit;
    }
    if (status == KILN_OK && kiln_climb_found_a_plan(best))
        propose(best, proposal);
    if (status == KILN_OK)
        explain(best);

    for (kiln_climb *s = searches; s < searches + KILN_COUNT(searches); s++) {
        KILN_EACH (plan, s->tried)
            kiln_report_add_plan(job->report, plan);
        free(s->tried.items);
        free(s->rungs);
        free(s->ascent.items);
        free(s->state.ladders.items);
    }
    return status;
}

void kiln_proposal_free(kiln_proposal *proposal)
{
    for (size_t i = 0; i < proposal->count; i++)
        kiln_plan_destroy(proposal->plans[i]);
    free(proposal->layer_errors);
    *proposal = (kiln_proposal){0};
}
