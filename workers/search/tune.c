#include <math.h>
#include <stdio.h>

#include "workers/search/tuner.h"

/* After this many trials along the promotions, the search only bisects for one that passes. */
enum { GUIDED_TRIALS = 6, MARGIN_TRIALS = 3 };

/* A plan that is far over budget shows it on this part of the samples. */
enum { SCREEN_DIVISOR = 8, LEAST_SCREEN = 4 };

/* The share of the boldest plan's gain that is not worth another trial of a large model. */
static const double negligible_gain = 0.04;

/* It aims a little under the budget, and is content with a plan this close to it. */
static const double aim = 0.97, close_enough = 0.92;

/* Above this share of the budget, a plan may well fail, so the safer ones need measuring too. */
static const double comfortable = 0.85;

/* A change made on a suspicion stays only if it leaves less than this share of the error. */
static const double clear_error_left = 0.8;

/* A margin for a heavy-tailed error must keep this share of the plan's gain. */
static const double margin_gain_kept = 0.92;

/* A large model that is this slow with every layer lowered is not searched further. */
static const double futile_speedup = 0.9;

/* Costlier methods seldom divide an error by more than this. */
static const double within_reach = 3;

/* How much faster a scheme that is used only if it is better must be. */
static const double least_optional_speedup = 1.1;

static bool passes(const kiln_tuner *t, const kiln_trial *trial)
{
    return trial->score.bound <= t->input->budget;
}

/* `may_screen` says that a later trial will take this one's place if it fails. */
static kiln_status try_position(kiln_tuner *t, size_t position, const char *what, bool may_screen,
                                kiln_trial *trial, kiln_error *err)
{
    kiln_search_result *result = t->result;
    const kiln_plan_score *score = &trial->score;
    const size_t *picks = kiln_tuner_picks(t, position);
    *trial = (kiln_trial){.position = position, .index = result->trials.count};
    kiln_score_request request = {kiln_tuner_samples(t),
                                  .probing = t->failed_probe ? KILN_PROBE_ALL
                                                             : KILN_PROBE_IF_WITHIN_BUDGET};
    size_t screen = KILN_MAX(request.samples.count / SCREEN_DIVISOR, (size_t)LEAST_SCREEN);
    if (may_screen && kiln_tuner_is_large(t) && request.samples.count >= 4 * screen)
        request.screen = screen;
    KILN_TRY(kiln_tuner_score(t, picks, request, &trial->score, err));

    /* A first plan that passes needs no comparison, and the final timing will measure it. Only the
     * report's chart needs the others' times, so a large model goes without. */
    kiln_estimate speedup = {NAN, NAN, NAN};
    if (t->input->policy->for_speed && !kiln_tuner_is_large(t) &&
        (trial->index || !passes(t, trial)))
        KILN_TRY(kiln_tuner_time(t, picks, NULL, 0, &speedup, err));
    trial->speedup = speedup.value;

    const char *label =
        kiln_arena_format(result->arena, "%s%s, %s", kiln_precision_names[t->precision],
                          t->retry ? t->retry : "", what);
    kiln_tuner_log(t, "%s: error %.3g, at most %.3g; %.0f%% of multiply-adds lowered", label,
                   score->error, score->bound, 100 * score->shares.macs);
    KILN_ARENA_PUSH(result->arena, result->trials,
                    (kiln_search_trial){label, score->error, score->bound, speedup.value,
                                        score->shares.macs, false});
    if (passes(t, trial))
        t->chosen = *trial;
    return KILN_OK;
}

static kiln_status try_boldest(kiln_tuner *t, const char *what, bool may_screen, kiln_error *err)
{
    kiln_promotions_order(&t->layers, &t->promotions);
    t->chosen.position = t->promotions.count;
    return t->promotions.count ? try_position(t, 0, what, may_screen, &t->boldest, err) : KILN_OK;
}

static bool is_settled(const kiln_tuner *t)
{
    return !t->chosen.position && t->boldest.score.bound <= comfortable * t->input->budget;
}

/* Under --max-size, less error is always wanted. */
static bool is_certain(const kiln_tuner *t)
{
    return t->input->max_bytes == 0 && is_settled(t) && !t->boldest.score.is_doubtful;
}

static bool wants_margin(const kiln_tuner *t, const kiln_trial *trial)
{
    return trial->score.heavy_tail_bound > KILN_HEAVY_TAIL_SHARE * t->input->budget;
}

static void swap_layers(kiln_tuner *t, kiln_search_layers *other)
{
    kiln_search_layers own = t->layers;
    t->layers = *other;
    *other = own;
}

static const char *const efforts[KILN_EFFORT_COUNT] = {
    "every layer", "every layer, with costlier methods", "every layer, compensated"};

static bool is_acceptable(const kiln_tuner *t)
{
    return !t->chosen.position && !t->boldest.score.is_doubtful;
}

/* More effort follows while it may yet bring the error within budget. */
static kiln_status try_each_effort(kiln_tuner *t, const char *without, kiln_error *err)
{
    for (kiln_effort effort = KILN_EFFORT_PLAIN; effort < KILN_EFFORT_COUNT; effort++) {
        char what[96];
        snprintf(what, sizeof what, "%s, without %s", efforts[effort], without);
        if (effort == KILN_EFFORT_PLAIN || kiln_search_layers_try_harder(&t->layers, effort))
            KILN_TRY(try_boldest(t, what, true, err));
        if ((effort ? is_acceptable(t) : is_certain(t)) ||
            !(t->boldest.score.bound <= within_reach * t->input->budget) ||
            kiln_tuner_out_of_time(t, KILN_STEP_METHODS))
            break;
    }
    return KILN_OK;
}

/* Goes without the schemes that are used only if they are better, unless they are. */
static kiln_status try_plainer_schemes(kiln_tuner *t, bool *is_enough, kiln_error *err)
{
    const kiln_search_input *in = t->input;
    kiln_scheme_set plain =
        kiln_schemes_select(in->policy, t->precision, in->model, KILN_USE_ALWAYS);
    *is_enough = false;
    if (plain == t->layers.schemes || t->retry)
        return KILN_OK;
    const char *without = kiln_schemes_name(t->layers.schemes & ~plain);
    kiln_search_layers other = kiln_search_layers_build(in, t->precision, plain);
    swap_layers(t, &other);
    kiln_plan *plainer = kiln_tuner_plan(t, NULL);
    swap_layers(t, &other);

    double speedup;
    kiln_status status =
        kiln_tuner_prove_faster(t, NULL, plainer, least_optional_speedup, &speedup, err);
    if (status == KILN_OK && speedup == 0) {
        swap_layers(t, &other);
        status = try_each_effort(t, without, err);
        *is_enough = is_acceptable(t) && t->boldest.score.probe.error <= in->budget;
        if (!*is_enough)
            swap_layers(t, &other);
    }
    kiln_plan_destroy(plainer);
    free(other.items);
    return status;
}

/* The layers and the boldest trial before a change that may have to be undone. */
typedef struct {
    kiln_search_layer *layers;
    kiln_trial boldest;
} snapshot;

static snapshot take_snapshot(const kiln_tuner *t)
{
    snapshot before = {kiln_alloc(t->layers.count, sizeof *before.layers), t->boldest};
    for (size_t i = 0; i < t->layers.count; i++)
        before.layers[i] = t->layers.items[i];
    return before;
}

static void return_to(kiln_tuner *t, kiln_trial boldest)
{
    kiln_promotions_order(&t->layers, &t->promotions);
    t->boldest = t->chosen = boldest;
    t->chosen.position = passes(t, &boldest) ? 0 : t->promotions.count;
}

/* Keeps the sensitivities, and frees the snapshot. */
static void undo_if(bool is_unwanted, kiln_tuner *t, snapshot before)
{
    for (size_t i = 0; is_unwanted && i < t->layers.count; i++) {
        before.layers[i].sensitivity = t->layers.items[i].sensitivity;
        t->layers.items[i] = before.layers[i];
    }
    if (is_unwanted)
        return_to(t, before.boldest);
    free(before.layers);
}

/* A corrected bias suits inputs of the samples' mean magnitude, and can swamp far smaller ones. */
static kiln_status try_without_bias_correction(kiln_tuner *t, kiln_error *err)
{
    if (!t->chosen.position || t->input->policy->overrides.forced & KILN_METHOD_CORRECT_BIAS)
        return KILN_OK;
    snapshot before = take_snapshot(t);
    kiln_status status = KILN_OK;
    if (kiln_search_layers_drop_bias_correction(&t->layers))
        status = try_boldest(t, "every layer, without bias correction", true, err);
    undo_if(!(t->boldest.score.bound < clear_error_left * before.boldest.score.bound), t, before);
    return status;
}

/* What can be done for the error while every layer stays lowered. */
static kiln_status try_without_promoting(kiln_tuner *t, kiln_error *err)
{
    bool is_enough;
    KILN_TRY(try_plainer_schemes(t, &is_enough, err));
    if (t->input->policy->for_speed)
        KILN_TRY(kiln_tuner_find_slow_layers(t, err));
    KILN_EACH (layer, t->layers)
        is_enough &= layer->slowdown == 0;
    if (is_enough)
        return KILN_OK;
    KILN_TRY(try_boldest(t, efforts[KILN_EFFORT_PLAIN], true, err));
    KILN_TRY(try_without_bias_correction(t, err));
    for (kiln_effort effort = KILN_EFFORT_PLAIN + 1; effort < KILN_EFFORT_COUNT; effort++) {
        if ((is_certain(t) && !wants_margin(t, &t->boldest)) ||
            kiln_tuner_out_of_time(t, KILN_STEP_METHODS))
            return KILN_OK;
        if (kiln_search_layers_try_harder(&t->layers, effort))
            KILN_TRY(try_boldest(t, efforts[effort], effort + 1 < KILN_EFFORT_COUNT, err));
    }
    kiln_precision cautious = kiln_policy_between_layers(t->input->policy, t->precision, true);
    if (cautious == t->between_layers || !(t->chosen.position || wants_margin(t, &t->boldest)))
        return KILN_OK;
    char what[64];
    snprintf(what, sizeof what, "every layer, %s between them", kiln_precision_names[cautious]);
    t->between_layers = cautious;
    return try_boldest(t, what, false, err);
}

/* No plan between the chosen one and a failing one could add anything that matters. */
static bool is_near_the_best(const kiln_tuner *t, size_t failing)
{
    const kiln_promotion *steps = t->promotions.items;
    return kiln_tuner_has_plan(t) &&
           (t->chosen.score.bound >= close_enough * t->input->budget ||
            (kiln_tuner_is_large(t) &&
             steps[failing + 1].gain - kiln_tuner_gain(t) < negligible_gain * steps->gain));
}

/* Finds the first position that passes, guessing from the last trial where the budget is met. */
static kiln_status promote(kiln_tuner *t, kiln_error *err)
{
    const double budget = t->input->budget;
    const double power = 1 / fmax(t->boldest.score.order, 1);
    kiln_trial last = t->boldest;
    size_t failing = 0;
    for (int i = 0; failing + 1 < t->chosen.position; i++) {
        if (is_near_the_best(t, failing))
            break;
        bool hurry = i >= GUIDED_TRIALS || kiln_tuner_out_of_time(t, KILN_STEP_LAST);
        if (kiln_tuner_has_plan(t) && hurry)
            break;
        size_t next = (failing + t->chosen.position) / 2;
        if (!hurry && last.score.bound > 0 && isfinite(last.score.bound))
            next = kiln_promotions_find(&t->promotions, failing + 1, last.position,
                                        pow(aim * budget / last.score.bound, power));
        next = KILN_MIN(next, t->chosen.position - 1);

        char what[64];
        snprintf(what, sizeof what, "%zu of %zu promotions", next, t->promotions.count);
        kiln_tuner_advance(t, 0.6 + 0.1 * KILN_MIN(i, GUIDED_TRIALS) / GUIDED_TRIALS);
        KILN_TRY(try_position(t, next, what, false, &last, err));
        if (!passes(t, &last))
            failing = next;
        if (last.score.samples_needed && !t->unproven.score.samples_needed)
            t->unproven = last;
    }
    return KILN_OK;
}

/* Where little can be proved for want of samples, a verdict that says how many are needed serves
 * the user better than a model that gains next to nothing, or a rejection. */
static kiln_status promote_as_far_as_worthwhile(kiln_tuner *t, kiln_error *err)
{
    t->unproven = t->boldest;
    KILN_TRY(promote(t, err));
    if (!t->unproven.score.samples_needed || t->unproven.position >= t->chosen.position ||
        kiln_tuner_value(t, t->chosen.position) >=
            KILN_WORTHWHILE_SHARE * kiln_tuner_value(t, t->unproven.position))
        return KILN_OK;
    t->accepts_unproven = true;
    t->chosen = t->unproven;
    t->chosen.score.bound = t->chosen.score.error;
    return promote(t, err);
}

/* No bound covers a sample rarer than those at hand. But a few small layers often cause most of
 * the error, and promoting them makes room for one at little cost. */
static kiln_status buy_margin(kiln_tuner *t, kiln_error *err)
{
    if (!kiln_tuner_has_plan(t))
        return KILN_OK;
    const double target = aim * KILN_HEAVY_TAIL_SHARE * t->input->budget;
    const kiln_promotions *steps = &t->promotions;
    const kiln_trial before = t->chosen;
    const size_t end = kiln_promotions_afford(steps, before.position, margin_gain_kept);
    if (steps->items[end].error >= clear_error_left * steps->items[before.position].error)
        return KILN_OK;

    kiln_trial last = before;
    for (int i = 0; i < MARGIN_TRIALS && last.position < end && wants_margin(t, &last) &&
                    !kiln_tuner_out_of_time(t, KILN_STEP_LAST);
         i++) {
        size_t next = kiln_promotions_find(steps, last.position + 1, last.position,
                                           target / last.score.heavy_tail_bound);
        next = KILN_MIN(next, end);
        char what[80];
        snprintf(what, sizeof what, "%zu of %zu promotions, for a margin", next, steps->count);
        KILN_TRY(try_position(t, next, what, false, &last, err));
    }
    if (t->chosen.score.heavy_tail_bound >= clear_error_left * before.score.heavy_tail_bound)
        t->chosen = before;
    return KILN_OK;
}

/* Layers are measured on few samples, so the methods picked there go if the rest disagree. */
static kiln_status measure_layers(kiln_tuner *t, double target, kiln_error *err)
{
    snapshot before = take_snapshot(t);
    bool is_refined;
    kiln_status status = kiln_tuner_measure_layers(t, target, &is_refined, err);
    if (status == KILN_OK && is_refined)
        status = try_boldest(t, "every layer, the worst refined", false, err);
    else
        return_to(t, t->boldest);
    const kiln_plan_score *now = &t->boldest.score, *then = &before.boldest.score;
    undo_if(now->bound > then->bound && now->l2 > then->l2, t, before);
    return status;
}

/* Promotions bring a model nearer to fp32's speed, and do not take it past that. */
static kiln_status time_boldest(kiln_tuner *t, kiln_error *err)
{
    kiln_estimate speedup = {.value = t->boldest.speedup};
    if (isnan(speedup.value))
        KILN_TRY(kiln_tuner_time(t, NULL, NULL, 0, &speedup, err));
    t->boldest.speedup = t->result->trials.items[t->boldest.index].speedup = speedup.value;
    t->is_futile = speedup.value < futile_speedup;
    for (int i = 0; i < 2 && t->is_futile; i++) { /* Twice, as in speed.c. */
        KILN_TRY(kiln_tuner_time(t, NULL, NULL, futile_speedup, &speedup, err));
        t->is_futile = speedup.high < futile_speedup;
    }
    return KILN_OK;
}

/* Whether that plan is within budget is left to the verdict, since no other could be taken. */
static kiln_status fill_size(kiln_tuner *t, kiln_error *err)
{
    t->chosen.position = t->promotions.count;
    KILN_TRY(kiln_tuner_check_size(t, err));
    if (!t->promotions.count || t->least_bytes > t->input->max_bytes)
        return KILN_OK;
    size_t position;
    kiln_trial trial;
    KILN_TRY(measure_layers(t, t->boldest.score.bound / 2, err));
    KILN_TRY(kiln_tuner_fill_size(t, &position, err));
    char what[80];
    snprintf(what, sizeof what, "%zu of %zu promotions, which fit", position, t->promotions.count);
    KILN_TRY(try_position(t, position, what, false, &trial, err));
    t->chosen = trial;
    return KILN_OK;
}

kiln_status kiln_tune(kiln_tuner *t, kiln_error *err)
{
    kiln_tuner_advance(t, 0.4);
    KILN_TRY(try_without_promoting(t, err));
    if (t->boldest.score.is_screened_out)
        KILN_TRY(try_boldest(t, "every layer, on every sample", false, err));
    if (t->input->max_bytes > 0)
        return fill_size(t, err);
    if (t->input->policy->for_speed && t->chosen.position && kiln_tuner_is_large(t))
        KILN_TRY(time_boldest(t, err));
    if (t->is_futile)
        return KILN_OK;
    bool has_margin = !wants_margin(t, &t->boldest);
    if (!is_settled(t) || !has_margin) {
        KILN_TRY(
            measure_layers(t, t->input->budget * (has_margin ? 1 : KILN_HEAVY_TAIL_SHARE), err));
        KILN_TRY(promote_as_far_as_worthwhile(t, err));
        return t->accepts_unproven ? KILN_OK : buy_margin(t, err);
    }
    /* No layer was measured, so the whole model's error is shared out as estimated. */
    KILN_EACH (layer, t->layers)
        if (t->promotions.count && t->promotions.items[0].error > 0)
            layer->sensitivity = pow(t->boldest.score.l2 / t->promotions.items[0].error, 2);
    return KILN_OK;
}
