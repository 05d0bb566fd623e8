/* Tensors held as uint8, and the QuantConv between two of them. */
#include "passes/conv/lower.h"

static kiln_value *byte_constant(kiln_graph *graph, const char *hint, int value)
{
    uint8_t byte = (uint8_t)value;
    return kiln_constant_create(graph, hint, KILN_UINT8, 0, NULL, &byte);
}

kiln_quantised kiln_quantised_on_grid(kiln_graph *graph, kiln_grid grid)
{
    kiln_quantised q = {.grid = grid};
    q.scale = kiln_constant_float(graph, "scale", grid.scale);
    q.zero = byte_constant(graph, "zero", grid.zero);
    return q;
}

kiln_quantised kiln_quantised_of_trained(kiln_node *node, kiln_graph *graph)
{
    kiln_value *value = kiln_trained_make_unsigned(node);
    const kiln_value *zero = kiln_node_input(node, 2);
    kiln_grid grid = {(float)kiln_tensor_get(kiln_node_input(node, 1)->constant, 0),
                      zero ? (int)kiln_tensor_get_int(zero->constant, 0) : 0};
    kiln_quantised q = kiln_quantised_on_grid(graph, grid);
    q.value = value;
    return q;
}

static int quantise_scalar(kiln_grid grid, float real)
{
    return (int)fminf(fmaxf(rintf(real / grid.scale) + (float)grid.zero, 0), UINT8_MAX);
}

void kiln_quantised_clip(kiln_quantised *q, kiln_range bounds, kiln_node *before)
{
    int low = quantise_scalar(q->grid, bounds.min), high = quantise_scalar(q->grid, bounds.max);
    if (low == 0 && high == UINT8_MAX)
        return;
    kiln_value *min = byte_constant(before->graph, "low", low);
    kiln_value *max = byte_constant(before->graph, "high", high);
    q->value = KILN_EMIT(before, "Clip", KILN_UINT8, q->value, min, max);
}

void kiln_become_quant_conv(kiln_node *node, const kiln_conv_layer *layer,
                            const kiln_int8_weight *weights, const kiln_quantised *x,
                            kiln_quantised *y, kiln_map *constants)
{
    kiln_op_spec op = layer->op;
    op.family = KILN_FAMILY_QUANT_CONV;
    op.conv.full_range =
        kiln_int8_uses_full_range(weights->values, kiln_tensor_count(layer->shape));
    op.conv.has_bias = false;

    size_t count = layer->filter.outputs;
    float *scales = kiln_alloc(count, sizeof *scales);
    int32_t *bias = kiln_alloc(count, sizeof *bias);
    for (size_t m = 0; m < count; m++) {
        scales[m] = weights->scales[m] / (y->gains ? y->gains[m] : 1);
        double steps = rint((double)weights->bias[m] / x->grid.scale / weights->scales[m]);
        bias[m] = (int32_t)fmin(fmax(steps, INT32_MIN), INT32_MAX);
        op.conv.has_bias |= bias[m] != 0;
    }

    kiln_value *inputs[KILN_QUANT_CONV_INPUT_COUNT] = {
        [KILN_QUANT_CONV_X] = x->value,     [KILN_QUANT_CONV_X_SCALE] = x->scale,
        [KILN_QUANT_CONV_X_ZERO] = x->zero, [KILN_QUANT_CONV_Y_SCALE] = y->scale,
        [KILN_QUANT_CONV_Y_ZERO] = y->zero,
    };
    const kiln_value *source = layer->weight;
    inputs[KILN_QUANT_CONV_WEIGHT] = kiln_constant_share(
        constants, source, "int8", kiln_tensor_like(layer->shape, KILN_INT8, weights->values));
    inputs[KILN_QUANT_CONV_WEIGHT_SCALE] =
        kiln_floats_share(constants, source, "scale", count, scales);
    if (op.conv.has_bias)
        inputs[KILN_QUANT_CONV_BIAS] =
            kiln_constant_share(constants, source, "bias", kiln_vector_of(KILN_INT32, count, bias));
    free(scales);
    free(bias);

    kiln_node_become_fused(node, &op, inputs);
    y->value = kiln_node_renew_output(node, "codes", KILN_UINT8);
}
