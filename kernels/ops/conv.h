/* The integer convolutions. Tensors are laid out as for ONNX's Conv and ConvTranspose.
 *
 * IntConv takes and gives fp32, and quantises inside. Its weight holds quantised values within ±R,
 * and weight_max[c] is the real value of R in output channel c. In double precision, with no fused
 * multiply-add, and m = max(absmax(x), KILN_LEAST_RANGE):
 *
 *     q = round_half_even(x · R / m)
 *     y = fp32(total · (m · weight_max[c] / R / R) + bias[c])
 *
 * For int8 and int16, total is Σ q·weight, summed exactly. The other two modes cut each operand n
 * into high = n / 2¹⁵, rounded towards zero, and low = n − high · 2¹⁵, and take three exact sums:
 *
 *     total = (Σ high·high · 2¹⁵ + Σ (high·low + low·high)) · 2¹⁵ + Σ low·low
 *
 * int31 leaves the last one out. A NaN or an infinity anywhere in x makes all of y NaN. With
 * `per_item`, all this holds for each item of the batch alone.
 *
 * QuantConv takes and gives uint8, so that a chain of them never leaves it. It is ONNX's
 * QLinearConv with int8 weights, one scale for each output channel, and no weight zero point. */
#ifndef KILN_KERNELS_OPS_CONV_H
#define KILN_KERNELS_OPS_CONV_H

#include "common/precision.h"
#include "common/tensor.h"

enum { KILN_CONV_MAX_RANK = 3, KILN_CONV_HALF = 1 << 15 };

enum {
    KILN_INT_CONV_X,
    KILN_INT_CONV_WEIGHT,     /* Of the type kiln_conv_quant_dtype. */
    KILN_INT_CONV_WEIGHT_MAX, /* fp32 [M] */
    KILN_INT_CONV_BIAS,       /* fp32 [M] */
    KILN_INT_CONV_INPUT_COUNT
};

/* All but x are constants. Scales are fp32 scalars and zero points uint8 scalars. */
enum {
    KILN_QUANT_CONV_X,
    KILN_QUANT_CONV_X_SCALE,
    KILN_QUANT_CONV_X_ZERO,
    KILN_QUANT_CONV_WEIGHT,       /* int8 */
    KILN_QUANT_CONV_WEIGHT_SCALE, /* fp32 [M] */
    KILN_QUANT_CONV_Y_SCALE,
    KILN_QUANT_CONV_Y_ZERO,
    KILN_QUANT_CONV_BIAS, /* int32 [M], in steps of x_scale · weight_scale. */
    KILN_QUANT_CONV_INPUT_COUNT
};

/* ONNX's auto_pad. VALID is EXPLICIT with no pads. */
typedef enum {
    KILN_PADDING_EXPLICIT,
    KILN_PADDING_SAME_UPPER,
    KILN_PADDING_SAME_LOWER,
} kiln_padding;

/* The first `rank` entries of each array count, and the others are zero. The kernel's size is the
 * weight's. */
typedef struct {
    kiln_precision mode; /* int8, int16, int31 or int_with_ll. QuantConv has only the first. */
    int rank;            /* Spatial axes. */
    int groups;
    int strides[KILN_CONV_MAX_RANK], dilations[KILN_CONV_MAX_RANK];
    kiln_padding padding;
    int pads_before[KILN_CONV_MAX_RANK], pads_after[KILN_CONV_MAX_RANK]; /* EXPLICIT only. */
    bool has_bias;

    /* IntConv only. An output shape, unless it is all zeros, decides the pads. */
    bool transposed;
    int output_padding[KILN_CONV_MAX_RANK], output_shape[KILN_CONV_MAX_RANK];
    bool per_item;

    bool full_range; /* QuantConv only: weights may exceed ±KILN_REDUCED_RANGE_MAX. */
} kiln_conv_spec;

static inline bool kiln_conv_mode_is_valid(kiln_precision mode)
{
    return mode == KILN_PRECISION_INT8 || mode == KILN_PRECISION_INT16 ||
           mode == KILN_PRECISION_INT31 || mode == KILN_PRECISION_INT_WITH_LL;
}

/* R. */
static inline int32_t kiln_conv_quant_max(kiln_precision mode)
{
    if (mode == KILN_PRECISION_INT8)
        return INT8_MAX;
    return mode == KILN_PRECISION_INT16 ? INT16_MAX : (1 << 30) - 1;
}

static inline kiln_dtype kiln_conv_quant_dtype(kiln_precision mode)
{
    if (mode == KILN_PRECISION_INT8)
        return KILN_INT8;
    return mode == KILN_PRECISION_INT16 ? KILN_INT16 : KILN_INT32;
}

#endif
