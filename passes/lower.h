/* Lowering: a fused fp32 model, a plan and statistics give the converted model. */
#ifndef KILN_PASSES_LOWER_H
#define KILN_PASSES_LOWER_H

#include "passes/plan.h"
#include "passes/weight_cache.h"

/* The same inputs always give the same model. Nothing is measured or searched here. */
typedef struct {
    kiln_model *model; /* A clone, changed in place. Its values have their inferred types. */
    const kiln_plan *plan;
    const kiln_stats *stats;
    kiln_weight_cache *cache; /* Keeps costly roundings between plans. May be NULL. */

    /* Gets the choice of each layer that was lowered, with only the methods that took effect. It
     * starts empty, and may be NULL. */
    kiln_plan *applied;
} kiln_lowering;

static inline void kiln_lowering_record(const kiln_lowering *lowering, const kiln_node *node,
                                        kiln_choice applied)
{
    if (lowering->applied)
        kiln_plan_set(lowering->applied, node->name, applied);
}

/* Runs the step of each scheme, in the order of schemes/table.c. */
kiln_status kiln_lower(const kiln_lowering *lowering, kiln_error *err);

/* Each step lowers the layers whose choice is its own, keeps their nodes' names, and notes those
 * that it must leave. A weight that several layers share is lowered once. */

/* Lowers nothing itself: it prepares the weight-only and 16-bit layers that have `correct_bias`. */
void kiln_lower_correct_drift(const kiln_lowering *lowering);

/* With `flat_qdq`, in place of the next three: standard ops between static Q/DQ pairs. */
kiln_status kiln_lower_flat_qdq(const kiln_lowering *lowering, kiln_error *err);
kiln_status kiln_lower_linear_int8(const kiln_lowering *lowering, kiln_error *err);
kiln_status kiln_lower_linear_fp8(const kiln_lowering *lowering, kiln_error *err);
kiln_status kiln_lower_convs(const kiln_lowering *lowering, kiln_error *err);
kiln_status kiln_lower_weights_only(const kiln_lowering *lowering, kiln_error *err);
kiln_status kiln_lower_mixed_precision(const kiln_lowering *lowering, kiln_error *err);

#endif
