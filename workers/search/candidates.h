/* Each layer's candidates: the ways to lower it, from the most rewarding up to fp32. */
#ifndef KILN_WORKERS_SEARCH_CANDIDATES_H
#define KILN_WORKERS_SEARCH_CANDIDATES_H

#include "passes/schemes/scheme.h"
#include "workers/search/search.h"

typedef struct {
    kiln_query query;
    double sensitivity; /* From the layer's noise to the square of the model's error. */
    double slowdown; /* If not 0, the model is so many times as fast without the layer's class. */

    /* Noise and gain fall from each to the next. The last is fp32, and has no scheme. */
    kiln_candidates candidates;

    /* What each gives toward the job's goal, as a share of the whole model. */
    double gains[KILN_MAX_CANDIDATES];
} kiln_search_layer;

/* One for each layer of the model, in kiln_layers_find's order. Free `items`. */
typedef struct {
    kiln_search_layer *items;
    size_t count;
    kiln_scheme_set schemes;
    double total_macs, total_bytes;
} kiln_search_layers;

kiln_search_layers kiln_search_layers_build(const kiln_search_input *input,
                                            kiln_precision precision, kiln_scheme_set schemes);

/* Lets the schemes use costlier methods. False if no layer's first candidate changes. */
bool kiln_search_layers_try_harder(kiln_search_layers *layers, kiln_effort effort);

/* Takes bias correction from every candidate, for good. False if no first candidate had it. */
bool kiln_search_layers_drop_bias_correction(kiln_search_layers *layers);

/* The index of the first candidate whose arithmetic is fp32 or of the fallback precision. */
size_t kiln_search_layer_fallback(const kiln_search_layer *layer);

/* Leaves only the candidates from that one on. */
void kiln_search_layer_mark_slow(kiln_search_layer *layer, double slowdown);

static inline kiln_candidate *kiln_first_candidate(kiln_search_layer *layer)
{
    return &layer->candidates.items[0];
}

#endif
