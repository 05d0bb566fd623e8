/* Finding a model's layers. */
#include "passes/conv/conv.h"
#include "passes/match.h"
#include "passes/plan.h"

/* A smaller table saves too little to be worth its error. */
enum { LEAST_TABLE_ELEMENTS = 4096 };

/* The slot of the node's largest weight, if it has one. */
static bool find_table(const kiln_node *node, size_t *slot)
{
    size_t largest = LEAST_TABLE_ELEMENTS - 1;
    if (*node->domain || kiln_node_is(node, "QuantizeLinear") ||
        kiln_node_is(node, "DequantizeLinear"))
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

void kiln_layers_find(const kiln_model *model, kiln_layers *layers)
{
    KILN_EACH_NODE (node, model) {
        size_t slot = 0;
        if (kiln_node_is_fused(node, KILN_FAMILY_LINEAR))
            KILN_PUSH(*layers, (kiln_layer){KILN_LAYER_LINEAR, node, KILN_LINEAR_WEIGHT});
        else if (kiln_conv_is_layer(node))
            KILN_PUSH(*layers, (kiln_layer){KILN_LAYER_CONV, node, 1});
        else if (find_table(node, &slot))
            KILN_PUSH(*layers, (kiln_layer){KILN_LAYER_TABLE, node, slot});
    }
}
