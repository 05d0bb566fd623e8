#include <math.h>

#include "common/clock.h"
#include "passes/weights/shared.h"
#include "workers/search/tuner.h"

/* The share of the error of the plan before that each safer one is predicted to have. A plan that
 * misses on the held-out samples usually misses narrowly; the last is there so that a job is not
 * lost. */
static const double safer_shares[KILN_MAX_PLANS] = {0.88, 0.6};

/* Under `auto`, a precision must be this much faster than an earlier one to replace it. */
static const double least_rival_speedup = 1.03;

/* Where the precision has a fallback, a plan that has only that is another job's. */
static bool uses_own_precision(kiln_tuner *t, size_t position)
{
    const kiln_policy *policy = t->input->policy;
    if (position == t->promotions.count || !kiln_policy_fallback(policy, t->precision))
        return position < t->promotions.count;
    const size_t *picks = kiln_tuner_picks(t, position);
    for (size_t i = 0; i < t->layers.count; i++) {
        const kiln_candidate *picked = &t->layers.items[i].candidates.items[picks[i]];
        if (picked->choice.precision == t->precision &&
            (picked->time_saved > 0 || !policy->for_speed))
            return true;
    }
    return false;
}

static void propose(kiln_tuner *t, kiln_search_result *result)
{
    size_t at = t->chosen.position;
    double least_value = KILN_WORTHWHILE_SHARE * kiln_tuner_value(t, at);
    size_t most = t->input->max_bytes > 0 ? 1 : KILN_MAX_PLANS; /* A safer one would not fit. */
    while (result->plan_count < most && uses_own_precision(t, at) &&
           kiln_tuner_value(t, at) >= least_value) {
        result->plans[result->plan_count] = kiln_tuner_plan(t, kiln_tuner_picks(t, at));
        at = kiln_promotions_find(&t->promotions, at + 1, at, safer_shares[result->plan_count++]);
    }
    result->layer_errors = kiln_arena_alloc(result->arena, t->layers.count, sizeof(double));
    for (size_t i = 0; i < t->layers.count; i++) {
        kiln_search_layer *layer = &t->layers.items[i];
        result->layer_errors[i] = sqrt(layer->sensitivity * kiln_first_candidate(layer)->noise);
    }
    result->trials.items[t->chosen.index].chosen = true;
}

/* The forced methods that a layer's first candidate lacks. */
static unsigned unobeyed_by(kiln_search_layer *layer)
{
    const kiln_candidate *first = kiln_first_candidate(layer);
    return layer->query.policy->overrides.forced &
           ~(first->scheme ? kiln_candidate_methods(first) : 0);
}

/* The forced methods that no layer takes, though some are lowered. */
static unsigned unobeyed_by_all(const kiln_tuner *t)
{
    unsigned unobeyed = ~0U;
    bool lowers_any = false;
    KILN_EACH (layer, t->layers) {
        unobeyed &= unobeyed_by(layer);
        lowers_any |= layer->candidates.count > 1;
    }
    return lowers_any ? unobeyed : 0;
}

static void note_exceptions(const kiln_tuner *t, kiln_search_result *result)
{
    const kiln_search_input *in = t->input;
    kiln_precision fallback = kiln_policy_fallback(in->policy, t->precision);
    unsigned unobeyed = 0;
    KILN_EACH (layer, t->layers) {
        const kiln_layer *found = &layer->query.layer;
        if (layer->slowdown > 0 && fallback) {
            kiln_model_note(in->model, "plan", found->node, "the %s are no faster in %s than in %s",
                            kiln_layer_class_names[kiln_layer_class_of(found)],
                            kiln_precision_names[t->precision], kiln_precision_names[fallback]);
        } else if (layer->slowdown > 0) {
            kiln_model_note(in->model, "plan", found->node,
                            "the model is at least %.2f times as fast with its %s in fp32",
                            layer->slowdown, kiln_layer_class_names[kiln_layer_class_of(found)]);
        } else if (layer->candidates.count > 1 && found->kind != KILN_LAYER_TABLE &&
                   unobeyed_by(layer)) {
            unobeyed |= unobeyed_by(layer);
            kiln_model_note(in->model, "plan", found->node, "%s cannot apply to it",
                            kiln_method_flag(unobeyed_by(layer)));
        } else if (!kiln_plan_keeps(in->blank_plan, found->node->name) &&
                   !kiln_layer_is_reached(found, in->stats)) {
            kiln_model_note(in->model, "plan", found->node, "no sample reached it, so it %s",
                            kiln_layer_weight(found)->uses.count > 1 &&
                                    kiln_layer_can_be_judged(found, in->stats)
                                ? "follows the layers that share its weight"
                                : "stays in fp32");
        }
    }
    if (unobeyed)
        KILN_ADVISE(
            result,
            "%s cannot apply to every layer. The report's notes name the others, which were "
            "lowered without it.",
            kiln_method_flag(unobeyed));
}

/* 0 with no plan, 1 with one that is not expected to be verified, and otherwise 2. */
static int standing(kiln_tuner *t)
{
    bool has_doubt = t->accepts_unproven || t->chosen.score.probe.error > t->input->budget;
    return !uses_own_precision(t, t->chosen.position) ? 0 : has_doubt ? 1 : 2;
}

/* Does the plan that `t` found serve the goal better than that of `best`? A tie in speed goes
 * to `best`, unless `t` is its fallback. */
static kiln_status is_better(kiln_tuner *t, kiln_tuner *best, bool *wins, kiln_error *err)
{
    bool is_level = standing(t) == standing(best);
    *wins = is_level ? kiln_tuner_gain(t) > kiln_tuner_gain(best) : standing(t) > standing(best);
    if (!t->input->policy->for_speed || !is_level || !standing(t))
        return KILN_OK;
    bool tie_wins = kiln_policy_fallback(t->input->policy, best->precision) == t->precision;
    kiln_tuner *holder = tie_wins ? t : best, *challenger = tie_wins ? best : t;
    double speedup;
    kiln_plan *rival = kiln_tuner_plan(holder, kiln_tuner_picks(holder, holder->chosen.position));
    kiln_status status = kiln_tuner_prove_faster(
        challenger, kiln_tuner_picks(challenger, challenger->chosen.position), rival,
        tie_wins ? 1 : least_rival_speedup, &speedup, err);
    *wins = (speedup > 0) != tie_wins;
    kiln_plan_destroy(rival);
    return status;
}

static void conclude(kiln_tuner *best, kiln_search_result *result)
{
    result->precision = best->precision;
    if (uses_own_precision(best, best->chosen.position))
        propose(best, result);
    else
        result->reason = kiln_tuner_why_no_plan(best);
    kiln_tuner_advise(best);
    note_exceptions(best, result);
    if (result->was_cut && kiln_search_was_asked_to_end(best->input))
        KILN_ADVISE(result, "The search was ended on request; a whole one may lower more.");
    else if (result->was_cut)
        KILN_ADVISE(result, "--time-limit %g cut the search short; a longer one may lower more.",
                    best->input->time_limit_s);
}

kiln_status kiln_search(const kiln_search_input *input, kiln_search_result *result, kiln_error *err)
{
    *result = (kiln_search_result){input->policy->precision, .arena = kiln_arena_create()};
    if (result->precision == KILN_PRECISION_FP32) { /* The job only repairs and fuses. */
        result->plans[result->plan_count++] = kiln_plan_clone(input->blank_plan);
        return KILN_OK;
    }

    uint64_t start_ms = kiln_monotonic_ms();
    kiln_tuner tuners[KILN_PRECISION_COUNT] = {0}, *best = NULL;
    unsigned unobeyed = 0;
    kiln_status status = KILN_OK;
    for (kiln_precision p = 0; p < KILN_PRECISION_COUNT && status == KILN_OK; p++) {
        if (!kiln_policy_considers(input->policy, p))
            continue;
        kiln_tuner *t = &tuners[p];
        *t = (kiln_tuner){input, result, p, .start_ms = start_ms};
        kiln_tuner_start(t,
                         kiln_schemes_select(input->policy, p, input->model, KILN_USE_IF_BETTER));
        if ((unobeyed = unobeyed_by_all(t)))
            continue;
        bool wins = true;
        status = kiln_tune(t, err);
        if (status == KILN_OK && input->max_bytes == 0)
            status = kiln_tuner_retry(t, err);
        if (status == KILN_OK && best)
            status = is_better(t, best, &wins, err);
        best = wins ? t : best;
    }
    if (status == KILN_OK && best)
        conclude(best, result);
    else if (status == KILN_OK)
        status = kiln_fail(err, KILN_ERR_USAGE, "%s applies to no layer of this model in %s",
                           kiln_method_flag(unobeyed), kiln_precision_names[result->precision]);

    for (size_t i = 0; i < KILN_COUNT(tuners); i++)
        kiln_tuner_free(&tuners[i]);
    return status;
}

void kiln_search_result_free(kiln_search_result *result)
{
    for (size_t i = 0; i < result->plan_count; i++)
        kiln_plan_destroy(result->plans[i]);
    kiln_arena_destroy(result->arena);
    *result = (kiln_search_result){0};
}
