/* What the schemes of a linear layer share: its statistics, and weights that others read too. */
#include "passes/linear/linear.h"
#include "passes/weights/shared.h"

void kiln_linear_request_stats(const kiln_model *model, kiln_stats *stats)
{
    KILN_EACH_NODE (node, model)
        if (kiln_node_is_fused(node, KILN_FAMILY_LINEAR))
            kiln_stats_request(stats, kiln_node_input(node, KILN_LINEAR_X)->name,
                               KILN_OBSERVE_HISTOGRAM | KILN_OBSERVE_CHANNELS | KILN_OBSERVE_ROWS,
                               -1);
}

bool kiln_linear_shares_weight(const kiln_node *node)
{
    const kiln_value *weight = kiln_node_input(node, KILN_LINEAR_WEIGHT);
    return kiln_weight_has_concurrent_readers(weight) ||
           kiln_model_live_constant(node->graph->model, weight->transpose_of);
}

void kiln_retie_weights(kiln_model *model)
{
    kiln_graph *graph = model->graph;
    KILN_EACH (weight, graph->initializers) {
        kiln_value *original = kiln_model_live_constant(model, (*weight)->transpose_of);
        if (original && original->graph == graph && (*weight)->uses.count)
            kiln_value_replace_uses(*weight, kiln_node_emit(graph, graph->first, "Transpose",
                                                            KILN_FLOAT32, 1, &original));
    }
    kiln_model_prune(model);
}
