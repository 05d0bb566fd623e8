#include "kernels/cuda/ops/fused.h"

#include "kernels/cuda/ops/conv.h"
#include "kernels/cuda/ops/rows.h"
#include "kernels/cuda/ops/view.h"
#include "kernels/reference/norm.h"

static void run_attention(kiln_work *work, kiln_cuda_constants *constants, const kiln_op_spec *spec,
                          const kiln_tensor *inputs, const kiln_tensor *y)
{
    (void)constants;
    kiln_attention_params params = {.spec = kiln_attention_spec_of(spec, inputs),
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

static void run_norm(kiln_work *work, kiln_cuda_constants *constants, const kiln_op_spec *spec,
                     const kiln_tensor *inputs, const kiln_tensor *outputs)
{
    (void)constants;
    kiln_norm_shape shape = kiln_norm_shape_of(spec, inputs);
    kiln_tensor x = inputs[KILN_NORM_X];
    if (shape.broadcasts) {
        kiln_rows_flush(work);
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
    kiln_rows_norm(work, &params);
}

static void run_int_conv(kiln_work *work, kiln_cuda_constants *constants, const kiln_op_spec *spec,
                         const kiln_tensor *inputs, const kiln_tensor *y)
{
    (void)constants;
    kiln_conv_geometry g;
    if (kiln_conv_geometry_find(&spec->conv, &inputs[KILN_INT_CONV_X],
                                &inputs[KILN_INT_CONV_WEIGHT], &g, &(kiln_tensor){0},
                                &work->error) == KILN_OK)
        kiln_cuda_int_conv(work, &g, inputs, y->data);
}

static void run_quant_conv(kiln_work *work, kiln_cuda_constants *constants,
                           const kiln_op_spec *spec, const kiln_tensor *inputs,
                           const kiln_tensor *y)
{
    (void)constants;
    kiln_conv_geometry g;
    if (kiln_conv_geometry_find(&spec->conv, &inputs[KILN_QUANT_CONV_X],
                                &inputs[KILN_QUANT_CONV_WEIGHT], &g, &(kiln_tensor){0},
                                &work->error) == KILN_OK)
        kiln_cuda_quant_conv(work, &g, inputs, y->data);
}

const kiln_cuda_op kiln_cuda_ops[KILN_FAMILY_COUNT] = {
    [KILN_FAMILY_LINEAR] = {.run = kiln_cuda_linear, .pack = kiln_cuda_linear_pack},
    [KILN_FAMILY_QUANT_LINEAR] = {.run = kiln_cuda_linear,
                                  .pack = kiln_cuda_linear_pack,
                                  .shares_kernels = true},
    [KILN_FAMILY_ATTENTION] = {.run = run_attention},
    [KILN_FAMILY_NORM] = {.run = run_norm, .shares_kernels = true},
    [KILN_FAMILY_INT_CONV] = {.run = run_int_conv},
    [KILN_FAMILY_QUANT_CONV] = {.run = run_quant_conv},
};
