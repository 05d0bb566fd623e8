#include "workers/search/ascent.h"

#include <math.h>
#include <string.h>

typedef struct {
    kiln_step step;
    double yield, relief; /* Error squared, for each unit of worth and in all. */
    double cost;
} priced_step;

/* The rung above `from` with the best yield. Skipping poor rungs makes a ladder's yields fall. */
static priced_step best_step(const kiln_ladder *ladder, size_t layer, size_t from)
{
    priced_step best = {.yield = -INFINITY};
    for (size_t to = from + 1; to < ladder->count; to++) {
        double relief = ladder->gain * (ladder->rungs[from].noise - ladder->rungs[to].noise);
        double cost = ladder->rungs[from].worth - ladder->rungs[to].worth;
        double yield = relief / fmax(cost, 1e-12);
        if (yield >= best.yield)
            best = (priced_step){{.layer = layer, .rung = to}, yield, relief, cost};
    }
    return best;
}

static int by_yield(const void *left, const void *right)
{
    const priced_step *a = left, *b = right;
    if (a->yield != b->yield)
        return a->yield > b->yield ? -1 : 1;
    if (a->step.layer != b->step.layer)
        return a->step.layer < b->step.layer ? -1 : 1;
    return a->step.rung < b->step.rung ? -1 : 1;
}

void kiln_ascent_plan(const kiln_ladders *ladders, kiln_ascent *ascent)
{
    KILN_VECTOR(priced_step) steps = {0};
    for (size_t i = 0; i < ladders->count; i++) {
        for (size_t rung = 0; rung + 1 < ladders->items[i].count;) {
            priced_step step = best_step(&ladders->items[i], i, rung);
            rung = step.step.rung;
            KILN_PUSH(steps, step);
        }
    }
    if (steps.count)
        qsort(steps.items, steps.count, sizeof *steps.items, by_yield);

    double power = 0, worth = 0;
    for (size_t i = steps.count; i--;) {
        steps.items[i].step.error = sqrt(fmax(power += steps.items[i].relief, 0));
        steps.items[i].step.worth = worth += steps.items[i].cost;
    }
    ascent->count = 0;
    KILN_EACH (priced, steps)
        KILN_PUSH(*ascent, priced->step);
    free(steps.items);
}

void kiln_ascent_rungs(const kiln_ascent *ascent, size_t position, size_t layer_count,
                       size_t *rungs)
{
    memset(rungs, 0, layer_count * sizeof *rungs);
    for (const kiln_step *step = ascent->items; position--; step++)
        rungs[step->layer] = KILN_MAX(rungs[step->layer], step->rung);
}

size_t kiln_ascent_find(const kiln_ascent *ascent, size_t from, size_t known, double share)
{
    while (from < ascent->count && ascent->items[from].error > share * ascent->items[known].error)
        from++;
    return from;
}

size_t kiln_ascent_afford(const kiln_ascent *ascent, size_t from, double share)
{
    double least = share * ascent->items[from].worth;
    while (from + 1 < ascent->count && ascent->items[from + 1].worth >= least)
        from++;
    return from;
}
