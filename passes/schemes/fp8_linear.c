/* A Linear becomes a QuantLinear in e4m3. */
#include "passes/float/float.h"
#include "passes/linear/linear.h"
#include "passes/schemes/scheme.h"

/* Block scales cost time in every run, and must cut the error to this share to be taken. */
static const double block_share = 0.9;

static double estimate(const kiln_layer *layer, const kiln_choice *choice, const kiln_stats *stats)
{
    return kiln_fp8_estimate_error(layer->node, choice, stats);
}

static kiln_candidate scaled(const kiln_query *q, kiln_scaling scaling)
{
    kiln_choice choice = {KILN_PRECISION_FP8, .scaling = scaling,
                          .calibration = q->policy->overrides.calibration};
    choice.granularity = scaling == KILN_SCALING_ROW     ? KILN_GRANULARITY_CHANNEL
                         : scaling == KILN_SCALING_BLOCK ? KILN_GRANULARITY_BLOCK
                                                         : KILN_GRANULARITY_TENSOR;
    return (kiln_candidate){choice, kiln_query_noise(q, &choice), .weight_bits = 8,
                            .time_saved = 1};
}

static void candidates(const kiln_query *q, kiln_candidates *found)
{
    kiln_candidate best = scaled(q, kiln_query_scaling(q, KILN_SCALING_ROW));
    if (!(q->forced & KILN_METHOD_SCALINGS)) {
        kiln_candidate blocks = scaled(q, KILN_SCALING_BLOCK);
        if (blocks.noise < best.noise * block_share * block_share)
            best = blocks;
    }
    kiln_candidates_add(found, q, best);
}

const kiln_scheme kiln_scheme_fp8_linear = {
    .name = "QuantLinear",
    .precisions = KILN_BIT(KILN_PRECISION_FP8),
    .layer_kinds = KILN_BIT(KILN_LAYER_LINEAR),
    .targets = KILN_TARGET_FUSED,
    .methods = KILN_METHOD_ROW | KILN_METHOD_TENSOR | KILN_METHOD_BLOCK | KILN_METHOD_STATIC |
               KILN_METHOD_CALIBRATION | KILN_METHOD_FP16_ACTIVATIONS,
    .estimate = estimate,
    .candidates = candidates,
    .lower = kiln_lower_linear_fp8,
    .request_stats = kiln_linear_request_stats,
};
