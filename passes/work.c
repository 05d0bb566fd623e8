#include "passes/work.h"

#include "passes/match.h"

static double fp32_bytes(const kiln_graph *graph)
{
    double bytes = 0;
    KILN_EACH (value, graph->initializers)
        if (kiln_is_float_constant(*value) &&
            !kiln_model_live_constant(graph->model, (*value)->transpose_of))
            bytes += (double)kiln_tensor_size_bytes((*value)->constant);
    return bytes;
}

double kiln_model_fp32_bytes(const kiln_model *model)
{
    double bytes = fp32_bytes(model->graph);
    KILN_EACH_NODE (node, model)
        KILN_EACH (attribute, node->attributes)
            bytes += attribute->graph ? fp32_bytes(attribute->graph) : 0;
    return bytes;
}

kiln_shares kiln_lowered_shares(const kiln_model *fused, const kiln_model *converted,
                                const kiln_stats *stats)
{
    double macs = 0, lowered_macs = 0, bytes = kiln_model_fp32_bytes(fused);
    KILN_EACH_NODE (node, fused) {
        double own = kiln_node_macs(node, stats);
        macs += own;
        const kiln_node *result = kiln_map_get(&converted->node_names, node->name);
        if (result && kiln_node_is_lowered(result))
            lowered_macs += own;
    }
    double lowered_bytes = KILN_MAX(bytes - kiln_model_fp32_bytes(converted), 0);
    return (kiln_shares){macs > 0 ? lowered_macs / macs : 0, bytes > 0 ? lowered_bytes / bytes : 0};
}

void kiln_list_unknown_work(const kiln_model *model, kiln_buffer *op_types)
{
    kiln_map listed = {0};
    KILN_EACH_NODE (node, model) {
        if (kiln_node_work_is_unknown(node) && !kiln_map_get(&listed, node->op_type)) {
            kiln_buffer_printf(op_types, "%s%s", listed.count ? ", " : "", node->op_type);
            kiln_map_put(&listed, node->op_type, node);
        }
    }
    kiln_map_free(&listed);
}
