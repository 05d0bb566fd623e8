#include "passes/conv/conv.h"
#include "passes/sensitive/walks.h"

enum { MAX_COMBINED = 4 }; /* The coordinates of a box. */

void kiln_sensitive_mark(kiln_map *nodes, const kiln_node *node, const kiln_sensitivity *why)
{
    if (why->need > kiln_need_of(nodes, node))
        kiln_map_put(nodes, node->name, (void *)why);
}

bool kiln_is_plain_arithmetic(const kiln_node *node)
{
    kiln_matrix w;
    if (kiln_layer_matrix(node, &w))
        return kiln_matrix_depth(&w) * w.taps <= MAX_COMBINED &&
               !(node->fused && node->fused->linear.activation);
    if (kiln_node_is(node, "MatMul"))
        return kiln_value_dim(kiln_node_input(node, 0), -1) <= MAX_COMBINED;
    return kiln_node_is_among(node, KILN_MOVING_OPS " " KILN_ARITHMETIC_OPS " Einsum");
}

void kiln_sensitive_find(const kiln_model *model, const kiln_stats *stats, kiln_map *nodes)
{
    kiln_sensitive_by_origin(model, stats, nodes);
    kiln_sensitive_by_use(model, nodes);
}

void kiln_sensitive_keep_layers(kiln_model *model, kiln_plan *plan)
{
    kiln_map nodes = {0};
    kiln_sensitive_find(model, NULL, &nodes);
    kiln_layers layers = kiln_layers_find(model);
    KILN_EACH (layer, layers) {
        const kiln_sensitivity *why = kiln_map_get(&nodes, layer->node->name);
        if (!why || why->need != KILN_NEEDS_FP32)
            continue;
        kiln_plan_keep(plan, layer->node->name);
        kiln_model_note(model, "plan", layer->node, "it stays fp32: %s", why->reason);
    }
    kiln_map_free(&nodes);
}
