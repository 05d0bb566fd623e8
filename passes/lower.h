/* Lowering: a fused fp32 model, a plan and statistics give the converted model. */
#ifndef KILN_PASSES_LOWER_H
#define KILN_PASSES_LOWER_H

#include "passes/plan.h"
#include "passes/quant/int8.h"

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

/* The node's choice, if that is to compute in `precision`; otherwise NULL. */
static inline const kiln_choice *
kiln_lowering_choice(const kiln_lowering *lowering, const kiln_node *node, kiln_precision precision)
{
    const kiln_choice *choice = kiln_plan_choice(lowering->plan, node->name);
    return choice && choice->precision == precision && !choice->weight_only ? choice : NULL;
}

/* Runs the step of each scheme, in the order of schemes/table.c. */
kiln_status kiln_lower(const kiln_lowering *lowering, kiln_error *err);

#endif
