#include "kernels/reference/norm.h"

#include <math.h>

#include "kernels/reference/linear.h"

kiln_status kiln_norm_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                              kiln_tensor *outputs, kiln_error *err)
{
    const kiln_norm_spec *s = &spec->norm;
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_NORM_X, s->dtype, err));
    KILN_TRY(kiln_expect_dtype(spec, inputs, KILN_NORM_RESIDUAL, s->dtype, err));
    kiln_tensor y = inputs[KILN_NORM_X];
    y.data = NULL;
    if (s->has_residual && !kiln_broadcast_shape(&y, &inputs[KILN_NORM_RESIDUAL]))
        return kiln_fail_shape(spec, inputs, KILN_NORM_RESIDUAL,
                               kiln_dims_text(y.dims, y.rank).text, err);
    if (y.rank < 1 || y.dims[y.rank - 1] < 1)
        return kiln_fail_shape(spec, inputs, KILN_NORM_X, "a norm over the last axis", err);

    int64_t columns = y.dims[y.rank - 1];
    KILN_TRY(kiln_expect_vector(spec, inputs, KILN_NORM_GAIN, columns, err));
    KILN_TRY(kiln_expect_vector(spec, inputs, KILN_NORM_BIAS, columns, err));
    KILN_TRY(kiln_expect_vector(spec, inputs, KILN_NORM_SMOOTH, columns, err));
    outputs[KILN_NORM_Y] = y;
    if (s->quantised_dtype) {
        outputs[KILN_NORM_Q] = outputs[KILN_NORM_Q_SCALE] = y;
        outputs[KILN_NORM_Q].dtype = s->quantised_dtype;
        outputs[KILN_NORM_Q_SCALE].dtype = KILN_FLOAT32;
        outputs[KILN_NORM_Q_SCALE].dims[y.rank - 1] = 1;
    }
    return KILN_OK;
}

kiln_norm_shape kiln_norm_shape_of(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    kiln_tensor y = inputs[KILN_NORM_X];
    bool broadcasts = false;
    if (spec->norm.has_residual) {
        kiln_broadcast_shape(&y, &inputs[KILN_NORM_RESIDUAL]);
        broadcasts = kiln_tensor_count(&y) != kiln_tensor_count(&inputs[KILN_NORM_X]) ||
                     kiln_tensor_count(&y) != kiln_tensor_count(&inputs[KILN_NORM_RESIDUAL]);
    }
    return (kiln_norm_shape){kiln_tensor_rows(&y), (size_t)y.dims[y.rank - 1], broadcasts};
}

static float broadcast_at(const kiln_tensor *tensor, const kiln_tensor *y, size_t index)
{
    return (float)kiln_tensor_get(tensor, kiln_broadcast_index(tensor, y, index));
}

static void normalise(const kiln_norm_spec *s, const kiln_tensor *inputs, float *v, size_t columns)
{
    const float *gain = inputs[KILN_NORM_GAIN].data, *bias = inputs[KILN_NORM_BIAS].data;
    double mean = 0, variance = 0;
    for (size_t i = 0; i < columns && !s->rms; i++)
        mean += v[i] / (double)columns;
    for (size_t i = 0; i < columns; i++)
        variance += (v[i] - mean) * (v[i] - mean) / (double)columns;
    for (size_t i = 0; i < columns; i++)
        v[i] = (float)((v[i] - mean) / sqrt(variance + s->epsilon) * gain[i] +
                       (s->has_bias ? bias[i] : 0));
}

void kiln_norm_reference(const kiln_op_spec *spec, const kiln_tensor *inputs, kiln_tensor *outputs)
{
    const kiln_norm_spec *s = &spec->norm;
    kiln_norm_shape shape = kiln_norm_shape_of(spec, inputs);
    kiln_tensor *y = &outputs[KILN_NORM_Y];
    const float *smooth = inputs[KILN_NORM_SMOOTH].data;
    float *v = kiln_alloc(shape.columns, sizeof *v);
    for (size_t row = 0; row < shape.rows; row++) {
        size_t start = row * shape.columns;
        for (size_t i = 0; i < shape.columns; i++) {
            v[i] = broadcast_at(&inputs[KILN_NORM_X], y, start + i);
            if (s->has_residual)
                v[i] += broadcast_at(&inputs[KILN_NORM_RESIDUAL], y, start + i);
        }
        normalise(s, inputs, v, shape.columns);
        for (size_t i = 0; i < shape.columns; i++) {
            kiln_tensor_set(y, start + i, v[i]);
            v[i] *= s->has_smooth ? smooth[i] : 1;
        }
        if (s->quantised_dtype) {
            uint8_t *q = outputs[KILN_NORM_Q].data;
            float *scales = outputs[KILN_NORM_Q_SCALE].data;
            scales[row] = kiln_quantise_row(v, shape.columns, s->quantised_dtype, q + start);
        }
    }
    free(v);
}
