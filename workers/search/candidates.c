#include "workers/search/candidates.h"

#include <math.h>
#include <string.h>

/* What the other goal counts for, so that it breaks ties. */
static const double size_beside_speed = 0.02, speed_beside_size = 0.25;

static double gain_of(const kiln_search_layers *layers, const kiln_query *q,
                      const kiln_candidate *candidate)
{
    const kiln_tensor *weight = kiln_layer_weight(&q->layer)->constant;
    double elements = weight ? (double)kiln_tensor_count(weight) : 0;
    double size = elements * (32 - candidate->weight_bits) / 8 / layers->total_bytes;
    double speed = q->macs / layers->total_macs * candidate->time_saved;
    return q->policy->for_speed ? speed + size_beside_speed * size
                                : size + speed_beside_size * speed;
}

/* Keeps, in order of falling gain, each candidate that loses less than all before it. */
static void choose_candidates(const kiln_search_layers *layers, kiln_search_layer *layer)
{
    kiln_candidates offered, *kept = &layer->candidates;
    kiln_schemes_candidates(layers->schemes, &layer->query, &offered);
    kiln_model_release_pages(layer->query.layer.node->graph->model);
    kept->count = 0;
    for (double noise = INFINITY;;) {
        const kiln_candidate *best = NULL;
        double most = -INFINITY;
        KILN_EACH (candidate, offered) {
            double gain = gain_of(layers, &layer->query, candidate);
            if (candidate->noise < noise && gain > most)
                best = candidate, most = gain;
        }
        layer->gains[kept->count] = best ? most : 0;
        kept->items[kept->count++] = best ? *best : (kiln_candidate){0};
        if (!best)
            break;
        noise = best->noise;
    }
    if (layer->slowdown > 0)
        kiln_search_layer_mark_slow(layer, layer->slowdown);
}

kiln_search_layers kiln_search_layers_build(const kiln_search_input *input,
                                            kiln_precision precision, kiln_scheme_set schemes)
{
    kiln_layers found = kiln_layers_find(input->model);
    kiln_search_layers layers = {kiln_alloc(found.count, sizeof *layers.items), found.count,
                                 schemes, 1, kiln_model_fp32_bytes(input->model) + 1};
    KILN_EACH_NODE (node, input->model)
        layers.total_macs += kiln_node_macs(node, input->stats);
    for (size_t i = 0; i < found.count; i++) {
        kiln_search_layer *layer = &layers.items[i];
        const kiln_node *node = found.items[i].node;
        layer->query =
            (kiln_query){input->policy,           input->stats,
                         input->tuning.count,     precision,
                         .layer = found.items[i], .macs = kiln_node_macs(node, input->stats)};
        layer->sensitivity = 1;
        layer->candidates.count = 1;
        if (!kiln_plan_keeps(input->blank_plan, node->name) &&
            kiln_layer_is_reached(&found.items[i], input->stats))
            choose_candidates(&layers, layer);
    }
    return layers;
}

bool kiln_search_layers_try_harder(kiln_search_layers *layers, kiln_effort effort)
{
    bool has_changed = false;
    KILN_EACH (layer, *layers) {
        bool may_change = false;
        KILN_EACH (candidate, layer->candidates)
            may_change |= candidate->scheme && candidate->scheme->max_effort >= effort;
        if (!may_change)
            continue;
        /* Each method changes what is best for the others, so all is chosen afresh. */
        kiln_choice before = kiln_first_candidate(layer)->choice;
        layer->query.effort = effort;
        choose_candidates(layers, layer);
        has_changed |= !kiln_choice_equal(&kiln_first_candidate(layer)->choice, &before);
    }
    return has_changed;
}

bool kiln_search_layers_drop_bias_correction(kiln_search_layers *layers)
{
    bool had_any = false;
    KILN_EACH (layer, *layers)
        had_any |= kiln_first_candidate(layer)->choice.correct_bias;
    for (size_t i = 0; had_any && i < layers->count; i++) {
        layers->items[i].query.forbidden |= KILN_METHOD_CORRECT_BIAS;
        KILN_EACH (candidate, layers->items[i].candidates)
            candidate->choice.correct_bias = false;
    }
    return had_any;
}

size_t kiln_search_layer_fallback(const kiln_search_layer *layer)
{
    const kiln_candidate *candidate = layer->candidates.items;
    while (candidate->time_saved > 0 && !candidate->is_fallback)
        candidate++;
    return (size_t)(candidate - layer->candidates.items);
}

void kiln_search_layer_mark_slow(kiln_search_layer *layer, double slowdown)
{
    kiln_candidates *list = &layer->candidates;
    size_t first = kiln_search_layer_fallback(layer);
    layer->slowdown = slowdown;
    list->count -= first;
    memmove(list->items, list->items + first, list->count * sizeof *list->items);
    memmove(layer->gains, layer->gains + first, list->count * sizeof *layer->gains);
}
