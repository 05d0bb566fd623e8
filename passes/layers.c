/* Finding a model's layers. */
#include "passes/conv/conv.h"
#include "passes/match.h"
#include "passes/plan.h"
#include "passes/work.h"

/* A smaller table saves too little to be worth its error. */
enum { LEAST_TABLE_ELEMENTS = 4096 };

/* Below these sizes, quantising costs about as much as multiplying. */
enum { THIN_CHANNELS = 16, THIN_FEATURES = 64 };

const char *const kiln_layer_class_names[] = {
    "transposed convolutions", "depthwise convolutions", "convolutions of few channels",
    "narrow linear layers",    "recurrent layers",       "convolutions",
    "linear layers",
};

/* The slot of the node's largest weight, if it has one. */
static bool find_table(const kiln_node *node, size_t *slot)
{
    size_t largest = LEAST_TABLE_ELEMENTS - 1;
    if (*node->domain || kiln_node_is_among(node, "DequantizeLinear QuantizeLinear"))
        return false;
    for (size_t i = 0; i < node->inputs.count; i++) {
        const kiln_value *input = node->inputs.items[i];
        if (kiln_is_float_constant(input) && input->constant->rank >= 2 &&
            kiln_tensor_count(input->constant) > largest) {
            largest = kiln_tensor_count(input->constant);
            *slot = i;
        }
    }
    return largest >= LEAST_TABLE_ELEMENTS;
}

kiln_layers kiln_layers_find(const kiln_model *model)
{
    kiln_layers layers = {0};
    KILN_EACH_NODE (node, model) {
        kiln_layer layer = {KILN_LAYER_TABLE, node, 0};
        if (kiln_node_is_fused(node, KILN_FAMILY_LINEAR))
            layer = (kiln_layer){KILN_LAYER_LINEAR, node, KILN_LINEAR_WEIGHT};
        else if (kiln_conv_layer_read(node, &(kiln_conv_layer){0}))
            layer = (kiln_layer){KILN_LAYER_CONV, node, 1};
        else if (!find_table(node, &layer.weight_slot))
            continue;
        else if (kiln_node_is_among(node, "GRU LSTM RNN"))
            layer.kind = KILN_LAYER_RECURRENT;
        KILN_ARENA_PUSH(model->arena, layers, layer);
    }
    return layers;
}

kiln_layer_class kiln_layer_class_of(const kiln_layer *layer)
{
    const kiln_value *weight = kiln_layer_weight(layer);
    int64_t least = KILN_MIN(kiln_value_dim(weight, 0), kiln_value_dim(weight, 1));
    if (layer->kind == KILN_LAYER_RECURRENT)
        return KILN_LAYER_CLASS_RECURRENT;
    if (layer->kind == KILN_LAYER_LINEAR)
        return least < THIN_FEATURES ? KILN_LAYER_CLASS_THIN_LINEAR : KILN_LAYER_CLASS_LINEAR;
    if (kiln_node_is(layer->node, "ConvTranspose"))
        return KILN_LAYER_CLASS_TRANSPOSED;
    if (least == 1 && kiln_node_int(layer->node, "group", 1) > 1)
        return KILN_LAYER_CLASS_DEPTHWISE;
    return least < THIN_CHANNELS ? KILN_LAYER_CLASS_THIN_CONV : KILN_LAYER_CLASS_CONV;
}

bool kiln_layer_is_reached(const kiln_layer *layer, const kiln_stats *stats)
{
    return layer->kind == KILN_LAYER_TABLE || kiln_node_macs(layer->node, stats) > 0;
}
