/* Nodes whose error the samples cannot show: they grow with a length, or matter only on padding, on
 * silence or in another branch. They are found from the graph alone. */
#ifndef KILN_PASSES_SENSITIVE_SENSITIVE_H
#define KILN_PASSES_SENSITIVE_SENSITIVE_H

#include "passes/plan.h"

/* Each includes those before it. */
typedef enum {
    KILN_NEEDS_NOTHING,
    KILN_NEEDS_DYNAMIC_SCALES, /* No range taken from the samples holds. */
    KILN_NEEDS_FP32_TENSORS,   /* It may quantise inside, and store its weight narrow. */
    KILN_NEEDS_FP32,
} kiln_need;

typedef struct {
    kiln_need need;
    const char *reason;
} kiln_sensitivity;

/* Maps the names of such nodes to a constant kiln_sensitivity. `stats` tells which branches the
 * samples reached, and may be NULL. `nodes` starts zeroed; release it with kiln_map_free. */
void kiln_sensitive_find(const kiln_model *model, const kiln_stats *stats, kiln_map *nodes);

static inline kiln_need kiln_need_of(const kiln_map *nodes, const kiln_node *node)
{
    const kiln_sensitivity *known = kiln_map_get(nodes, node->name);
    return known ? known->need : KILN_NEEDS_NOTHING;
}

/* Makes `plan` keep the layers that need fp32, and notes why. */
void kiln_sensitive_keep_layers(kiln_model *model, kiln_plan *plan);

/* Asks for what shows whether a branch was reached. */
void kiln_sensitive_request_stats(const kiln_model *model, kiln_stats *stats);

#endif
