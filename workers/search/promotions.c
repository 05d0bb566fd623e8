#include "workers/search/promotions.h"

#include <math.h>

static double yield_of(const kiln_promotion *step)
{
    return step->relief / fmax(step->cost, 1e-12);
}

/* The best candidate after `from`. Skipping poor ones makes a layer's yields fall. */
static kiln_promotion best_step(const kiln_search_layers *layers, size_t index, size_t from)
{
    const kiln_search_layer *layer = &layers->items[index];
    const kiln_candidate *candidates = layer->candidates.items;
    kiln_promotion best = {0};
    for (size_t to = from + 1; to < layer->candidates.count; to++) {
        kiln_promotion step = {index, to,
                               .relief = layer->sensitivity *
                                         (candidates[from].noise - candidates[to].noise),
                               .cost = layer->gains[from] - layer->gains[to]};
        if (!best.candidate || yield_of(&step) >= yield_of(&best))
            best = step;
    }
    return best;
}

static int by_yield(const void *left, const void *right)
{
    const kiln_promotion *a = left, *b = right;
    if (yield_of(a) != yield_of(b))
        return yield_of(a) > yield_of(b) ? -1 : 1;
    if (a->layer != b->layer)
        return a->layer < b->layer ? -1 : 1;
    return a->candidate < b->candidate ? -1 : 1;
}

void kiln_promotions_order(const kiln_search_layers *layers, kiln_promotions *promotions)
{
    promotions->count = 0;
    for (size_t i = 0; i < layers->count; i++) {
        for (size_t from = 0; from + 1 < layers->items[i].candidates.count;) {
            kiln_promotion step = best_step(layers, i, from);
            from = step.candidate;
            KILN_PUSH(*promotions, step);
        }
    }
    if (promotions->count)
        qsort(promotions->items, promotions->count, sizeof *promotions->items, by_yield);

    double power = 0, gain = 0;
    for (size_t i = promotions->count; i--;) {
        kiln_promotion *step = &promotions->items[i];
        step->error = sqrt(fmax(power += step->relief, 0));
        step->gain = gain += step->cost;
    }
}

size_t kiln_promotions_find(const kiln_promotions *promotions, size_t from, size_t known,
                            double share)
{
    const kiln_promotion *steps = promotions->items;
    while (from < promotions->count && steps[from].error > share * steps[known].error)
        from++;
    return from;
}

size_t kiln_promotions_afford(const kiln_promotions *promotions, size_t from, double share)
{
    double least = share * promotions->items[from].gain;
    while (from + 1 < promotions->count && promotions->items[from + 1].gain >= least)
        from++;
    return from;
}
