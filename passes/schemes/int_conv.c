/* A convolution becomes an IntConv, with its input's scale found at run time. In int8 that is for
 * ConvTranspose, which no other scheme takes, and for --scaling tensor. */
#include "passes/conv/conv.h"
#include "passes/schemes/int8.h"

static void candidates(const kiln_query *q, kiln_candidates *found)
{
    kiln_choice choice = {.precision = q->precision};
    double bits = q->precision == KILN_PRECISION_INT16 ? 16 : 32;
    if (q->precision == KILN_PRECISION_INT8) {
        choice.scaling = kiln_query_scaling(q, KILN_SCALING_ROW);
        bits = 8;
        if (kiln_conv_is_pretrained_int8(q->layer.node) ||
            (choice.scaling != KILN_SCALING_TENSOR &&
             !kiln_node_is(q->layer.node, "ConvTranspose")))
            return;
    } else if (q->forced & KILN_METHOD_TENSOR) {
        choice.scaling = KILN_SCALING_TENSOR;
    }
    kiln_candidates_add(
        found, q, (kiln_candidate){choice, kiln_query_noise(q, &choice), bits, .time_saved = 1});
}

const kiln_scheme kiln_scheme_int_conv = {
    .name = "IntConv",
    .precisions = KILN_BIT(KILN_PRECISION_INT8) | KILN_BIT(KILN_PRECISION_INT16) |
                  KILN_BIT(KILN_PRECISION_INT31) | KILN_BIT(KILN_PRECISION_INT_WITH_LL),
    .layer_kinds = KILN_BIT(KILN_LAYER_CONV),
    .methods = KILN_METHOD_ROW | KILN_METHOD_TENSOR,
    .estimate = kiln_integer_estimate,
    .candidates = candidates,
    .lower = kiln_lower_convs,
};
