/* Smoothing is a pass over the layer's input, unless the op before can do it for nothing. */
#include "passes/targets/onnxruntime/spell.h"

static bool is_vector_or_absent(const kiln_value *value, size_t count)
{
    return !value || (kiln_is_float_constant(value) && kiln_tensor_count(value->constant) == count);
}

static void scale_input(kiln_node *node, size_t slot, size_t first, const kiln_tensor *factors)
{
    const kiln_value *old = kiln_node_input(node, slot);
    if (!old)
        return;
    kiln_value *scaled = kiln_constant_derive(old, "smoothed", *old->constant);
    float *numbers = scaled->constant->data;
    for (size_t c = 0; c < kiln_tensor_count(factors); c++)
        numbers[first + c] *= ((const float *)factors->data)[c];
    kiln_node_set_input(node, slot, scaled);
}

static bool fold_into_norm(kiln_node *norm, const kiln_tensor *factors)
{
    size_t count = kiln_tensor_count(factors);
    if (!is_vector_or_absent(kiln_node_input(norm, KILN_NORM_GAIN), count) ||
        !is_vector_or_absent(kiln_node_input(norm, KILN_NORM_BIAS), count))
        return false;
    scale_input(norm, KILN_NORM_GAIN, 0, factors);
    scale_input(norm, KILN_NORM_BIAS, 0, factors);
    return true;
}

/* What computes `value`, past Reshapes that nothing else reads. */
static kiln_node *source_of(const kiln_value *value)
{
    while (kiln_node_is(value->producer, "Reshape") &&
           kiln_value_only_user(kiln_node_input(value->producer, 0)))
        value = kiln_node_input(value->producer, 0);
    return value->producer;
}

static bool is_only_read_by(const kiln_value *value, const kiln_node *reader)
{
    KILN_EACH (use, value->uses)
        if (use->node != reader)
            return false;
    return !value->is_graph_output;
}

/* Attention mixes rows of v and never its columns. */
static bool fold_into_values(const kiln_node *attention, const kiln_tensor *factors)
{
    const kiln_attention_spec *a = &attention->fused->attention;
    const kiln_value *v = kiln_node_input(attention, KILN_ATTENTION_V);
    kiln_node *layer = v->producer;
    int keys = a->heads * a->head_size;
    size_t count = kiln_tensor_count(factors);
    if (a->v_layout != KILN_LAYOUT_ROWS || a->y_layout != KILN_LAYOUT_ROWS ||
        a->kv_heads != a->heads || count != (size_t)a->heads * (size_t)a->value_size ||
        !kiln_node_is_fused(layer, KILN_FAMILY_QUANT_LINEAR) || !is_only_read_by(v, attention) ||
        (v == kiln_node_input(attention, KILN_ATTENTION_Q) && a->q_offset + keys > a->v_offset) ||
        (v == kiln_node_input(attention, KILN_ATTENTION_K) && a->k_offset + keys > a->v_offset))
        return false;
    const kiln_linear_spec *l = &layer->fused->linear;
    size_t width = (size_t)kiln_value_dim(kiln_node_input(layer, KILN_LINEAR_WEIGHT), 1);
    if (l->activation || l->has_residual || (size_t)a->v_offset + count > width ||
        !is_vector_or_absent(kiln_node_input(layer, KILN_LINEAR_WEIGHT_SCALE), width) ||
        !is_vector_or_absent(kiln_node_input(layer, KILN_LINEAR_BIAS), width))
        return false;
    scale_input(layer, KILN_LINEAR_WEIGHT_SCALE, (size_t)a->v_offset, factors);
    scale_input(layer, KILN_LINEAR_BIAS, (size_t)a->v_offset, factors);
    return true;
}

void kiln_ort_fold_smoothing(kiln_node *node)
{
    const kiln_value *x = kiln_node_input(node, KILN_LINEAR_X);
    const kiln_value *smooth = kiln_node_input(node, KILN_LINEAR_SMOOTH);
    if (!smooth || !kiln_value_only_user(x))
        return;
    kiln_node *source = source_of(x);
    if ((kiln_node_is_fused(source, KILN_FAMILY_NORM) &&
         fold_into_norm(source, smooth->constant)) ||
        (kiln_node_is_fused(source, KILN_FAMILY_ATTENTION) &&
         fold_into_values(source, smooth->constant))) {
        node->fused->linear.has_smooth = false;
        kiln_node_set_input(node, KILN_LINEAR_SMOOTH, NULL);
    }
}
