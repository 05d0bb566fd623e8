#include "workers/search/search.h"

#include <math.h>
#include <stdio.h>

#include "common/clock.h"
#include "workers/search/ascent.h"
#include "workers/search/trial.h"

/* After this many trials along the ascent, the search only halves its way to a plan that passes. */
enum { GUIDED_TRIALS = 6, MARGIN_TRIALS = 3 };

/* It aims a little under the budget, and is content with a plan this close to it. */
static const double aim = 0.97, close_enough = 0.92;

/* Above this share of the budget, a plan may well fail, so the safer ones need measuring too. */
static const double comfortable = 0.85;

/* The share of the error of the plan before that each safer one is predicted to have. A plan that
 * misses on the held-out samples usually misses narrowly; the last is there so that a job is not
 * lost. */
static const double safer_shares[KILN_MAX_PLANS] = {0.88, 0.6};

/* A margin for an erratic error must keep this share of the plan's worth, and is taken only if it
 * leaves less than that share of the error. */
static const double margin_worth_kept = 0.92, margin_error_left = 0.8;

static const double least_patch_gain = 1.1;

typedef struct {
    kiln_search_state state;
    kiln_ascent ascent;
    size_t *rungs;
    KILN_VECTOR(kiln_report_plan) tried;
    kiln_trial boldest, chosen;
    double boldest_speedup;
    size_t position; /* The end of the ascent until a plan has passed. */
    size_t chosen_index;
} search;

static bool passes(const search *s, const kiln_trial *trial)
{
    return trial->bound <= s->state.job->budget;
}

static kiln_status try_position(search *s, size_t position, const char *what, kiln_trial *trial,
                                kiln_error *err)
{
    kiln_job *job = s->state.job;
    kiln_ascent_rungs(&s->ascent, position, s->state.ladders.count, s->rungs);
    KILN_TRY(kiln_search_score(&s->state, s->rungs, kiln_search_samples(&s->state), trial, err));

    /* A first plan that passes needs no comparison, and the final timing will measure it. */
    double speedup = NAN;
    if (job->for_speed && (s->tried.count || !passes(s, trial)))
        KILN_TRY(kiln_search_time(&s->state, s->rungs, &speedup, err));
    if (!position)
        s->boldest_speedup = speedup;

    const char *label = kiln_arena_format(job->fused->arena, "%s, %s",
                                          kiln_precision_names[s->state.precision], what);
    kiln_job_log(job, "%s: error %.3g, at most %.3g; %.0f%% of multiply-adds lowered", label,
                 trial->error, trial->bound, 100 * trial->shares.macs);
    if (passes(s, trial)) {
        s->position = position;
        s->chosen = *trial;
        s->chosen_index = s->tried.count;
    }
    KILN_PUSH(s->tried,
              (kiln_report_plan){label, trial->error, trial->bound, s->state.baseline_ms / speedup,
                                 trial->shares.macs, false});
    return KILN_OK;
}

static kiln_status try_boldest(search *s, const char *what, kiln_error *err)
{
    kiln_ascent_plan(&s->state.ladders, &s->ascent);
    s->position = s->ascent.count;
    return s->ascent.count ? try_position(s, 0, what, &s->boldest, err) : KILN_OK;
}

static bool is_settled(const search *s)
{
    return !s->position && s->boldest.bound <= comfortable * s->state.job->budget;
}

static bool is_certain(const search *s)
{
    return is_settled(s) && !s->boldest.is_doubtful;
}

static bool wants_margin(const search *s, const kiln_trial *trial)
{
    return trial->erratic_bound > KILN_ERRATIC_SHARE * s->state.job->budget;
}

/* QuantConv is as fast without the provider, so it is kept unless it loses too much or PatchConv
 * measures faster. */
static kiln_status try_uint8_chains(search *s, kiln_error *err)
{
    kiln_search_state *state = &s->state;
    double by_patches, by_chains;
    KILN_TRY(kiln_search_time(state, NULL, &by_patches, err));
    kiln_ladders other = state->ladders;
    size_t note_count = state->job->fused->notes.count;
    state->ladders = (kiln_ladders){0};
    kiln_ladders_build(state->job, state->precision, false, &state->ladders);
    state->job->fused->notes.count = note_count; /* It makes the same notes again. */

    kiln_status status = kiln_search_time(state, NULL, &by_chains, err);
    bool is_fast = status == KILN_OK && by_chains * least_patch_gain >= by_patches;
    if (is_fast)
        status = try_boldest(s, "every layer, in uint8 chains", err);
    state->uses_patches = !is_fast || !is_certain(s);
    if (state->uses_patches) {
        kiln_ladders chains = state->ladders;
        state->ladders = other;
        other = chains;
    }
    free(other.items);
    return status;
}

/* What can be done for the error while every layer stays lowered. */
static kiln_status try_without_promoting(search *s, kiln_error *err)
{
    kiln_search_state *state = &s->state;
    if (state->uses_patches && !state->job->options->scaling) {
        KILN_TRY(try_uint8_chains(s, err));
        if (!state->uses_patches)
            return KILN_OK;
    }
    if (state->job->for_speed)
        KILN_TRY(kiln_search_drop_slow_layers(state, err));
    KILN_TRY(try_boldest(s, "every layer", err));
    static const char *const efforts[] = {[KILN_EFFORT_SPREAD] =
                                              "every layer, with costlier methods",
                                          [KILN_EFFORT_COMPENSATE] = "every layer, compensated"};
    for (kiln_effort effort = KILN_EFFORT_SPREAD; effort < KILN_COUNT(efforts); effort++) {
        if ((is_certain(s) && !wants_margin(s, &s->boldest)) || kiln_search_out_of_time(state))
            return KILN_OK;
        if (kiln_ladders_try_harder(state->job, effort, state->uses_patches, &state->ladders))
            KILN_TRY(try_boldest(s, efforts[effort], err));
    }
    if ((s->position || wants_margin(s, &s->boldest)) &&
        (state->precision == KILN_PRECISION_FP16 || state->precision == KILN_PRECISION_BF16)) {
        state->between_layers = KILN_PRECISION_FP32;
        return try_boldest(s, "every layer, fp32 between them", err);
    }
    return KILN_OK;
}

/* Finds the first position that passes, guessing from the last trial where the budget is met. */
static kiln_status climb(search *s, kiln_error *err)
{
    const double budget = s->state.job->budget;
    size_t failing = 0, known = 0;
    kiln_trial trial = s->boldest;
    /* Disagreements and cosine distances fall about as the square of the L2 does. */
    const double power = s->state.job->options->metric ? 0.5 : 1;
    for (int i = 0; failing + 1 < s->position; i++) {
        bool has_plan = s->position < s->ascent.count;
        bool hurry = i >= GUIDED_TRIALS || kiln_search_out_of_time(&s->state);
        if (has_plan && (hurry || s->chosen.bound >= close_enough * budget))
            break;
        size_t next = (failing + s->position) / 2;
        if (!hurry && trial.bound > 0 && isfinite(trial.bound))
            next = kiln_ascent_find(&s->ascent, failing + 1, known,
                                    pow(aim * budget / trial.bound, power));
        known = KILN_MIN(next, s->position - 1);

        char what[48];
        snprintf(what, sizeof what, "%zu of %zu promotions", known, s->ascent.count);
        kiln_job_enter(s->state.job, "search",
                       0.6 + 0.1 * KILN_MIN(i, GUIDED_TRIALS) / GUIDED_TRIALS);
        KILN_TRY(try_position(s, known, what, &trial, err));
        if (!passes(s, &trial))
            failing = known;
    }
    return KILN_OK;
}

static bool found_a_plan(const search *s)
{
    return s->position < s->ascent.count;
}

/* No bound covers a sample rarer than those at hand. But a few small layers often cause most of
 * the error, and promoting them makes room for one at little cost. */
static kiln_status buy_margin(search *s, kiln_error *err)
{
    if (!found_a_plan(s))
        return KILN_OK;
    const double target = aim * KILN_ERRATIC_SHARE * s->state.job->budget;
    const size_t from = s->position, chosen_index = s->chosen_index;
    const size_t last = kiln_ascent_afford(&s->ascent, from, margin_worth_kept);
    const kiln_trial before = s->chosen;
    if (s->ascent.items[last].error >= margin_error_left * s->ascent.items[from].error)
        return KILN_OK;

    kiln_trial trial = before;
    size_t at = from;
    for (int i = 0; i < MARGIN_TRIALS && at < last && wants_margin(s, &trial) &&
                    !kiln_search_out_of_time(&s->state);
         i++) {
        at = KILN_MIN(kiln_ascent_find(&s->ascent, at + 1, at, target / trial.erratic_bound), last);
        char what[64];
        snprintf(what, sizeof what, "%zu of %zu promotions, for a margin", at, s->ascent.count);
        KILN_TRY(try_position(s, at, what, &trial, err));
    }
    if (s->chosen.erratic_bound >= margin_error_left * before.erratic_bound)
        s->position = from, s->chosen = before, s->chosen_index = chosen_index;
    return KILN_OK;
}

static void close_baseline(search *s)
{
    kiln_session_destroy(s->state.baseline);
    s->state.baseline = NULL;
}

static kiln_status run(search *s, kiln_error *err)
{
    kiln_search_state *state = &s->state;
    kiln_job_enter(state->job, "plan", 0.38);
    state->uses_patches =
        state->precision == KILN_PRECISION_INT8 && kiln_ladders_suit_patches(state->job);
    kiln_ladders_build(state->job, state->precision, state->uses_patches, &state->ladders);
    s->rungs = kiln_alloc(state->ladders.count, sizeof *s->rungs);
    kiln_job_enter(state->job, "search", 0.4);
    KILN_TRY(try_without_promoting(s, err));
    bool has_margin = !wants_margin(s, &s->boldest);
    if (!is_settled(s) || !has_margin) {
        close_baseline(s); /* A probe is nearly all fp32, and two such sessions may not fit. */
        double target = state->job->budget * (has_margin ? 1 : KILN_ERRATIC_SHARE);
        KILN_TRY(kiln_search_probe(state, &s->boldest, target, err));
        KILN_TRY(try_boldest(s, "every layer, the worst refined", err));
        KILN_TRY(climb(s, err));
        return buy_margin(s, err);
    }
    /* Nothing was probed, so the error that was measured is shared out as estimated. */
    KILN_EACH (ladder, state->ladders)
        if (s->ascent.count && s->ascent.items[0].error > 0)
            ladder->gain = pow(s->boldest.l2 / s->ascent.items[0].error, 2);
    return KILN_OK;
}

static void propose(search *s, kiln_proposal *proposal)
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
static void explain(const search *s)
{
    const kiln_job *job = s->state.job;
    const char *precision = kiln_precision_names[s->state.precision];
    if (!found_a_plan(s)) {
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
    if (passes(s, &s->boldest)) {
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
static kiln_status merit_of(search *s, double *merit, kiln_error *err)
{
    *merit = 0;
    if (!found_a_plan(s))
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
    search searches[KILN_PRECISION_AUTO] = {0}, *best = NULL;
    kiln_status status = KILN_OK;
    for (kiln_precision p = 0; p < KILN_PRECISION_AUTO && status == KILN_OK; p++) {
        if (!kiln_search_considers(job, requested, p))
            continue;
        search *s = &searches[p];
        double merit = 0;
        s->state = (kiln_search_state){job, p, kiln_job_between_layers(job, p),
                                       .deadline_ms = deadline_ms};
        status = run(s, err);
        if (status == KILN_OK && requested == KILN_PRECISION_AUTO)
            status = merit_of(s, &merit, err);
        close_baseline(s);
        if (merit > best_merit)
            best = s, best_merit = merit;
    }
    if (status == KILN_OK && found_a_plan(best))
        propose(best, proposal);
    if (status == KILN_OK)
        explain(best);

    for (search *s = searches; s < searches + KILN_COUNT(searches); s++) {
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
