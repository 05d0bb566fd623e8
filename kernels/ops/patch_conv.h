/* PatchConv: a convolution on fp32 tensors whose channels come last, with what follows it.
 *
 *     y = activation(conv(x) + bias + residual) · gain + shift
 *
 * x is [N, in..., C] and y is [N, out..., M]. The weight is [M, C / groups, kernel...], as for
 * ONNX's Conv. The residual broadcasts as in ONNX's Add.
 *
 * The int8 forms multiply by W = weight · weight_scale, and quantise v = x · smooth, with its pads,
 * as KILN_SCALING_ROW_AFFINE does a row. A `rotation` mixes each pixel of v first, as it does a row
 * in QuantLinear. */
#ifndef KILN_KERNELS_OPS_PATCH_CONV_H
#define KILN_KERNELS_OPS_PATCH_CONV_H

#include "kernels/ops/activation.h"
#include "kernels/ops/conv.h"

enum {
    KILN_PATCH_X,
    KILN_PATCH_WEIGHT,
    KILN_PATCH_WEIGHT_SCALE, /* [M] */
    KILN_PATCH_SMOOTH,       /* [C] */
    KILN_PATCH_BIAS,         /* [M], as are gain and shift. */
    KILN_PATCH_RESIDUAL,
    KILN_PATCH_GAIN,
    KILN_PATCH_SHIFT,
    KILN_PATCH_INPUT_COUNT
};

/* Along one axis. The int8 body has a node for each. */
enum { KILN_PATCH_MAX_KERNEL = 256 };

typedef enum {
    KILN_PATCH_DENSE,         /* fp32, in one group. */
    KILN_PATCH_DEPTHWISE,     /* fp32, with C = M = groups. */
    KILN_PATCH_INT8_BY_IMAGE, /* One group. Each image of the batch has its own range. */
    KILN_PATCH_INT8_BY_PIXEL, /* One group, one tap and no pads. Each pixel has its own range. */
} kiln_patch_form;

/* The first `rank` entries of each array count, and the others are zero. */
typedef struct {
    kiln_patch_form form;
    int rank, groups;
    int kernel[KILN_CONV_MAX_RANK], strides[KILN_CONV_MAX_RANK], dilations[KILN_CONV_MAX_RANK];
    int pads_before[KILN_CONV_MAX_RANK], pads_after[KILN_CONV_MAX_RANK];
    kiln_activation activation;
    bool has_residual;
    bool has_gain;   /* And shift. */
    int rotation;    /* int8 only; 0 for none. */
    bool full_range; /* int8 weights may exceed ±KILN_REDUCED_RANGE_MAX. */
    bool keeps_nan;  /* int8 only: the body passes a NaN on, as kernels always do. */
} kiln_patch_conv_spec;

static inline bool kiln_patch_is_int8(const kiln_patch_conv_spec *spec)
{
    return spec->form == KILN_PATCH_INT8_BY_IMAGE || spec->form == KILN_PATCH_INT8_BY_PIXEL;
}

bool kiln_patch_has_pads(const kiln_patch_conv_spec *spec);

/* The same window, for tensors whose channels come first. */
kiln_conv_spec kiln_patch_window(const kiln_patch_conv_spec *spec);

#endif
