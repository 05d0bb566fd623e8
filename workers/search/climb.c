#include "workers/search/climb.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* After this many trials along the ascent, the search only halves its way to a plan that passes. */
enum { GUIDED_TRIALS = 6, MARGIN_TRIALS = 3 };

/* It aims a little under the budget, and is content with a plan this close to it. */
static const double aim = 0.97, close_enough = 0.92;

/* Above this share of the budget, a plan may well fail, so the safer ones need measuring too. */
static const double comfortable = 0.85;

/* A margin for an erratic error must keep this share of the plan's worth, and is taken only if it
 * leaves less than that share of the error. */
static const double margin_worth_kept = 0.92, margin_error_left = 0.8;

static const double least_patch_gain = 1.1;

static bool passes(const kiln_climb *s, const kiln_trial *trial)
{
    return trial->bound <= s->state.job->budget;
}

static kiln_status try_position(kiln_climb *s, size_t position, const char *what, kiln_trial *trial,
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

static kiln_status try_boldest(kiln_climb *s, const char *what, kiln_error *err)
{
    kiln_ascent_plan(&s->state.ladders, &s->ascent);
    s->position = s->ascent.count;
    return s->ascent.count ? try_position(s, 0, what, &s->boldest, err) : KILN_OK;
}

static bool is_settled(const kiln_climb *s)
{
    return !s->position && s->boldest.bound <= comfortable * s->state.job->budget;
}

static bool is_certain(const kiln_climb *s)
{
    return is_settled(s) && !s->boldest.is_doubtful;
}

static bool wants_margin(const kiln_climb *s, const kiln_trial *trial)
{
    return trial->erratic_bound > KILN_ERRATIC_SHARE * s->state.job->budget;
}

/* QuantConv is as fast without the provider, so it is kept unless it loses too much or PatchConv
 * measures faster. */
static kiln_status try_uint8_chains(kiln_climb *s, kiln_error *err)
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
static kiln_status try_without_promoting(kiln_climb *s, kiln_error *err)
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
static kiln_status promote(kiln_climb *s, kiln_error *err)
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

/* No bound covers a sample rarer than those at hand. But a few small layers often cause most of
 * the error, and promoting them makes room for one at little cost. */
static kiln_status buy_margin(kiln_climb *s, kiln_error *err)
{
    if (!kiln_climb_found_a_plan(s))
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

/* The probes see few samples, so the methods that they pick are dropped if the rest disagree. */
static kiln_status probe(kiln_climb *s, double target, kiln_error *err)
{
    kiln_ladders *ladders = &s->state.ladders;
    kiln_ladder *unrefined = kiln_alloc(ladders->count, sizeof *unrefined);
    for (size_t i = 0; i < ladders->count; i++)
        unrefined[i] = ladders->items[i];
    const kiln_climb before = *s;
    bool is_refined;
    /* A probe is nearly all fp32, and two such sessions may not fit. */
    kiln_search_close_baseline(&s->state);
    kiln_status status = kiln_search_probe(&s->state, &s->boldest, target, &is_refined, err);
    if (status == KILN_OK && is_refined)
        status = try_boldest(s, "every layer, the worst refined", err);
    bool is_worse = s->boldest.bound > before.boldest.bound && s->boldest.l2 > before.boldest.l2;
    for (size_t i = 0; is_worse && i < ladders->count; i++)
        memcpy(ladders->items[i].rungs, unrefined[i].rungs, sizeof unrefined[i].rungs);
    if (is_worse || !is_refined) {
        kiln_ascent_plan(ladders, &s->ascent);
        s->boldest = s->chosen = before.boldest;
        s->boldest_speedup = before.boldest_speedup;
        s->chosen_index = before.chosen_index;
        s->position = before.position ? s->ascent.count : 0;
    }
    free(unrefined);
    return status;
}

kiln_status kiln_climb_run(kiln_climb *s, kiln_error *err)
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
        KILN_TRY(probe(s, state->job->budget * (has_margin ? 1 : KILN_ERRATIC_SHARE), err));
        KILN_TRY(promote(s, err));
        return buy_margin(s, err);
    }
    /* Nothing was probed, so the error that was measured is shared out as estimated. */
    KILN_EACH (ladder, state->ladders)
        if (s->ascent.count && s->ascent.items[0].error > 0)
            ladder->gain = pow(s->boldest.l2 / s->ascent.items[0].error, 2);
    return KILN_OK;
}
