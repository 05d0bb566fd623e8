/* Linear and QuantLinear:  y = activation(x·W + bias) + residual
 *
 * x is [..., K], W is [K, N] and y is [..., N]. The residual broadcasts as in ONNX's Add. x,
 * residual and y have the type `dtype`; bias, smooth and all scales are fp32, and so is every sum.
 * Linear has fp32, fp16 or bf16 weights. QuantLinear has int8 or e4m3 weights, W = weight · scale,
 * and quantises v = x · smooth (or x alone) as `scaling` says. With a `rotation` of b, each run of
 * b elements in a row of v is first multiplied by Sylvester's b × b Hadamard matrix of ±1.
 *
 * BlockLinear has the same slots, and an fp32 x. Its weight is int4, with an fp16 scale of either
 * sign for each KILN_BLOCK_SIZE rows of a column, or int8 with an fp32 scale for each column. A
 * kernel may round each KILN_BLOCK_SIZE elements of a row of v as KILN_SCALING_ROW rounds a row.
 * Its `rotation` is that size or 0. */
#ifndef KILN_KERNELS_OPS_LINEAR_H
#define KILN_KERNELS_OPS_LINEAR_H

#include "common/precision.h"
#include "common/tensor.h"
#include "kernels/ops/activation.h"

#define KILN_LEAST_RANGE 1e-30F

enum {
    KILN_SCALE_BLOCK = 128,
    KILN_BLOCK_SIZE = 32,
    /* Two products of a uint8 and a weight this small fit in 16 bits, so AVX2 cannot saturate. */
    KILN_REDUCED_RANGE_MAX = 64,
    KILN_MIN_ROTATION = 16,
    KILN_MAX_ROTATION = 128,
    KILN_MAX_ROTATED_DEPTH = 32768,
};

enum {
    KILN_LINEAR_X,
    KILN_LINEAR_WEIGHT,
    KILN_LINEAR_WEIGHT_SCALE,
    KILN_LINEAR_X_SCALE, /* A constant scalar for STATIC; [..., 1] for GIVEN. */
    KILN_LINEAR_SMOOTH,  /* [K] */
    KILN_LINEAR_BIAS,    /* [N] */
    KILN_LINEAR_RESIDUAL,
    KILN_LINEAR_INPUT_COUNT
};

/* B is 127 for int8 and 448 for e4m3, and `round` goes to the nearest quantised value, ties to
 * even. */
typedef enum {
    KILN_SCALING_NONE, /* Linear. */

    /* For each row: a = max(absmax(v), KILN_LEAST_RANGE), q = round(v · (B / a)), v ≈ q · (a / B).
     */
    KILN_SCALING_ROW,

    /* int8 only. For each row: d = max(max(v) − min(v), KILN_LEAST_RANGE),
     * q = round((v − min(v)) · (255 / d)), v ≈ min(v) + q · (d / 255). */
    KILN_SCALING_ROW_AFFINE,

    /* int8: q = clamp(round(v / x_scale) + zero, min, max), v ≈ (q − zero) · x_scale, with ties as
     * `ties_away` says. e4m3: q = round(v / x_scale), saturating. */
    KILN_SCALING_STATIC,

    KILN_SCALING_TENSOR, /* e4m3 only. As ROW, with one `a` for all of v. */
    KILN_SCALING_BLOCK,  /* e4m3 only. As ROW, with one `a` for each 128 columns of a row. */

    /* x is already the q of ROW, as e4m3 or as uint8 q + 128, and x_scale is its a / B. */
    KILN_SCALING_GIVEN,
} kiln_scaling;

typedef enum {
    KILN_GRANULARITY_CHANNEL, /* weight_scale is [N]. int8 has no other. */
    KILN_GRANULARITY_TENSOR,  /* A scalar. */
    KILN_GRANULARITY_BLOCK,   /* [⌈K/128⌉, ⌈N/128⌉]. Goes with KILN_SCALING_BLOCK, and only with it.
                               */
} kiln_granularity;

typedef struct {
    kiln_dtype dtype;
    kiln_dtype weight_dtype;
    kiln_activation activation;
    bool has_bias, has_residual;
    bool gated; /* BlockLinear only: the residual, which has the GEMM's shape, is a factor. */

    /* QuantLinear only, but for the rotation. */
    kiln_scaling scaling;
    kiln_granularity weight_granularity;
    kiln_activation x_activation; /* e4m3 with ROW only: v = x_activation(x) · smooth. */
    bool has_smooth;
    int rotation;    /* 0 for none. In QuantLinear, for int8 with ROW or ROW_AFFINE. */
    bool full_range; /* int8 weights may exceed ±KILN_REDUCED_RANGE_MAX. */
    bool keeps_nan;  /* int8 with ROW or ROW_AFFINE: the body passes a NaN on, as kernels always do.
                      */
    bool ties_away;
    int zero, min, max; /* In int8's terms: a uint8 zero point of 0 is −128. */
} kiln_linear_spec;

/* Can a row of `depth` elements be rotated in runs of `rotation`? */
static inline bool kiln_rotation_fits(int rotation, size_t depth)
{
    return rotation >= KILN_MIN_ROTATION && rotation <= KILN_MAX_ROTATION &&
           (rotation & (rotation - 1)) == 0 && depth % (size_t)rotation == 0 &&
           depth <= KILN_MAX_ROTATED_DEPTH;
}

extern const char *const kiln_scaling_names[];
extern const char *const kiln_granularity_names[];

#endif
