/* The order in which layers climb their ladders: each step buys the most error for the least worth.
 * Position n is the plan after the first n steps, so 0 is the boldest and the last is all fp32. */
#ifndef KILN_WORKERS_SEARCH_ASCENT_H
#define KILN_WORKERS_SEARCH_ASCENT_H

#include "workers/search/ladder.h"

typedef struct {
    size_t layer, rung;
    double error, worth; /* Predicted, before this step. */
} kiln_step;

typedef KILN_VECTOR(kiln_step) kiln_ascent;

/* Replaces what `ascent` holds. Free `ascent->items`. */
void kiln_ascent_plan(const kiln_ladders *ladders, kiln_ascent *ascent);

/* Fills in each layer's rung at `position`. */
void kiln_ascent_rungs(const kiln_ascent *ascent, size_t position, size_t layer_count,
                       size_t *rungs);

/* The first position from `from` on that is predicted to leave `share` of the error at `known`. */
size_t kiln_ascent_find(const kiln_ascent *ascent, size_t from, size_t known, double share);

/* The last position that keeps `share` of the worth at `from`. */
size_t kiln_ascent_afford(const kiln_ascent *ascent, size_t from, double share);

#endif
