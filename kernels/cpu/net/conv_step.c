/* QuantConv and PatchConv as steps. */
#include "kernels/cpu/net/conv.h"
#include "kernels/cpu/net/windows.h"

static bool is_patch(const kiln_op_spec *spec)
{
    return spec->family == KILN_FAMILY_PATCH_CONV;
}

static kiln_conv_spec window_of(const kiln_op_spec *spec)
{
    return is_patch(spec) ? kiln_patch_window(&spec->patch) : spec->conv;
}

static const kiln_tensor *weight_of(const kiln_op_spec *spec, const kiln_tensor *constants)
{
    return &constants[is_patch(spec) ? (int)KILN_PATCH_WEIGHT : (int)KILN_QUANT_CONV_WEIGHT];
}

/* The op's own shape rule checks the constants, on the smallest image that its window fits. */
kiln_status kiln_net_conv_signature(const kiln_op_spec *spec, const kiln_tensor *constants,
                                    kiln_net_signature *signature, kiln_error *err)
{
    kiln_conv_spec window = window_of(spec);
    const kiln_tensor *weight = weight_of(spec, constants);
    bool is_last = is_patch(spec);
    if (weight->rank != window.rank + 2 || !kiln_tensor_count(weight) ||
        kiln_tensor_count(weight) > INT32_MAX)
        return kiln_fail(err, KILN_ERR_INPUT, "a weight of shape %s does not fit its convolution",
                         kiln_dims_text(weight->dims, weight->rank).text);
    *signature = (kiln_net_signature){{window.rank, is_last},
                                      is_last ? KILN_FLOAT32 : KILN_UINT8,
                                      (size_t)(weight->dims[1] * window.groups),
                                      (size_t)weight->dims[0]};

    kiln_tensor inputs[KILN_OP_MAX_INPUTS], y;
    for (size_t slot = 0; slot < KILN_OP_MAX_INPUTS; slot++)
        inputs[slot] = constants[slot];
    inputs[0] = (kiln_tensor){signature->dtype, weight->rank, .dims = {1}};
    inputs[0].dims[is_last ? window.rank + 1 : 1] = (int64_t)signature->inputs;
    for (int axis = 0; axis < window.rank; axis++)
        inputs[0].dims[axis + 2 - is_last] =
            (weight->dims[axis + 2] - 1) * window.dilations[axis] + 1;
    if (is_last && spec->patch.has_residual)
        inputs[KILN_PATCH_RESIDUAL] = (kiln_tensor){.dtype = KILN_FLOAT32};
    return kiln_op_family_of(spec->family)->resolve(spec, inputs, &y, err);
}

/* Puts the steps that quantise x in front of `conv`. */
static void add_quantising(kiln_net *net, kiln_step *conv)
{
    const kiln_patch_conv_spec *s = &conv->conv->spec.patch;
    size_t channels = conv->conv->inputs;
    const float *smooth = conv->conv->constants[KILN_PATCH_SMOOTH].data;
    kiln_step first = {
        .inputs = {conv->inputs[KILN_CONV_STEP_X]},
        .smoothing = {kiln_net_floats(net, channels, smooth), channels, s->rotation}};
    int bytes = conv->inputs[KILN_CONV_STEP_X] = kiln_net_add_tensor(net, KILN_UINT8, channels);
    if (s->form == KILN_PATCH_INT8_BY_PIXEL) {
        net->tensors.items[bytes].stride_bytes += sizeof(kiln_found_grid);
        first.kind = &kiln_step_quantise_pixels;
        first.outputs[0] = bytes;
        kiln_step_set_window(&first, &conv->window, s->kernel);
        conv->window.rank = 0, conv->reads_around = 0;
        kiln_net_add_step(net, first);
        return;
    }
    first.kind = &kiln_step_smooth;
    first.outputs[0] = kiln_net_add_tensor(net, KILN_FLOAT32, channels);
    first.outputs[1] = conv->inputs[KILN_CONV_STEP_EXTREMES] =
        kiln_net_add_tensor(net, KILN_FLOAT32, 2);
    kiln_net_add_step(net, first);
    kiln_net_add_step(net, (kiln_step){&kiln_step_quantise_image,
                                       .inputs = {first.outputs[0], first.outputs[1]},
                                       .outputs = {bytes}, .reads_around = 2,
                                       .has_zero = kiln_patch_has_pads(s)});
    /* Even one tap keeps its window, so that a block lies within one image. */
    conv->window = kiln_patch_window(s);
    conv->reads_around = 1 << KILN_CONV_STEP_X | 1 << KILN_CONV_STEP_EXTREMES;
}

static int add_epilogue(kiln_net *net, const kiln_net_conv_data *conv, int sums, int residual)
{
    static const kiln_function functions[KILN_ACTIVATION_COUNT] = {
        [KILN_ACTIVATION_RELU] = KILN_FUNCTION_CLAMP,
        [KILN_ACTIVATION_RELU6] = KILN_FUNCTION_CLAMP,
        [KILN_ACTIVATION_SILU] = KILN_FUNCTION_SILU,
        [KILN_ACTIVATION_HARD_SWISH] = KILN_FUNCTION_HARD_SWISH,
    };
    const kiln_patch_conv_spec *s = &conv->spec.patch;
    kiln_elementwise map = {.combine = residual ? KILN_COMBINE_ADD : KILN_COMBINE_NONE,
                            .function = functions[s->activation],
                            .high = s->activation == KILN_ACTIVATION_RELU6 ? 6 : INFINITY};
    if (s->has_gain)
        map.after = (kiln_affine_map){conv->constants[KILN_PATCH_GAIN].data,
                                      conv->constants[KILN_PATCH_SHIFT].data};
    return residual || map.function || s->has_gain ? kiln_net_map(net, map, sums, residual) : sums;
}

int kiln_net_conv(kiln_net *net, const kiln_op_spec *spec, const kiln_tensor *constants, int x,
                  int residual)
{
    kiln_conv_spec window = window_of(spec);
    const kiln_tensor *weight = weight_of(spec, constants);
    kiln_net_conv_data *conv = kiln_arena_alloc(net->arena, 1, sizeof *conv);
    KILN_PUSH(net->convs, conv);
    conv->spec = *spec;
    for (size_t slot = 0; slot < KILN_OP_MAX_INPUTS; slot++)
        conv->constants[slot] = constants[slot];
    conv->groups = (size_t)window.groups;
    conv->inputs = kiln_net_channels(net, x);
    conv->outputs = (size_t)weight->dims[0];
    conv->taps = kiln_tensor_count(weight) / conv->outputs / (size_t)weight->dims[1];
    conv->is_depthwise = is_patch(spec)
                             ? spec->patch.form == KILN_PATCH_DEPTHWISE
                             : conv->groups == conv->inputs && conv->groups == conv->outputs;
    conv->joins =
        conv->groups == 1 && !conv->is_depthwise && window.dilations[window.rank - 1] == 1;

    int kernel[KILN_CONV_MAX_RANK];
    for (int axis = 0; axis < window.rank; axis++)
        kernel[axis] = (int)weight->dims[axis + 2];
    kiln_step step = {&kiln_step_conv, .inputs = {x}, .conv = conv};
    step.outputs[0] = kiln_net_add_tensor(net, kiln_net_dtype(net, x), conv->outputs);
    kiln_step_set_window(&step, &window, kernel);
    if (is_patch(spec) && kiln_patch_is_int8(&spec->patch))
        add_quantising(net, &step);
    int y = kiln_net_add_step(net, step);
    return is_patch(spec) ? add_epilogue(net, conv, y, residual) : y;
}

static bool has_int8_weights(const kiln_net_conv_data *conv)
{
    return !is_patch(&conv->spec) || kiln_patch_is_int8(&conv->spec.patch);
}

size_t kiln_net_conv_weight_bytes(const kiln_net_conv_data *conv)
{
    return kiln_tensor_size_bytes(weight_of(&conv->spec, conv->constants));
}

bool kiln_net_conv_splits(const kiln_net_conv_data *conv)
{
    return conv->groups == 1;
}

bool kiln_net_conv_absorbs(const kiln_net_conv_data *conv, const kiln_elementwise *map)
{
    return is_patch(&conv->spec) && !map->before.gain && !map->after.gain &&
           map->result.scale == 0 && map->operands[1].scale == 0 &&
           (!map->function || map->function == KILN_FUNCTION_CLAMP) &&
           (!map->combine || (map->combine == KILN_COMBINE_ADD && has_int8_weights(conv)));
}

static void convolve_groups(const kiln_net_block *block, const kiln_net_conv_data *conv,
                            kiln_convolution c)
{
    size_t outputs = conv->outputs / conv->matrix_count;
    c.windows.run_bytes = conv->run_bytes;
    c.end = KILN_MIN(c.end, outputs);
    for (size_t i = 0; i < conv->matrix_count; i++) {
        c.weights = &conv->matrices[i];
        block->loops->convolve(&c);
        c.windows.data += conv->inputs / conv->matrix_count;
        c.offsets += outputs, c.scales += outputs, c.y.data += outputs;
    }
}

static bool reads_in_place(const kiln_net_conv_data *conv)
{
    return conv->is_depthwise && !has_int8_weights(conv);
}

static size_t conv_work_bytes(const kiln_net *net, const kiln_sized_step *sized, size_t count)
{
    (void)net;
    const kiln_net_conv_data *conv = sized->step->conv;
    return reads_in_place(conv) ? kiln_taps_bytes(sized, count, conv->inputs * sizeof(float)) : 0;
}

static void run_conv(const kiln_net_block *block)
{
    const kiln_net_conv_data *conv = block->sized->step->conv;
    const kiln_net_view *inputs = block->inputs;
    kiln_convolution c = conv->loop;
    uint32_t pad = conv->pad;
    kiln_found_grid grid;
    if (inputs[KILN_CONV_STEP_EXTREMES].shape) {
        uint8_t zero;
        grid = kiln_net_image_grid(&inputs[KILN_CONV_STEP_EXTREMES],
                                   block->first / kiln_net_image_pixels(&block->sized->shape),
                                   kiln_patch_has_pads(&conv->spec.patch), &zero);
        c.grids.data = (uint8_t *)&grid;
        pad = zero * 0x01010101U;
    } else if (c.totals) {
        c.grids = kiln_net_at(&inputs[KILN_CONV_STEP_X], block->first,
                              kiln_pixel_bytes(KILN_UINT8, conv->inputs));
    }
    const kiln_step *absorbed = block->sized->absorbed;
    if (absorbed && absorbed->map.function)
        c.low = absorbed->map.low, c.high = absorbed->map.high;
    if (inputs[KILN_CONV_STEP_RESIDUAL].shape)
        c.residual = kiln_net_part(block, &inputs[KILN_CONV_STEP_RESIDUAL]);

    c.upcoming = block->upcoming;
    c.first = block->low, c.end = block->high;
    c.y = kiln_net_part(block, &block->outputs[0]);
    uint8_t *work = block->work;
    if (reads_in_place(conv)) {
        kiln_taps taps = kiln_taps_find(block, work);
        block->loops->convolve_floats_depthwise(&c, &taps);
        return;
    }
    c.windows = kiln_windows_find(block, pad, conv->joins, &work);
    if (!has_int8_weights(conv))
        block->loops->convolve_floats(&c);
    else if (conv->is_depthwise)
        block->loops->convolve_depthwise(&c);
    else
        convolve_groups(block, conv, c);
}

const kiln_step_kind kiln_step_conv = {.work_bytes = conv_work_bytes, .run = run_conv};
