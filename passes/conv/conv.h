/* Convolutions: reading one, what planning asks about it, and the step of its three schemes.
 *
 * A choice of int8 makes a Conv a PatchConv if its scaling is ROW_AFFINE and the layer fits, and
 * otherwise a QuantConv. Both heed `full_range`, `correct_bias`, `smoothing` and `compensate`, and
 * the second `calibration`. With the scaling TENSOR it makes an IntConv. So does a choice of int16,
 * int31 or int_with_ll, and any ConvTranspose, which under ROW scales each batch item alone. */
#ifndef KILN_PASSES_CONV_CONV_H
#define KILN_PASSES_CONV_CONV_H

#include "passes/emit.h"
#include "passes/lower.h"
#include "passes/match.h"

typedef struct {
    kiln_op_spec op; /* An int8 IntConv. */
    kiln_value *x, *weight, *bias;
    const kiln_tensor *shape; /* The weight's. */
    bool is_pretrained;
    kiln_matrix filter; /* Without data if the layer is pretrained. */
} kiln_conv_layer;

/* Is it an fp32 Conv or ConvTranspose that can be lowered? Its weight is then input 1: a constant,
 * or one behind Q/DQ. */
bool kiln_conv_layer_read(const kiln_node *node, kiln_conv_layer *layer);

/* False unless the node is a convolution or a Linear, with fp32 constants for weight and bias. */
bool kiln_layer_matrix(const kiln_node *node, kiln_matrix *w);

static inline size_t kiln_bias_slot(const kiln_node *node)
{
    return node->fused ? KILN_LINEAR_BIAS : 2;
}

/* Why the layer cannot have static scales, or NULL if it can. */
const char *kiln_conv_static_obstacle(const kiln_node *node, const kiln_conv_layer *layer,
                                      const kiln_stats *stats);

/* Does `choice` make the layer an IntConv? */
bool kiln_conv_is_dynamic(const kiln_conv_layer *layer, const kiln_choice *choice);

/* A node's result after the Relu or Clip that alone reads it, with the bounds that these set. */
typedef struct {
    kiln_value *value;
    kiln_range bounds;
} kiln_activated;

kiln_activated kiln_activated_output(const kiln_node *node);

/* Removes those activations. Nothing computes `result->value` afterwards. */
void kiln_activated_remove(const kiln_node *node, const kiln_activated *result);

typedef enum {
    KILN_LINK_NONE,
    KILN_LINK_SELECTS,  /* Picks among its first input's values: MaxPool, nearest Resize. */
    KILN_LINK_COMPUTES, /* Needs a grid of its own: Add, Concat, average pooling. */
} kiln_link;

/* How a node that is no convolution can continue a uint8 chain. */
kiln_link kiln_link_of(const kiln_node *node);

/* Is the layer's weight behind Q/DQ? Lowering it to int8 then keeps its trained scales. */
bool kiln_conv_is_pretrained_int8(const kiln_node *node);

typedef enum {
    KILN_PATCH_FITS_NOT,
    KILN_PATCH_FITS_FP32, /* A depthwise layer, for one, has too little work to repay int8. */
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

void kiln_lower_convs(const kiln_lowering *lowering);

#endif
