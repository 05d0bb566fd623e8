/* The cases of convolution. The integer modes must give the reference's bits. Floating point and
 * QuantConv answer to int_with_ll, which is as accurate as fp32. */
#include "kernels/cuda/ops/conv.h"

#include "kernels/cuda/check/trial.h"

/* x, the weight and y come back as fp32 shapes, with no data. */
static kiln_conv_geometry draw_geometry(kiln_trial *trial, kiln_precision mode, bool may_transpose,
                                        kiln_tensor *x, kiln_tensor *weight, kiln_tensor *y)
{
    kiln_conv_spec s = {.mode = mode, .rank = KILN_PICK(trial, 1, 2, 2, 3)};
    bool is_pointwise = KILN_PICK(trial, 0, 0, 0, 1);
    s.groups = is_pointwise ? 1 : KILN_PICK(trial, 1, 2);
    s.transposed = may_transpose && kiln_trial_flip(trial);
    int64_t ins = KILN_PICK(trial, 1, 3), outs = KILN_PICK(trial, 1, 2, 5);
    *x = KILN_DENSE(KILN_FLOAT32, NULL, KILN_PICK(trial, 1, 2), s.groups * ins);
    *weight = KILN_DENSE(KILN_FLOAT32, NULL, s.groups * (s.transposed ? ins : outs),
                         s.transposed ? outs : ins);
    for (int axis = 0; axis < s.rank; axis++) {
        x->dims[x->rank++] = s.rank == 3 ? 3 : KILN_PICK(trial, 5, 6);
        weight->dims[weight->rank++] = is_pointwise ? 1 : s.rank == 3 ? 2 : KILN_PICK(trial, 2, 3);
        s.strides[axis] = is_pointwise ? 1 : KILN_PICK(trial, 1, 2);
        s.dilations[axis] = KILN_PICK(trial, 1, 2);
        s.pads_before[axis] = !is_pointwise && kiln_trial_flip(trial);
        s.pads_after[axis] = !is_pointwise && kiln_trial_flip(trial);
    }
    kiln_conv_geometry g = {0};
    *y = (kiln_tensor){.dtype = KILN_FLOAT32};
    kiln_conv_geometry_find(&s, x, weight, &g, y, &trial->work->error);
    return g;
}

static kiln_tensor typed(kiln_tensor shape, kiln_dtype dtype)
{
    shape.dtype = dtype;
    return shape;
}

static void check_int_conv(kiln_trial *trial, const kiln_conv_geometry *g, const kiln_tensor *x,
                           const kiln_tensor *weight, const kiln_tensor *y)
{
    double most = kiln_conv_quant_max(g->mode);
    kiln_tensor channels = KILN_DENSE(KILN_FLOAT32, NULL, g->out_channels);
    kiln_tensor host[] = {
        *x, kiln_trial_values(trial, typed(*weight, kiln_conv_quant_dtype(g->mode)), -most, most),
        kiln_trial_values(trial, channels, 0.1, 2), kiln_trial_values(trial, channels, -1, 1)};
    kiln_tensor inputs[KILN_INT_CONV_INPUT_COUNT];
    for (size_t slot = 0; slot < KILN_COUNT(inputs); slot++)
        inputs[slot] = kiln_trial_upload(trial, &host[slot]);
    kiln_tensor got = kiln_cuda_scratch_like(trial->work, y, KILN_FLOAT32);
    kiln_tensor wanted = kiln_trial_zeros(trial, *y);
    kiln_cuda_int_conv(trial->work, g, inputs, got.data);
    kiln_int_conv_reference(g, x->data, host[1].data, host[2].data, host[3].data, wanted.data);
    kiln_trial_expect(trial, &got, &wanted, 0);
}

/* fp32 values that `dtype` holds exactly, and their copy on the device as that type. */
static void *draw_operand(kiln_trial *trial, kiln_tensor *host, kiln_dtype dtype)
{
    kiln_tensor narrow = kiln_trial_values(trial, typed(*host, dtype), -1, 1);
    *host = kiln_trial_zeros(trial, *host);
    for (size_t i = 0, count = kiln_tensor_count(host); i < count; i++)
        kiln_tensor_set(host, i, kiln_tensor_get(&narrow, i));
    return kiln_trial_upload(trial, &narrow).data;
}

void kiln_check_conv(kiln_trial *trial)
{
    static const kiln_precision modes[] = {KILN_PRECISION_FP32, KILN_PRECISION_INT8,
                                           KILN_PRECISION_INT16, KILN_PRECISION_INT31,
                                           KILN_PRECISION_INT_WITH_LL};
    kiln_work *work = trial->work;
    kiln_tensor x, weight, y;
    kiln_conv_geometry g = draw_geometry(trial, modes[trial->number % 5], true, &x, &weight, &y),
                       exact = g;
    if (!kiln_work_ok(work))
        return;
    bool is_float = g.mode == KILN_PRECISION_FP32;
    kiln_dtype dtype = is_float ? kiln_trial_dtype(trial) : KILN_FLOAT32;
    double tolerance = is_float ? kiln_trial_tolerance(dtype) : 0;
    trial->least_scale = 1; /* A gradient of two elements may have cancelled. */
    exact.mode = is_float ? KILN_PRECISION_INT_WITH_LL : g.mode;
    void *device_x = draw_operand(trial, &x, dtype), *device_y = draw_operand(trial, &y, dtype);
    void *device_weight = draw_operand(trial, &weight, dtype);

    /* It is the forward convolution of the reverse geometry, and so checks that too. */
    kiln_tensor got = kiln_cuda_scratch_like(work, &x, dtype), wanted = kiln_trial_zeros(trial, x);
    kiln_cuda_conv_input_gradient(work, &g, dtype, device_y, device_weight, got.data);
    kiln_int_conv_input_gradient_reference(&exact, y.data, weight.data, wanted.data);
    kiln_trial_expect(trial, &got, &wanted, tolerance);

    got = kiln_cuda_scratch_like(work, &weight, dtype);
    wanted = kiln_trial_zeros(trial, weight);
    kiln_cuda_conv_weight_gradient(work, &g, dtype, device_x, device_y, got.data);
    kiln_int_conv_weight_gradient_reference(&exact, x.data, y.data, wanted.data);
    kiln_trial_expect(trial, &got, &wanted, tolerance);
    if (!is_float)
        check_int_conv(trial, &g, &x, &weight, &y);
}

/* The whole sums of (x − zero) · weight + bias. A weight_max of R makes the scale 1. */
static kiln_tensor quant_conv_sums(kiln_trial *trial, kiln_conv_geometry g, const kiln_tensor *in,
                                   const kiln_tensor *y)
{
    g.mode = KILN_PRECISION_INT_WITH_LL;
    const kiln_tensor *quants = &in[KILN_QUANT_CONV_WEIGHT];
    kiln_tensor x = kiln_trial_zeros(trial, typed(in[KILN_QUANT_CONV_X], KILN_FLOAT32));
    kiln_tensor weight = kiln_trial_zeros(trial, typed(*quants, KILN_INT32));
    for (size_t i = 0; i < kiln_tensor_count(&x); i++)
        kiln_tensor_set(&x, i,
                        kiln_tensor_get(&in[KILN_QUANT_CONV_X], i) -
                            kiln_tensor_get(&in[KILN_QUANT_CONV_X_ZERO], 0));
    for (size_t i = 0; i < kiln_tensor_count(&weight); i++)
        kiln_tensor_set(&weight, i, kiln_tensor_get(quants, i));
    double most = kiln_conv_quant_max(g.mode);
    kiln_tensor weight_max = kiln_trial_values(trial, in[KILN_QUANT_CONV_WEIGHT_SCALE], most, most);
    kiln_tensor sums = kiln_trial_zeros(trial, *y);
    kiln_int_conv_reference(&g, x.data, weight.data, weight_max.data, NULL, sums.data);
    return sums;
}

void kiln_check_quant_conv(kiln_trial *trial)
{
    kiln_tensor x, weight, y;
    kiln_conv_geometry g = draw_geometry(trial, KILN_PRECISION_INT8, false, &x, &weight, &y);
    if (!kiln_work_ok(trial->work))
        return;
    kiln_tensor scalar = KILN_DENSE(KILN_FLOAT32, NULL, 1);
    kiln_tensor channels = KILN_DENSE(KILN_FLOAT32, NULL, g.out_channels);
    kiln_tensor host[] = {kiln_trial_values(trial, typed(x, KILN_UINT8), 0, 255),
                          kiln_trial_values(trial, scalar, 0.01, 0.02),
                          kiln_trial_values(trial, typed(scalar, KILN_UINT8), 0, 255),
                          kiln_trial_values(trial, typed(weight, KILN_INT8), -127, 127),
                          kiln_trial_values(trial, channels, 0.01, 0.02),
                          kiln_trial_values(trial, scalar, 0.05, 0.1),
                          kiln_trial_values(trial, typed(scalar, KILN_UINT8), 100, 150),
                          kiln_trial_values(trial, typed(channels, KILN_INT32), -9000, 9000)};
    kiln_tensor inputs[KILN_QUANT_CONV_INPUT_COUNT];
    for (size_t slot = 0; slot < KILN_COUNT(inputs); slot++)
        inputs[slot] = kiln_trial_upload(trial, &host[slot]);
    kiln_tensor got = kiln_cuda_scratch_like(trial->work, &y, KILN_UINT8);
    kiln_cuda_quant_conv(trial->work, &g, inputs, got.data);

    kiln_tensor wanted = quant_conv_sums(trial, g, host, &y);
    for (size_t i = 0; i < kiln_tensor_count(&wanted); i++) {
        size_t channel = i / kiln_conv_volume(g.out) % g.out_channels;
        double sum = round(kiln_tensor_get(&wanted, i)) +
                     kiln_tensor_get(&host[KILN_QUANT_CONV_BIAS], channel);
        float scale = *(float *)host[KILN_QUANT_CONV_X_SCALE].data *
                      ((float *)host[KILN_QUANT_CONV_WEIGHT_SCALE].data)[channel] /
                      *(float *)host[KILN_QUANT_CONV_Y_SCALE].data;
        double quant =
            rintf((float)sum * scale) + kiln_tensor_get(&host[KILN_QUANT_CONV_Y_ZERO], 0);
        kiln_tensor_set(&wanted, i, fmin(fmax(quant, 0), 255));
    }
    kiln_trial_expect(trial, &got, &wanted, 0);
}
