/* A Linear becomes a QuantLinear in int8, whose input is scaled by row or statically. */
#include "passes/linear/linear.h"
#include "passes/schemes/int8.h"

static void candidates(const kiln_query *query, kiln_candidates *found)
{
    kiln_query q = *query;
    if (kiln_linear_shares_weight(q.layer.node)) /* These would suit it to one reader's input. */
        q.forbidden |= KILN_METHOD_SMOOTH | KILN_METHOD_ROTATE | KILN_METHOD_COMPENSATE;
    kiln_int8_candidates(&q, kiln_query_scaling(&q, KILN_SCALING_ROW), found);
}

const kiln_scheme kiln_scheme_int8_linear = {
    .name = "QuantLinear",
    .precisions = KILN_BIT(KILN_PRECISION_INT8),
    .layer_kinds = KILN_BIT(KILN_LAYER_LINEAR),
    .targets = KILN_TARGET_FUSED,
    .methods = KILN_INT8_METHODS | KILN_METHOD_ROW | KILN_METHOD_ROW_AFFINE | KILN_METHOD_STATIC |
               KILN_METHODS_OF_STATIC | KILN_METHOD_ROTATE | KILN_METHOD_FP16_ACTIVATIONS,
    .max_effort = KILN_EFFORT_FITTED,
    .estimate = kiln_int8_estimate,
    .candidates = candidates,
    .lower = kiln_lower_linear_int8,
    .request_stats = kiln_linear_request_stats,
    .alternatives = kiln_int8_alternatives,
    .widen = kiln_int8_widen,
};
