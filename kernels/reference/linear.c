#include "kernels/reference/linear.h"

#include <math.h>

#include "common/numbers.h"
#include "kernels/quantise/hadamard.h"

static kiln_status check_scales(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                kiln_error *err)
{
    const kiln_linear_spec *s = &spec->linear;
    const int64_t *weight_dims = inputs[KILN_LINEAR_WEIGHT].dims;
    const kiln_tensor *scale = &inputs[KILN_LINEAR_WEIGHT_SCALE];
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_LINEAR_WEIGHT_SCALE, KILN_FLOAT32, err));
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_LINEAR_X_SCALE, KILN_FLOAT32, err));

    kiln_tensor blocks = {.rank = 2,
                          .dims = {KILN_CEIL_DIV(weight_dims[0], KILN_SCALE_BLOCK),
                                   KILN_CEIL_DIV(weight_dims[1], KILN_SCALE_BLOCK)}};
    if (s->weight_granularity == KILN_GRANULARITY_CHANNEL)
        KILN_TRY(kiln_expect_vector(spec, inputs, KILN_LINEAR_WEIGHT_SCALE, weight_dims[1], err));
    if (s->weight_granularity == KILN_GRANULARITY_TENSOR &&
        (scale->rank > 1 || kiln_tensor_count(scale) != 1))
        return kiln_fail_shape(spec, inputs, KILN_LINEAR_WEIGHT_SCALE, "a scalar", err);
    if (s->weight_granularity == KILN_GRANULARITY_BLOCK && !kiln_tensor_same_shape(scale, &blocks))
        return kiln_fail_shape(spec, inputs, KILN_LINEAR_WEIGHT_SCALE,
                               kiln_dims_text(blocks.dims, 2).text, err);

    scale = &inputs[KILN_LINEAR_X_SCALE];
    kiln_tensor rows = inputs[KILN_LINEAR_X];
    rows.dims[rows.rank - 1] = 1;
    if (s->scaling == KILN_SCALING_STATIC && (scale->rank > 1 || kiln_tensor_count(scale) != 1))
        return kiln_fail_shape(spec, inputs, KILN_LINEAR_X_SCALE, "a scalar", err);
    if (s->scaling == KILN_SCALING_GIVEN && !kiln_tensor_same_shape(scale, &rows))
        return kiln_fail_shape(spec, inputs, KILN_LINEAR_X_SCALE,
                               kiln_dims_text(rows.dims, rows.rank).text, err);
    return KILN_OK;
}

static kiln_status check_blocks(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                kiln_error *err)
{
    const int64_t *weight_dims = inputs[KILN_LINEAR_WEIGHT].dims;
    kiln_tensor gemm = kiln_linear_gemm_shape(inputs);
    if (spec->linear.gated && !kiln_tensor_same_shape(&inputs[KILN_LINEAR_RESIDUAL], &gemm))
        return kiln_fail_shape(spec, inputs, KILN_LINEAR_RESIDUAL,
                               kiln_dims_text(gemm.dims, gemm.rank).text, err);
    if (spec->linear.weight_dtype == KILN_INT8)
        return kiln_expect_vector(spec, inputs, KILN_LINEAR_WEIGHT_SCALE, weight_dims[1], err);
    kiln_tensor blocks = {.rank = 2,
                          .dims = {KILN_CEIL_DIV(weight_dims[0], KILN_BLOCK_SIZE), weight_dims[1]}};
    if (!kiln_tensor_same_shape(&inputs[KILN_LINEAR_WEIGHT_SCALE], &blocks))
        return kiln_fail_shape(spec, inputs, KILN_LINEAR_WEIGHT_SCALE,
                               kiln_dims_text(blocks.dims, 2).text, err);
    return kiln_expect_dtype(spec, inputs, KILN_LINEAR_WEIGHT_SCALE, KILN_FLOAT16, err);
}

static kiln_dtype x_dtype(const kiln_linear_spec *s)
{
    if (s->scaling != KILN_SCALING_GIVEN)
        return s->dtype;
    return s->weight_dtype == KILN_INT8 ? KILN_UINT8 : KILN_FLOAT8_E4M3;
}

kiln_status kiln_linear_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                kiln_tensor *outputs, kiln_error *err)
{
    const kiln_linear_spec *s = &spec->linear;
    const kiln_tensor *x = &inputs[KILN_LINEAR_X], *weight = &inputs[KILN_LINEAR_WEIGHT];
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_LINEAR_X, x_dtype(s), err));
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_LINEAR_WEIGHT, s->weight_dtype, err));
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_LINEAR_RESIDUAL, s->dtype, err));
    if (weight->rank != 2)
        return kiln_fail_shape(spec, inputs, KILN_LINEAR_WEIGHT, "a matrix", err);
    if (x->rank < 1 || x->dims[x->rank - 1] != weight->dims[0]) {
        kiln_fail_shape(spec, inputs, KILN_LINEAR_X, "the weight's", err);
        return kiln_fail(err, err->status, "%s %s", err->message,
                         kiln_dims_text(weight->dims, 2).text);
    }
    if (s->rotation && !kiln_rotation_fits(s->rotation, (size_t)weight->dims[0]))
        return kiln_fail_shape(spec, inputs, KILN_LINEAR_X, "a depth that its rotation allows",
                               err);
    KILN_TRY(kiln_expect_vector(spec, inputs, KILN_LINEAR_SMOOTH, weight->dims[0], err));
    KILN_TRY(kiln_expect_vector(spec, inputs, KILN_LINEAR_BIAS, weight->dims[1], err));
    if (spec->family == KILN_FAMILY_QUANT_LINEAR)
        KILN_TRY(check_scales(spec, inputs, err));
    if (spec->family == KILN_FAMILY_BLOCK_LINEAR)
        KILN_TRY(check_blocks(spec, inputs, err));

    kiln_tensor *y = &outputs[0];
    *y = kiln_linear_gemm_shape(inputs);
    y->dtype = s->dtype;
    if (s->has_residual && !kiln_broadcast_shape(y, &inputs[KILN_LINEAR_RESIDUAL]))
        return kiln_fail_shape(spec, inputs, KILN_LINEAR_RESIDUAL,
                               kiln_dims_text(y->dims, y->rank).text, err);
    return KILN_OK;
}

kiln_tensor kiln_linear_gemm_shape(const kiln_tensor *inputs)
{
    kiln_tensor sums = inputs[KILN_LINEAR_X];
    sums.dtype = KILN_FLOAT32;
    sums.dims[sums.rank - 1] = inputs[KILN_LINEAR_WEIGHT].dims[1];
    sums.data = NULL;
    return sums;
}

kiln_linear_shape kiln_linear_shape_of(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    kiln_linear_shape shape = {.rows = kiln_tensor_rows(&inputs[KILN_LINEAR_X]),
                               .depth = (size_t)inputs[KILN_LINEAR_WEIGHT].dims[0],
                               .columns = (size_t)inputs[KILN_LINEAR_WEIGHT].dims[1]};
    if (spec->linear.has_residual) {
        kiln_tensor y = kiln_linear_gemm_shape(inputs);
        kiln_broadcast_shape(&y, &inputs[KILN_LINEAR_RESIDUAL]);
        size_t count = kiln_tensor_count(&y);
        shape.broadcasts = count != shape.rows * shape.columns ||
                           count != kiln_tensor_count(&inputs[KILN_LINEAR_RESIDUAL]);
    }
    return shape;
}

/* Unlike fmaxf, it keeps a NaN. */
static float larger(float a, float b)
{
    return a > b || isnan(a) ? a : b;
}

static float absmax(const float *v, size_t count)
{
    float found = KILN_LEAST_RANGE;
    for (size_t i = 0; i < count; i++)
        found = larger(found, fabsf(v[i]));
    return found;
}

/* NaN gives `low`, as it does in QuantizeLinear. */
static float clamp(float value, float low, float high)
{
    return fminf(fmaxf(value, low), high);
}

float kiln_quantise_row(const float *v, size_t count, kiln_dtype dtype, uint8_t *q)
{
    float bound = dtype == KILN_UINT8 ? 127 : KILN_E4M3_MAX;
    float range = absmax(v, count), gain = bound / range;
    for (size_t i = 0; i < count; i++)
        q[i] = dtype == KILN_UINT8 ? (uint8_t)clamp(rintf(v[i] * gain) + 128, 0, 255)
                                   : kiln_e4m3_from_float(v[i] * gain);
    return range / bound;
}

/* Each of these gives what `v` stands for once it is quantised. */

static void round_symmetric(const float *v, size_t count, bool fp8, double *rounded)
{
    uint8_t *q = kiln_alloc(count, 1);
    double scale = kiln_quantise_row(v, count, fp8 ? KILN_FLOAT8_E4M3 : KILN_UINT8, q);
    for (size_t i = 0; i < count; i++)
        rounded[i] = scale * (fp8 ? kiln_e4m3_to_float(q[i]) : (float)(q[i] - 128));
    free(q);
}

static void round_affine(const float *v, size_t count, double *rounded)
{
    float low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        low = -larger(-low, -v[i]);
        high = larger(high, v[i]);
    }
    float range = larger(high - low, KILN_LEAST_RANGE), gain = 255 / range, step = range / 255;
    for (size_t i = 0; i < count; i++)
        rounded[i] = low + (double)step * clamp(rintf((v[i] - low) * gain), 0, 255);
}

static double round_static(const kiln_linear_spec *s, float v, float scale)
{
    float scaled = v / scale, zero = (float)s->zero;
    if (s->weight_dtype == KILN_FLOAT8_E4M3)
        return (double)scale * kiln_e4m3_to_float(kiln_e4m3_from_float(scaled));
    float whole = s->ties_away ? roundf(scaled) : rintf(scaled);
    return (double)scale * (clamp(whole + zero, (float)s->min, (float)s->max) - zero);
}

static void round_row(const kiln_linear_spec *s, const float *v, size_t depth, float scale,
                      double *rounded)
{
    bool fp8 = s->weight_dtype == KILN_FLOAT8_E4M3;
    switch (s->scaling) {
    case KILN_SCALING_ROW:
    case KILN_SCALING_TENSOR:
        round_symmetric(v, depth, fp8, rounded);
        break;
    case KILN_SCALING_BLOCK:
        for (size_t k = 0; k < depth; k += KILN_SCALE_BLOCK)
            round_symmetric(v + k, KILN_MIN(depth - k, KILN_SCALE_BLOCK), fp8, rounded + k);
        break;
    case KILN_SCALING_ROW_AFFINE:
        round_affine(v, depth, rounded);
        break;
    case KILN_SCALING_STATIC:
        for (size_t k = 0; k < depth; k++)
            rounded[k] = round_static(s, v[k], scale);
        break;
    case KILN_SCALING_GIVEN:
        for (size_t k = 0; k < depth; k++)
            rounded[k] = (double)scale * (fp8 ? v[k] : v[k] - 128);
        break;
    case KILN_SCALING_NONE:
        for (size_t k = 0; k < depth; k++)
            rounded[k] = v[k];
        break;
    }
}

/* Free it. */
static float *find_v(const kiln_linear_spec *s, const kiln_tensor *inputs, kiln_linear_shape shape)
{
    size_t count = shape.rows * shape.depth;
    const float *smooth = inputs[KILN_LINEAR_SMOOTH].data;
    float *v = kiln_alloc(count, sizeof *v);
    for (size_t i = 0; i < count; i++)
        v[i] = (float)kiln_activate(s->x_activation, kiln_tensor_get(&inputs[KILN_LINEAR_X], i)) *
               (s->has_smooth ? smooth[i % shape.depth] : 1);
    for (size_t i = 0; s->rotation && i < count; i += (size_t)s->rotation)
        kiln_hadamard(v + i, (size_t)s->rotation, 1);
    return v;
}

/* The left operand, [rows, depth]. Free it. */
static double *round_x(const kiln_op_spec *spec, const kiln_tensor *inputs, kiln_linear_shape shape)
{
    const kiln_linear_spec *s = &spec->linear;
    const float *scales = inputs[KILN_LINEAR_X_SCALE].data;
    size_t count = shape.rows * shape.depth;
    float *v = find_v(s, inputs, shape);
    double *rounded = kiln_alloc(count, sizeof *rounded);
    size_t run = s->scaling == KILN_SCALING_TENSOR ? count : shape.depth;
    for (size_t i = 0; i < count; i += run) {
        float scale = s->scaling == KILN_SCALING_GIVEN    ? scales[i / run]
                      : s->scaling == KILN_SCALING_STATIC ? scales[0]
                                                          : 1;
        if (spec->family != KILN_FAMILY_BLOCK_LINEAR)
            round_row(s, v + i, run, scale, rounded + i);
        else
            for (size_t k = 0; k < run; k += KILN_BLOCK_SIZE)
                round_symmetric(v + i + k, KILN_MIN(run - k, KILN_BLOCK_SIZE), false,
                                rounded + i + k);
    }
    free(v);
    return rounded;
}

static double weight_at(const kiln_op_spec *spec, const kiln_tensor *inputs, size_t k, size_t n)
{
    size_t columns = (size_t)inputs[KILN_LINEAR_WEIGHT].dims[1];
    double weight = kiln_tensor_get(&inputs[KILN_LINEAR_WEIGHT], k * columns + n);
    if (spec->family == KILN_FAMILY_LINEAR)
        return weight;
    if (spec->linear.weight_dtype == KILN_INT4)
        return weight * kiln_tensor_get(&inputs[KILN_LINEAR_WEIGHT_SCALE],
                                        k / KILN_BLOCK_SIZE * columns + n);
    const float *scales = inputs[KILN_LINEAR_WEIGHT_SCALE].data;
    if (spec->linear.weight_granularity == KILN_GRANULARITY_BLOCK)
        return weight * scales[k / KILN_SCALE_BLOCK * KILN_CEIL_DIV(columns, KILN_SCALE_BLOCK) +
                               n / KILN_SCALE_BLOCK];
    return weight * scales[spec->linear.weight_granularity == KILN_GRANULARITY_CHANNEL ? n : 0];
}

void kiln_linear_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                           kiln_tensor *outputs)
{
    const kiln_linear_spec *s = &spec->linear;
    kiln_linear_shape shape = kiln_linear_shape_of(spec, inputs);
    double *x = round_x(spec, inputs, shape);
    double *column = kiln_alloc(shape.depth, sizeof *column);
    double *active = kiln_alloc(shape.rows * shape.columns, sizeof *active);
    for (size_t n = 0; n < shape.columns; n++) {
        for (size_t k = 0; k < shape.depth; k++)
            column[k] = weight_at(spec, inputs, k, n);
        for (size_t m = 0; m < shape.rows; m++) {
            double sum = s->has_bias ? kiln_tensor_get(&inputs[KILN_LINEAR_BIAS], n) : 0;
            for (size_t k = 0; k < shape.depth; k++)
                sum += x[m * shape.depth + k] * column[k];
            active[m * shape.columns + n] = kiln_activate(s->activation, sum);
        }
    }

    kiln_tensor sums = kiln_linear_gemm_shape(inputs), *y = &outputs[0];
    const kiln_tensor *residual = &inputs[KILN_LINEAR_RESIDUAL];
    for (size_t i = 0, count = kiln_tensor_count(y); i < count; i++) {
        double sum = active[kiln_broadcast_index(&sums, y, i)];
        if (s->gated)
            sum *= kiln_tensor_get(residual, i);
        else if (s->has_residual)
            sum += kiln_tensor_get(residual, kiln_broadcast_index(residual, y, i));
        kiln_tensor_set(y, i, sum);
    }
    free(active);
    free(column);
    free(x);
}
