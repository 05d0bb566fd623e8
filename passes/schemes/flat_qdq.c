/* A layer stays a standard op, between static Q/DQ pairs that other runtimes fuse. */
#include "passes/conv/conv.h"
#include "passes/linear/linear.h"
#include "passes/schemes/int8.h"

static void request_stats(const kiln_model *model, kiln_stats *stats)
{
    kiln_linear_request_stats(model, stats);
    kiln_conv_request_stats(model, KILN_PRECISION_INT8, stats);
}

/* What smoothing or GPTQ costs and gains on another runtime is unknown, so each must be asked for.
 */
static void candidates(const kiln_query *query, kiln_candidates *found)
{
    kiln_query q = *query;
    q.forbidden |= (KILN_METHOD_SMOOTH | KILN_METHOD_COMPENSATE) & ~q.forced;
    kiln_int8_candidates(&q, KILN_SCALING_STATIC, found);
}

const kiln_scheme kiln_scheme_flat_qdq = {
    .name = "Q/DQ",
    .precisions = KILN_BIT(KILN_PRECISION_INT8),
    .layer_kinds = KILN_BIT(KILN_LAYER_LINEAR) | KILN_BIT(KILN_LAYER_CONV),
    .targets = KILN_TARGET_FLAT_QDQ,
    .methods = KILN_INT8_METHODS | KILN_METHOD_STATIC | KILN_METHOD_CALIBRATION,
    .estimate = kiln_int8_estimate,
    .candidates = candidates,
    .lower = kiln_lower_flat_qdq,
    .request_stats = request_stats,
    .alternatives = kiln_int8_alternatives,
};
