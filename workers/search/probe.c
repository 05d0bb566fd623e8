/* Measures how much of the model's error each layer causes, without a run for each.
 *
 * Rounding errors are nearly independent, so their squares add. The layers start as one group. The
 * group with the most error is halved, and one half is run with all else in fp32; the other half
 * gets the rest. Within a group, error is shared out as the layers' own estimates say.
 *
 * The worst layers are where those estimates fail, so for them other methods are measured too. */
#include <math.h>

#include "workers/search/trial.h"

enum { MAX_PROBES = 24, PROBE_SAMPLES = 8, MAX_REFINED_LAYERS = 4 };

/* A difference that leaves less than this share is mostly noise, and is measured when it matters.
 */
static const double least_trusted_rest = 0.2;

/* Groups below this share of the budget's square cannot change the outcome. */
static const double least_share_of_budget = 0.04;

/* A layer above this share of it is worth several runs of its own. */
static const double refined_share_of_budget = 0.15;

/* Stands for a NaN or an overflow. */
static const double ruinous_error = 100;

typedef struct {
    size_t begin, end; /* Among the layers that have a lowered rung. */
    double power;      /* The square of the error. */
    bool is_known;
} group;

typedef struct {
    kiln_search_state *search;
    KILN_VECTOR(size_t) layers;
    KILN_VECTOR(group) groups;
    size_t *rungs;
    size_t sample_count, samples[PROBE_SAMPLES];
    bool is_refined;
} prober;

static kiln_ladder *ladder_at(const prober *p, size_t i)
{
    return &p->search->ladders.items[p->layers.items[i]];
}

static double estimated_noise(const prober *p, size_t begin, size_t end)
{
    double noise = 0;
    for (size_t i = begin; i < end; i++)
        noise += ladder_at(p, i)->rungs[0].noise + 1e-30;
    return noise;
}

static double power_of(double l2)
{
    return pow(l2 < ruinous_error ? l2 : ruinous_error, 2);
}

/* Errors have heavy tails: one rare sample can fail on one layer. So the worst samples come first.
 */
static void choose_samples(prober *p, const kiln_trial *whole)
{
    for (; p->sample_count < whole->worst_count; p->sample_count++)
        p->samples[p->sample_count] = whole->worst[p->sample_count];
    kiln_sample_set all = kiln_search_samples(p->search);
    KILN_EACH (sample, all) {
        bool is_new = p->sample_count < PROBE_SAMPLES;
        for (size_t i = 0; i < whole->worst_count; i++)
            is_new &= whole->worst[i] != *sample;
        if (is_new)
            p->samples[p->sample_count++] = *sample;
    }
}

static kiln_status measure(const prober *p, group *g, kiln_error *err)
{
    for (size_t i = 0; i < p->layers.count; i++)
        p->rungs[p->layers.items[i]] = i >= g->begin && i < g->end ? 0 : ladder_at(p, i)->count - 1;
    kiln_trial trial;
    KILN_TRY(kiln_search_score(p->search, p->rungs, (kiln_sample_set){p->samples, p->sample_count},
                               &trial, err));
    g->power = power_of(trial.l2);
    g->is_known = true;
    return KILN_OK;
}

static kiln_status split(prober *p, group *g, kiln_error *err)
{
    group first = {g->begin, (g->begin + g->end) / 2, 0, false};
    KILN_TRY(measure(p, &first, err));
    double rest = g->power - first.power, least = least_trusted_rest * g->power;
    *g = (group){first.end, g->end, fmax(rest, least), rest >= least};
    KILN_PUSH(p->groups, first);
    return KILN_OK;
}

static group *most_doubtful(const prober *p, double least_power)
{
    group *most = NULL;
    KILN_EACH (g, p->groups)
        if ((!g->is_known || g->end - g->begin > 1) &&
            g->power > (most ? most->power : least_power))
            most = g;
    return most;
}

/* Measures the one layer of `g` with `choice` on its first rung, and keeps the better of the two.
 */
static kiln_status try_choice(prober *p, group *g, kiln_choice choice, kiln_error *err)
{
    kiln_choice *first = &ladder_at(p, g->begin)->rungs[0].choice, before = *first;
    group tried = *g;
    *first = choice;
    KILN_TRY(measure(p, &tried, err));
    if (tried.power < g->power)
        *g = tried, p->is_refined = true;
    else
        *first = before;
    return KILN_OK;
}

static kiln_status refine(prober *p, group *g, double enough, kiln_error *err)
{
    kiln_ladder *ladder = ladder_at(p, g->begin);
    kiln_choice others[KILN_MAX_ALTERNATIVES];
    size_t count = kiln_ladder_alternatives(p->search->job, ladder, others);
    for (size_t i = 0; i < count && g->power > enough && !kiln_search_out_of_time(p->search); i++)
        KILN_TRY(try_choice(p, g, others[i], err));
    if (!count || !ladder->rungs[1].choice.full_range)
        return KILN_OK;

    /* The next rung is the same method with 8-bit weights. */
    kiln_choice narrow = ladder->rungs[0].choice;
    group wide = *g;
    ladder->rungs[0].choice.full_range = true;
    ladder->rungs[1].choice = ladder->rungs[0].choice;
    kiln_status status = measure(p, &wide, err);
    ladder->rungs[0].choice = narrow;
    ladder->rungs[1].noise = ladder->rungs[0].noise * fmin(wide.power / (g->power + 1e-30), 1);
    return status;
}

static int by_falling_power(const void *left, const void *right)
{
    const group *a = left, *b = right;
    return (a->power < b->power) - (a->power > b->power);
}

static kiln_status refine_the_worst(prober *p, double enough, kiln_error *err)
{
    qsort(p->groups.items, p->groups.count, sizeof(group), by_falling_power);
    for (size_t i = 0; i < KILN_MIN(p->groups.count, MAX_REFINED_LAYERS); i++) {
        group *g = &p->groups.items[i];
        if (g->end - g->begin == 1 && g->power > enough && !kiln_search_out_of_time(p->search))
            KILN_TRY(refine(p, g, enough, err));
    }
    return KILN_OK;
}

kiln_status kiln_search_probe(kiln_search_state *s, const kiln_trial *whole, double target,
                              bool *is_refined, kiln_error *err)
{
    prober p = {.search = s, .rungs = kiln_alloc(s->ladders.count, sizeof(size_t))};
    for (size_t i = 0; i < s->ladders.count; i++)
        if (s->ladders.items[i].count > 1)
            KILN_PUSH(p.layers, i);
    KILN_PUSH(p.groups, (group){0, p.layers.count, power_of(whole->l2), false});
    choose_samples(&p, whole);

    /* Under a metric, the target is not an L2. This is the L2 that would about meet it. */
    double allowed = isfinite(whole->bound) ? whole->l2 * target / whole->bound : target;
    double least_power = least_share_of_budget * allowed * allowed;
    kiln_status status = KILN_OK;
    group *g;
    for (int probe = 0; probe < MAX_PROBES && status == KILN_OK && !kiln_search_out_of_time(s) &&
                        (g = most_doubtful(&p, least_power));
         probe++) {
        kiln_job_enter(s->job, "search", 0.45 + 0.15 * probe / MAX_PROBES);
        status = g->is_known ? split(&p, g, err) : measure(&p, g, err);
    }
    if (status == KILN_OK)
        status = refine_the_worst(&p, refined_share_of_budget * allowed * allowed, err);

    KILN_EACH (each, p.groups) {
        double noise = estimated_noise(&p, each->begin, each->end);
        for (size_t i = each->begin; i < each->end; i++)
            ladder_at(&p, i)->gain = each->power / noise;
    }
    *is_refined = p.is_refined;
    free(p.groups.items);
    free(p.layers.items);
    free(p.rungs);
    return status;
}
