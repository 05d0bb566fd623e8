/* Convolutions that were trained with Q/DQ around them. Their scales are never changed. */
#include "passes/conv/lower.h"

/* The BatchNormalization that alone reads the layer, as Brevitas leaves it; or NULL. */
static kiln_node *norm_after(const kiln_node *node, size_t channels)
{
    kiln_node *norm = kiln_read_only_by(kiln_node_output(node, 0), "BatchNormalization");
    for (size_t slot = 1; norm && slot <= 4; slot++) {
        const kiln_value *given = kiln_node_input(norm, slot);
        if (!kiln_is_float_constant(given) || kiln_tensor_count(given->constant) != channels ||
            kiln_node_output(norm, slot))
            return NULL;
    }
    return norm && !kiln_node_int(norm, "training_mode", 0) ? norm : NULL;
}

/* Copies the trained values, less their zero points. A norm goes into their scales and signs.
 * Returns why a QuantConv cannot take them. */
static const char *read_weights(const kiln_conv_layer *layer, const kiln_node *norm, float x_scale,
                                kiln_int8_weight *weights)
{
    kiln_affine affine;
    kiln_affine_read(layer->weight->producer, "DequantizeLinear", &affine);
    if (kiln_tensor_count(affine.scale) > 1 && affine.axis % layer->shape->rank != 0)
        return "its trained weight scales do not run along the output channels";

    kiln_operand bias;
    bool has_bias = layer->bias && kiln_operand_match(layer->bias, &bias);
    const kiln_tensor *values = kiln_trained_constant(layer->weight);
    size_t count = layer->filter.inputs * layer->filter.taps;
    for (size_t m = 0; m < layer->filter.outputs; m++) {
        int zero = kiln_affine_zero(&affine, values, m * count);
        kiln_line map = norm ? kiln_line_of(norm, 0, m) : (kiln_line){1, 0};
        int sign = (map.slope > 0) - (map.slope < 0);
        weights->scales[m] =
            (float)(kiln_affine_scale(&affine, values, m * count) * (sign ? fabs(map.slope) : 1));
        weights->bias[m] =
            (float)((has_bias ? kiln_operand_get(&bias, m) : 0) * map.slope + map.offset);
        double largest_sum = fabs((double)weights->bias[m] / x_scale / weights->scales[m]);
        for (size_t i = m * count; i < (m + 1) * count; i++) {
            int steps = sign * ((int)kiln_tensor_get_int(values, i) - zero);
            if (steps < INT8_MIN || steps > INT8_MAX)
                return "its trained weights are not symmetric";
            weights->values[i] = (int8_t)steps;
            largest_sum += abs(steps) * UINT8_MAX;
        }
        if (!(largest_sum < INT32_MAX))
            return "its sums could overflow int32 at the trained scales";
    }
    return NULL;
}

static void fuse(kiln_node *node, kiln_node *norm, const kiln_conv_layer *layer,
                 const kiln_int8_weight *weights, kiln_map *constants)
{
    kiln_activated result = kiln_activated_output(norm ? norm : node);
    kiln_node *quantise = kiln_value_only_user(result.value);
    kiln_quantised x = kiln_quantised_of_trained(layer->x->producer, node->graph);
    kiln_quantised y = kiln_quantised_of_trained(quantise, node->graph);
    kiln_value *trained_output = y.value;

    kiln_activated_remove(norm ? norm : node, &result);
    if (norm)
        kiln_node_remove(norm);
    kiln_become_quant_conv(node, layer, weights, &x, &y, constants);
    kiln_quantised_clip(&y, result.bounds, quantise);
    kiln_node_remove(quantise);
    kiln_node_set_output(y.value->producer, 0, trained_output);
}

static const char *try_to_fuse(kiln_node *node, const kiln_conv_layer *layer, kiln_map *constants)
{
    kiln_node *norm = norm_after(node, layer->filter.outputs);
    const kiln_node *quantise =
        kiln_value_only_user(kiln_activated_output(norm ? norm : node).value);
    if (layer->op.conv.transposed)
        return "it is transposed";
    if (!kiln_trained_is_chainable(layer->x->producer, "DequantizeLinear"))
        return "its input has no trained 8-bit scale";
    if (!kiln_trained_is_chainable(quantise, "QuantizeLinear") || quantise->graph != node->graph)
        return "its output has no trained 8-bit scale";

    kiln_int8_weight weights = {
        .values = kiln_alloc(kiln_tensor_count(layer->shape), 1),
        .scales = kiln_alloc(layer->filter.outputs, sizeof(float)),
        .bias = kiln_alloc(layer->filter.outputs, sizeof(float)),
    };
    float x_scale = (float)kiln_tensor_get(kiln_node_input(layer->x->producer, 1)->constant, 0);
    const char *obstacle = read_weights(layer, norm, x_scale, &weights);
    if (!obstacle)
        fuse(node, norm, layer, &weights, constants);
    free(weights.values);
    free(weights.scales);
    free(weights.bias);
    return obstacle;
}

void kiln_lower_pretrained_conv(kiln_node *node, const kiln_conv_layer *layer, kiln_map *constants)
{
    kiln_trained_store_quantised(layer->weight);
    if (layer->bias && !layer->bias->constant)
        kiln_trained_store_quantised(layer->bias);
    const char *obstacle = try_to_fuse(node, layer, constants);
    if (obstacle)
        kiln_model_note(node->graph->model, KILN_CONV_PASS, node,
                        "its weight is stored in 8 bits, but it computes in fp32: %s", obstacle);
}
