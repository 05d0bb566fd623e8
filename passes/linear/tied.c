/* Weights that several nodes read, some of them transposed. */
#include "passes/linear/linear.h"

/* The constant that `weight` was transposed from, if something still reads it. */
static kiln_value *live_original(const kiln_value *weight)
{
    kiln_value *original =
        weight->transpose_of ? kiln_model_value(weight->graph->model, weight->transpose_of) : NULL;
    return original && original->constant && original->uses.count ? original : NULL;
}

bool kiln_linear_shares_weight(const kiln_node *node)
{
    const kiln_value *weight = kiln_node_input(node, KILN_LINEAR_WEIGHT);
    return weight->uses.count > 1 || live_original(weight);
}

void kiln_retie_weights(kiln_model *model)
{
    kiln_graph *graph = model->graph;
    KILN_EACH (weight, graph->initializers) {
        kiln_value *original = live_original(*weight);
        if (original && original->graph == graph && (*weight)->uses.count)
            kiln_value_replace_uses(*weight, kiln_node_emit(graph, graph->first, "Transpose",
                                                            KILN_FLOAT32, 1, &original));
    }
    kiln_model_prune(model);
}
