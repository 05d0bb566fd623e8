/* Integer convolution and its gradients: the sizes, the arithmetic that every kernel shares, and
 * the scalar references. kernels/ops/conv.h has the formulas. A kernel gives these very bits. */
#ifndef KILN_KERNELS_REFERENCE_CONV_H
#define KILN_KERNELS_REFERENCE_CONV_H

#include <math.h>

#include "kernels/reference/shapes.h"

/* The sizes of one call, always with three spatial axes: a lower rank gets leading axes of size 1.
 *
 * x is [batch, in_channels, in...] and y is [batch, out_channels, out...]. Tap k joins
 *     y[o] to x[o · stride + k · dilation − pad], with weights [out, in / groups, kernel...], or
 *     x[i] to y[i · stride + k · dilation − pad], with weights [in, out / groups, kernel...],
 * the second if `transposed`. */
typedef struct {
    kiln_precision mode;
    bool transposed;
    int64_t batch, groups, in_channels, out_channels;
    int64_t in[KILN_CONV_MAX_RANK], out[KILN_CONV_MAX_RANK], kernel[KILN_CONV_MAX_RANK];
    int64_t stride[KILN_CONV_MAX_RANK], dilation[KILN_CONV_MAX_RANK], pad[KILN_CONV_MAX_RANK];
} kiln_conv_geometry;

/* Resolves a valid spec against the shapes of x and the weight, whose data is not read, and sets
 * the rank and dims of y. Fails with KILN_ERR_INPUT if they do not fit together. */
kiln_status kiln_conv_geometry_find(const kiln_conv_spec *spec, const kiln_tensor *x,
                                    const kiln_tensor *weight, kiln_conv_geometry *geometry,
                                    kiln_tensor *y, kiln_error *err);

/* The shape rules of QuantConv and IntConv. */
kiln_status kiln_quant_conv_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                    kiln_tensor *outputs, kiln_error *err);
kiln_status kiln_int_conv_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                  kiln_tensor *outputs, kiln_error *err);

/* The convolution that carries y's gradient back to x, with the same weights. */
kiln_conv_geometry kiln_conv_geometry_reverse(const kiln_conv_geometry *geometry);

static inline int64_t kiln_conv_volume(const int64_t sizes[KILN_CONV_MAX_RANK])
{
    return sizes[0] * sizes[1] * sizes[2];
}

static inline int64_t kiln_conv_x_count(const kiln_conv_geometry *g)
{
    return g->batch * g->in_channels * kiln_conv_volume(g->in);
}

static inline int64_t kiln_conv_y_count(const kiln_conv_geometry *g)
{
    return g->batch * g->out_channels * kiln_conv_volume(g->out);
}

static inline int64_t kiln_conv_weight_count(const kiln_conv_geometry *g)
{
    return g->in_channels / g->groups * g->out_channels * kiln_conv_volume(g->kernel);
}

/* The formula's m. NaN if a value is not finite. */
float kiln_conv_absmax(size_t count, const float *values);

/* The formula's q, for |value| ≤ absmax. Zero if `absmax` is NaN. */
static inline int32_t kiln_conv_quantise(kiln_precision mode, float value, float absmax)
{
    return isnan(absmax) ? 0 : (int32_t)lrint((double)value * kiln_conv_quant_max(mode) / absmax);
}

/* The formula's three sums. int8 and int16 have only `low`. */
typedef struct {
    int64_t high, middle, low;
} kiln_conv_sums;

static inline double kiln_conv_step(kiln_precision mode, float a_max, float b_max)
{
    return (double)a_max * b_max / kiln_conv_quant_max(mode) / kiln_conv_quant_max(mode);
}

static inline float kiln_conv_result(kiln_conv_sums sums, double step, float bias)
{
    double upper = (double)sums.high * KILN_CONV_HALF + (double)sums.middle;
    return (float)((upper * KILN_CONV_HALF + (double)sums.low) * step + bias);
}

void kiln_quant_conv_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                               kiln_tensor *outputs);

/* IntConv. `weight` has the type kiln_conv_quant_dtype. `bias` may be NULL. */
void kiln_int_conv_reference(const kiln_conv_geometry *g, const float *x, const void *weight,
                             const float *weight_max, const float *bias, float *y);

/* The gradients of the convolution `g`, transposed or not. Both operands are quantised as x is
 * above, each by its own absmax, and the result is kiln_conv_result with a bias of zero. */
void kiln_int_conv_input_gradient_reference(const kiln_conv_geometry *g, const float *y_gradient,
                                            const float *weight, float *x_gradient);
void kiln_int_conv_weight_gradient_reference(const kiln_conv_geometry *g, const float *x,
                                             const float *y_gradient, float *weight_gradient);

#endif
