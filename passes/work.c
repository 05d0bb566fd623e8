#include "passes/work.h"

#include <string.h>

#include "passes/conv/conv.h"
#include "passes/match.h"

#define MATMULS "Gemm MatMul"
#define CONVS "Conv ConvTranspose"
#define CELLS "GRU LSTM RNN"

/* Its row in the op table, if it is a fused op that does multiply-adds. */
static const kiln_op_family *multiplying_family(const kiln_node *node)
{
    const kiln_op_family *family = node->fused ? kiln_op_family_of(node->fused->family) : NULL;
    return family && family->multiply_adds ? family : NULL;
}

/* The largest fp32 weight of an op whose work is not known, or NULL. */
static const kiln_value *opaque_weight(const kiln_node *node)
{
    const kiln_value *largest = NULL;
    if (node->fused || (!node->domain[0] && !kiln_node_is(node, "Einsum")))
        return NULL;
    KILN_EACH (input, node->inputs)
        if (kiln_is_float_constant(*input) && (*input)->constant->rank >= 2 &&
            (!largest ||
             kiln_tensor_count((*input)->constant) > kiln_tensor_count(largest->constant)))
            largest = *input;
    return largest;
}

static void request(kiln_stats *stats, const kiln_value *value)
{
    if (value && !value->constant)
        kiln_stats_request(stats, value->name, 0, 0);
}

void kiln_work_request_stats(const kiln_model *model, kiln_stats *stats)
{
    KILN_EACH_NODE (node, model) {
        if (kiln_node_is_among(node, MATMULS " " CONVS " " CELLS) || multiplying_family(node) ||
            opaque_weight(node)) {
            request(stats, kiln_node_input(node, 0));
            request(stats, kiln_node_input(node, 1));
            request(stats, kiln_node_output(node, 0));
        }
    }
    kiln_conv_request_stats(model, KILN_PRECISION_FP32, stats);
}

static double elements(const kiln_value *value, const kiln_stats *stats)
{
    if (value && value->constant)
        return (double)kiln_tensor_count(value->constant);
    const kiln_tensor_stats *seen = value ? kiln_stats_find(stats, value->name) : NULL;
    return seen ? seen->elements_per_sample : 0;
}

/* The size of `axis`, which may count from the end, or 1 if it is unknown. */
static double size_of(const kiln_value *value, int axis, const kiln_stats *stats)
{
    const kiln_tensor_stats *seen = kiln_stats_find(stats, value->name);
    int64_t size = kiln_value_dim(value, axis);
    if (size < 0 && seen && axis >= -seen->rank && axis < seen->rank)
        size = seen->dims[axis < 0 ? axis + seen->rank : axis];
    return (double)KILN_MAX(size, 1);
}

static double fused_macs_per_result(const kiln_node *node, const kiln_stats *stats)
{
    kiln_tensor inputs[KILN_OP_MAX_INPUTS] = {0};
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const kiln_value *value = node->inputs.items[slot];
        const kiln_tensor_stats *seen = value ? kiln_stats_find(stats, value->name) : NULL;
        int rank = !value ? 0 : value->type.rank < 0 && seen ? seen->rank : value->type.rank;
        inputs[slot].rank = KILN_MIN(KILN_MAX(rank, 0), KILN_MAX_RANK);
        for (int axis = 0; axis < inputs[slot].rank; axis++)
            inputs[slot].dims[axis] = (int64_t)size_of(value, axis, stats);
    }
    return multiplying_family(node)->multiply_adds(node->fused, inputs);
}

double kiln_node_macs(const kiln_node *node, const kiln_stats *stats)
{
    const kiln_value *x = kiln_node_input(node, 0), *w = kiln_node_input(node, 1);
    double results = elements(kiln_node_output(node, 0), stats);
    if (!x || !w)
        return 0;
    if (kiln_node_is_among(node, MATMULS))
        return results * size_of(x, kiln_node_int(node, "transA", 0) ? 0 : -1, stats);
    if (kiln_conv_layer_read(node, &(kiln_conv_layer){0}))
        return kiln_conv_macs(node, stats);
    if (kiln_node_is_among(node, CONVS))
        return (kiln_node_is(node, "Conv") ? results : elements(x, stats)) * elements(w, stats) /
               size_of(w, 0, stats);
    if (kiln_node_is_among(node, CELLS))
        return elements(x, stats) / size_of(x, -1, stats) *
               (elements(w, stats) + elements(kiln_node_input(node, 2), stats));
    const kiln_value *weight = opaque_weight(node);
    if (weight && x->type.dtype != KILN_INT32 && x->type.dtype != KILN_INT64) /* Not a table. */
        return elements(x, stats) / size_of(x, weight->constant->rank > 3 ? 1 : -1, stats) *
               elements(weight, stats);
    return multiplying_family(node) ? results * fused_macs_per_result(node, stats) : 0;
}

double kiln_node_elements(const kiln_node *node, const kiln_stats *stats)
{
    const kiln_value *x = kiln_node_input(node, 0);
    return (x && !x->constant ? elements(x, stats) : 0) +
           elements(kiln_node_output(node, 0), stats);
}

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

/* Does this node of a converted model multiply below fp32? NULL does not. */
static bool is_lowered(const kiln_node *node)
{
    if (!node || node->fused)
        return node && multiplying_family(node) &&
               multiplying_family(node)->is_lowered(node->fused);
    const kiln_value *x = kiln_node_input(node, 0);
    if (strncmp(node->op_type, "DynamicQuantize", strlen("DynamicQuantize")) == 0)
        return true;
    return x && (kiln_dtype_size(x->type.dtype) == 1 || kiln_dtype_size(x->type.dtype) == 2 ||
                 (kiln_produced_by(x, "DequantizeLinear") &&
                  kiln_produced_by(kiln_node_input(node, 1), "DequantizeLinear")));
}

kiln_shares kiln_lowered_shares(const kiln_model *fused, const kiln_model *converted,
                                const kiln_stats *stats)
{
    double macs = 0, lowered_macs = 0, bytes = kiln_model_fp32_bytes(fused);
    KILN_EACH_NODE (node, fused) {
        double own = kiln_node_macs(node, stats);
        macs += own;
        if (own > 0 && is_lowered(kiln_map_get(&converted->node_names, node->name)))
            lowered_macs += own;
    }
    double lowered_bytes = KILN_MAX(bytes - kiln_model_fp32_bytes(converted), 0);
    return (kiln_shares){macs > 0 ? lowered_macs / macs : 0, bytes > 0 ? lowered_bytes / bytes : 0};
}
