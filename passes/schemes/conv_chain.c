/* A Conv becomes a QuantConv with static scales, and tensors stay in uint8 from one to the next. */
#include "passes/conv/conv.h"
#include "passes/schemes/int8.h"

static void request_stats(const kiln_model *model, kiln_stats *stats)
{
    kiln_conv_request_stats(model, KILN_PRECISION_INT8, stats);
}

static void candidates(const kiln_query *q, kiln_candidates *found)
{
    const kiln_tensor_stats *x = kiln_stats_find(q->stats, kiln_node_input(q->layer.node, 0)->name);
    bool is_open = x && x->has_open_range && !(q->forced & KILN_METHOD_STATIC);
    bool may_calibrate = !is_open && !(q->forbidden & KILN_METHOD_STATIC) &&
                         !(q->policy->overrides.forced & KILN_METHOD_TENSOR) &&
                         !kiln_node_is(q->layer.node, "ConvTranspose");
    if (may_calibrate || kiln_conv_is_pretrained_int8(q->layer.node))
        kiln_int8_candidates(q, KILN_SCALING_STATIC, found);
}

const kiln_scheme kiln_scheme_conv_chain = {
    .name = "QuantConv",
    .precisions = KILN_BIT(KILN_PRECISION_INT8),
    .layer_kinds = KILN_BIT(KILN_LAYER_CONV),
    .methods = KILN_INT8_METHODS | KILN_METHOD_STATIC | KILN_METHOD_CALIBRATION,
    .max_effort = KILN_EFFORT_FITTED,
    .estimate = kiln_integer_estimate,
    .candidates = candidates,
    .lower = kiln_lower_convs,
    .request_stats = request_stats,
    .alternatives = kiln_int8_alternatives,
    .make_safer = kiln_int8_use_full_range,
};
