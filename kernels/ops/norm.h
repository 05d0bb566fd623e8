/* Norm, over the last axis of v = x + residual (or x alone):
 *
 *     layer:  y = (v − mean(v)) / sqrt(variance(v) + epsilon) · gain + bias
 *     rms:    y = v / sqrt(mean(v²) + epsilon) · gain + bias
 *
 * x, residual and y have the type `dtype`; gain, bias and smooth are fp32 vectors, and the
 * arithmetic is fp32. The residual broadcasts as in ONNX's Add. With `quantised_dtype` there are
 * two more outputs: y · smooth, taken before y is rounded to `dtype`, quantised as
 * KILN_SCALING_ROW says, for a QuantLinear with KILN_SCALING_GIVEN. */
#ifndef KILN_KERNELS_OPS_NORM_H
#define KILN_KERNELS_OPS_NORM_H

#include "common/tensor.h"

enum {
    KILN_NORM_X,
    KILN_NORM_GAIN,
    KILN_NORM_BIAS,
    KILN_NORM_RESIDUAL,
    KILN_NORM_SMOOTH,
    KILN_NORM_INPUT_COUNT
};

enum { KILN_NORM_Y, KILN_NORM_Q, KILN_NORM_Q_SCALE };

typedef struct {
    kiln_dtype dtype;
    kiln_dtype quantised_dtype; /* None, KILN_UINT8 or KILN_FLOAT8_E4M3. */
    float epsilon;
    bool rms;
    bool has_bias, has_residual, has_smooth;
} kiln_norm_spec;

#endif
