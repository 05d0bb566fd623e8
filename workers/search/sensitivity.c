/* Measures how much of the model's error each layer causes, without a run for each.
 *
 * Rounding errors are nearly independent, so their squares add. The layers start as one group. The
 * group with the most error is halved, and one half is run with all else in fp32; the other half
 * gets the rest. Within a group, error is shared out as the layers' own estimates say.
 *
 * The worst layers are where those estimates fail, so for them other methods are measured too. */
#include <math.h>

#include "workers/search/tuner.h"

enum { MAX_RUNS = 24, MAX_SAMPLES = 8, MAX_REFINED_LAYERS = 4 };

/* Past this many multiply-adds in a run, half of the samples do: the worst, and one more. */
static const double large_run_macs = 2e9;

/* A difference that leaves under this share is mostly noise, and is measured if it matters. */
static const double least_trusted_rest = 0.2;

/* Groups below this share of the budget's square cannot change the outcome. */
static const double least_share_of_budget = 0.04;

/* A layer above this share of it is worth several runs of its own. */
static const double refined_share_of_budget = 0.15;

/* Stands for a NaN or an overflow. */
static const double ruinous_error = 100;

typedef struct {
    size_t begin, end; /* Among the layers that can be lowered. */
    double power;      /* The square of the error. */
    bool is_known;
} group;

typedef struct {
    kiln_tuner *tuner;
    KILN_VECTOR(size_t) layers;
    KILN_VECTOR(group) groups;
    size_t sample_count, samples[MAX_SAMPLES];
    bool is_refined;
} analysis;

static kiln_search_layer *layer_at(const analysis *a, size_t i)
{
    return &a->tuner->layers.items[a->layers.items[i]];
}

static double estimated_noise(const analysis *a, size_t begin, size_t end)
{
    double noise = 0;
    for (size_t i = begin; i < end; i++)
        noise += kiln_first_candidate(layer_at(a, i))->noise + 1e-30;
    return noise;
}

static double power_of(double l2)
{
    return pow(l2 < ruinous_error ? l2 : ruinous_error, 2);
}

/* Errors have heavy tails: one rare sample can fail on one layer. So the worst come first. */
static void choose_samples(analysis *a, const kiln_plan_score *whole)
{
    for (; a->sample_count < whole->worst_count; a->sample_count++)
        a->samples[a->sample_count] = whole->worst[a->sample_count];
    kiln_sample_set all = kiln_tuner_samples(a->tuner);
    size_t most = a->tuner->layers.total_macs > large_run_macs ? MAX_SAMPLES / 2 : MAX_SAMPLES;
    KILN_EACH (sample, all) {
        bool is_new = a->sample_count < most;
        for (size_t i = 0; i < whole->worst_count; i++)
            is_new &= whole->worst[i] != *sample;
        if (is_new)
            a->samples[a->sample_count++] = *sample;
    }
}

static kiln_status measure(const analysis *a, group *g, kiln_error *err)
{
    size_t *picks = a->tuner->picks;
    for (size_t i = 0; i < a->tuner->layers.count; i++)
        picks[i] = a->tuner->layers.items[i].candidates.count - 1;
    for (size_t i = g->begin; i < g->end; i++)
        picks[a->layers.items[i]] = 0;
    kiln_plan_score score;
    kiln_score_request request = {{a->samples, a->sample_count},
                                  a->tuner->failed_probe ? KILN_PROBE_ONE : KILN_PROBE_NONE,
                                  .probe = a->tuner->boldest.score.probe.index};
    KILN_TRY(kiln_tuner_score(a->tuner, picks, request, &score, err));
    g->power = power_of(score.l2);
    g->is_known = true;
    return KILN_OK;
}

static kiln_status split(analysis *a, group *g, kiln_error *err)
{
    group first = {g->begin, (g->begin + g->end) / 2, 0, false};
    KILN_TRY(measure(a, &first, err));
    double rest = g->power - first.power, least = least_trusted_rest * g->power;
    *g = (group){first.end, g->end, fmax(rest, least), rest >= least};
    KILN_PUSH(a->groups, first);
    return KILN_OK;
}

static group *most_doubtful(const analysis *a, double least_power)
{
    group *most = NULL;
    KILN_EACH (g, a->groups)
        if ((!g->is_known || g->end - g->begin > 1) &&
            g->power > (most ? most->power : least_power))
            most = g;
    return most;
}

/* Measures the one layer of `g` with `choice` first, and keeps the better of the two. */
static kiln_status try_choice(analysis *a, group *g, kiln_choice choice, kiln_error *err)
{
    kiln_choice *first = &kiln_first_candidate(layer_at(a, g->begin))->choice, before = *first;
    group tried = *g;
    *first = choice;
    KILN_TRY(measure(a, &tried, err));
    if (tried.power < g->power)
        *g = tried, a->is_refined = true;
    else
        *first = before;
    return KILN_OK;
}

static kiln_status refine(analysis *a, group *g, double enough, kiln_error *err)
{
    kiln_search_layer *layer = layer_at(a, g->begin);
    kiln_candidate *first = kiln_first_candidate(layer), *second = first + 1;
    kiln_choice others[KILN_MAX_ALTERNATIVES];
    size_t count = kiln_candidate_alternatives(first, &layer->query, others);
    for (size_t i = 0;
         i < count && g->power > enough && !kiln_tuner_out_of_time(a->tuner, KILN_STEP_SENSITIVITY);
         i++)
        KILN_TRY(try_choice(a, g, others[i], err));
    if (!count || second->scheme != first->scheme || !first->scheme->make_safer)
        return KILN_OK;

    /* The second candidate takes the same methods, and is measured in the place of the first. */
    kiln_choice bolder = first->choice;
    group safer = *g;
    first->scheme->make_safer(&first->choice);
    second->choice = first->choice;
    kiln_status status = measure(a, &safer, err);
    first->choice = bolder;
    second->noise = first->noise * fmin(safer.power / (g->power + 1e-30), 1);
    return status;
}

static int by_falling_power(const void *left, const void *right)
{
    const group *a = left, *b = right;
    return (a->power < b->power) - (a->power > b->power);
}

static kiln_status refine_the_worst(analysis *a, double enough, kiln_error *err)
{
    qsort(a->groups.items, a->groups.count, sizeof(group), by_falling_power);
    for (size_t i = 0; i < KILN_MIN(a->groups.count, MAX_REFINED_LAYERS); i++) {
        group *g = &a->groups.items[i];
        if (g->end - g->begin == 1 && g->power > enough &&
            !kiln_tuner_out_of_time(a->tuner, KILN_STEP_SENSITIVITY))
            KILN_TRY(refine(a, g, enough, err));
    }
    return KILN_OK;
}

kiln_status kiln_tuner_measure_layers(kiln_tuner *t, double target, bool *is_refined,
                                      kiln_error *err)
{
    const kiln_plan_score *whole = &t->boldest.score;
    analysis a = {.tuner = t};
    for (size_t i = 0; i < t->layers.count; i++)
        if (t->layers.items[i].candidates.count > 1)
            KILN_PUSH(a.layers, i);
    KILN_PUSH(a.groups, (group){0, a.layers.count, power_of(whole->l2), false});
    choose_samples(&a, whole);

    /* Under a metric, the target is not an L2. This is the L2 that would about meet it. */
    double allowed = isfinite(whole->bound) ? whole->l2 * target / whole->bound : target;
    double least_power = least_share_of_budget * allowed * allowed;
    kiln_status status = KILN_OK;
    group *g;
    kiln_meter_loop loop = kiln_meter_begin(t->input->meter, MAX_RUNS);
    for (int run = 0; run < MAX_RUNS && status == KILN_OK && (g = most_doubtful(&a, least_power)) &&
                      !kiln_tuner_out_of_time(t, KILN_STEP_SENSITIVITY);
         run++) {
        kiln_tuner_advance(t, 0.45 + 0.15 * run / MAX_RUNS);
        kiln_meter_step(&loop, (size_t)run, "measuring layers %zu to %zu of %zu", g->begin + 1,
                        g->end, a.layers.count);
        status = g->is_known ? split(&a, g, err) : measure(&a, g, err);
    }
    kiln_meter_end(&loop);
    if (status == KILN_OK)
        status = refine_the_worst(&a, refined_share_of_budget * allowed * allowed, err);

    KILN_EACH (each, a.groups) {
        double noise = estimated_noise(&a, each->begin, each->end);
        for (size_t i = each->begin; i < each->end; i++)
            layer_at(&a, i)->sensitivity = each->power / noise;
    }
    *is_refined = a.is_refined;
    free(a.groups.items);
    free(a.layers.items);
    return status;
}
