/* What planning needs to know of convolutions. passes/lower.h has the pass that lowers them.
 *
 * A choice of int8 makes a Conv a PatchConv if its scaling is ROW_AFFINE and the layer fits, and
 * otherwise a QuantConv. Both heed `full_range`, `correct_bias`, `smoothing` and `compensate`, and
 * the second `calibration`. With the scaling TENSOR it makes an IntConv. So does a choice of int16,
 * int31 or int_with_ll, and any ConvTranspose, which under ROW scales each item of a batch alone.
 */
#ifndef KILN_PASSES_CONV_CONV_H
#define KILN_PASSES_CONV_CONV_H

#include "passes/plan.h"

/* Is it an fp32 Conv or ConvTranspose that can be lowered? Its weight is then input 1: a constant,
 * or one behind Q/DQ. */
bool kiln_conv_is_layer(const kiln_node *node);

/* Is the layer's weight behind Q/DQ? Lowering it to int8 then keeps its trained scales. */
bool kiln_conv_is_pretrained_int8(const kiln_node *node);

typedef enum {
    KILN_PATCH_FITS_NOT,
    KILN_PATCH_FITS_FP32, /* A depthwise layer, for one: it has too little work to repay quantising.
                           */
    KILN_PATCH_FITS_INT8,
} kiln_patch_fit;

/* In which precision the layer can be a PatchConv. */
kiln_patch_fit kiln_conv_patch_fit(const kiln_node *node);

/* Asks for what the two functions below need, and what lowering to `precision` does. */
void kiln_conv_request_stats(const kiln_model *model, kiln_precision precision, kiln_stats *stats);

/* The layer's multiply-adds for one sample. Zero if no sample reached it. */
double kiln_conv_macs(const kiln_node *node, const kiln_stats *stats);

/* The relative L2 error that `choice` is expected to add at the layer's own output. It reads the
 * weight once and runs nothing. Infinite if the layer cannot be lowered that way. */
double kiln_conv_estimate_error(const kiln_node *node, const kiln_choice *choice,
                                const kiln_stats *stats);

#endif
