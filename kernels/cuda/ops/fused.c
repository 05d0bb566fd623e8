#include "kernels/cuda/ops/fused.h"

#include "kernels/cuda/ops/conv.h"
#include "kernels/cuda/ops/view.h"
#include "kernels/reference/linear.h"
#include "kernels/reference/norm.h"

static kiln_status resolve_quant_conv(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                      kiln_tensor *y, kiln_error *err)
{
    static const kiln_dtype dtypes[KILN_QUANT_CONV_INPUT_COUNT] = {
        KILN_UINT8,   KILN_FLOAT32, KILN_UINT8, KILN_INT8,
        KILN_FLOAT32, KILN_FLOAT32, KILN_UINT8, KILN_INT32};
    kiln_conv_geometry g;
    *y = (kiln_tensor){.dtype = KILN_UINT8};
    KILN_TRY(kiln_conv_geometry_find(&spec->conv, &inputs[KILN_QUANT_CONV_X],
                                     &inputs[KILN_QUANT_CONV_WEIGHT], &g, y, err));
    for (size_t slot = 0; slot < KILN_QUANT_CONV_INPUT_COUNT; slot++) {
        KILN_TRY(kiln_expect_dtype(spec, inputs, slot, dtypes[slot], err));
        if (slot == KILN_QUANT_CONV_X || slot == KILN_QUANT_CONV_WEIGHT || !inputs[slot].dtype)
            continue;
        bool by_channel = slot == KILN_QUANT_CONV_WEIGHT_SCALE || slot == KILN_QUANT_CONV_BIAS;
        if ((int64_t)kiln_tensor_count(&inputs[slot]) != (by_channel ? g.out_channels : 1))
            return kiln_fail_shape(spec, inputs, slot,
                                   by_channel ? "the output channels" : "a scalar", err);
    }
    return KILN_OK;
}

kiln_status kiln_cuda_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                              kiln_tensor *outputs, kiln_error *err)
{
    switch (spec->family) {
    case KILN_FAMILY_ATTENTION:
        return kiln_attention_resolve(spec, inputs, outputs, err);
    case KILN_FAMILY_NORM:
        return kiln_norm_resolve(spec, inputs, outputs, err);
    case KILN_FAMILY_INT_CONV:
        return kiln_int_conv_resolve(spec, inputs, outputs, err);
    case KILN_FAMILY_QUANT_CONV:
        return resolve_quant_conv(spec, inputs, outputs, err);
    default:
        return kiln_linear_resolve(spec, inputs, outputs, err);
    }
}

static void run_attention(kiln_work *work, const kiln_op_spec *spec, const kiln_tensor *inputs,
                          const kiln_tensor *y)
{
    kiln_attention_params params = {.spec = spec->attention,
                                    .shape = kiln_attention_shape_of(spec, inputs),
                                    .q = inputs[KILN_ATTENTION_Q].data,
                                    .k = inputs[KILN_ATTENTION_K].data,
                                    .v = inputs[KILN_ATTENTION_V].data,
                                    .keep = inputs[KILN_ATTENTION_KEEP].data,
                                    .mask = inputs[KILN_ATTENTION_MASK].data,
                                    .y = y->data};
    if (!kiln_device_attention(work, &params) && y->dtype != KILN_FLOAT32)
        work->slow_path = "attention runs without tensor cores unless head sizes and offsets are "
                          "multiples of 8, and the sizes are at most 128";
}

static void run_norm(kiln_work *work, const kiln_op_spec *spec, const kiln_tensor *inputs,
                     const kiln_tensor *outputs)
{
    kiln_norm_shape shape = kiln_norm_shape_of(spec, inputs);
    kiln_tensor x = inputs[KILN_NORM_X];
    if (shape.broadcasts) {
        x = kiln_cuda_scratch_like(work, &outputs[KILN_NORM_Y], KILN_FLOAT32);
        kiln_cuda_map(work, KILN_MAP_ADD, &x, &inputs[KILN_NORM_X], &inputs[KILN_NORM_RESIDUAL]);
    }
    kiln_norm_params params = {.spec = spec->norm,
                               .x_dtype = x.dtype,
                               .rows = (int64_t)shape.rows,
                               .width = (int64_t)shape.columns,
                               .x = x.data,
                               .residual =
                                   shape.broadcasts ? NULL : inputs[KILN_NORM_RESIDUAL].data,
                               .gain = inputs[KILN_NORM_GAIN].data,
                               .bias = inputs[KILN_NORM_BIAS].data,
                               .smooth = inputs[KILN_NORM_SMOOTH].data,
                               .y = outputs[KILN_NORM_Y].data};
    if (spec->norm.quantised_dtype) {
        params.q = outputs[KILN_NORM_Q].data;
        params.q_scale = outputs[KILN_NORM_Q_SCALE].data;
    }
    kiln_device_norm(work, &params);
}

static void run_conv(kiln_work *work, const kiln_op_spec *spec, const kiln_tensor *inputs,
                     kiln_tensor *y)
{
    bool is_quant = spec->family == KILN_FAMILY_QUANT_CONV;
    const kiln_tensor *weight = &inputs[is_quant ? KILN_QUANT_CONV_WEIGHT : KILN_INT_CONV_WEIGHT];
    kiln_conv_geometry g;
    if (kiln_conv_geometry_find(&spec->conv, &inputs[0], weight, &g, y, &work->error) != KILN_OK)
        return;
    if (is_quant)
        kiln_cuda_quant_conv(work, &g, inputs, y->data);
    else
        kiln_cuda_int_conv(work, &g, inputs, y->data);
}

void kiln_cuda_run(kiln_work *work, kiln_cuda_constants *constants, const kiln_op_spec *spec,
                   const kiln_tensor *inputs, kiln_tensor *outputs)
{
    if (spec->family == KILN_FAMILY_LINEAR || spec->family == KILN_FAMILY_QUANT_LINEAR)
        kiln_cuda_linear(work, constants, spec, inputs, outputs);
    else if (spec->family == KILN_FAMILY_ATTENTION)
        run_attention(work, spec, inputs, outputs);
    else if (spec->family == KILN_FAMILY_NORM)
        run_norm(work, spec, inputs, outputs);
    else
        run_conv(work, spec, inputs, outputs);
}
