/* The order in which layers move to safer candidates: each step removes the most error for the
 * least gain. Position n is the plan after the first n steps, so 0 is the boldest and the last is
 * fp32. */
#ifndef KILN_WORKERS_SEARCH_PROMOTIONS_H
#define KILN_WORKERS_SEARCH_PROMOTIONS_H

#include "workers/search/candidates.h"

typedef struct {
    size_t layer, candidate;
    double relief, cost; /* The squared error and the gain that it removes. */
    double error, gain;  /* Predicted for the whole model, before this step. */
} kiln_promotion;

typedef KILN_VECTOR(kiln_promotion) kiln_promotions;

/* Replaces what `promotions` holds. Free `promotions->items`. */
void kiln_promotions_order(const kiln_search_layers *layers, kiln_promotions *promotions);

/* The first position from `from` on that is predicted to leave `share` of the error at `known`. */
size_t kiln_promotions_find(const kiln_promotions *promotions, size_t from, size_t known,
                            double share);

/* The last position that keeps `share` of the gain at `from`. */
size_t kiln_promotions_afford(const kiln_promotions *promotions, size_t from, double share);

#endif
