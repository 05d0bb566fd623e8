/* Self-attention with its projections, as com.microsoft's QAttention or Attention. */
#include <float.h>
#include <math.h>

#include "passes/targets/onnxruntime/spell.h"

static const char PASS[] = "onnxruntime";

static bool is_self_attention(const kiln_node *attention)
{
    const kiln_attention_spec *a = &attention->fused->attention;
    const kiln_value *q = kiln_node_input(attention, KILN_ATTENTION_Q);
    int width = a->heads * a->head_size;
    return a->dtype == KILN_FLOAT32 && a->kv_heads == a->heads && a->value_size == a->head_size &&
           a->scale != 0 && a->q_layout == KILN_LAYOUT_ROWS && a->k_layout == KILN_LAYOUT_ROWS &&
           a->v_layout == KILN_LAYOUT_ROWS && a->y_layout == KILN_LAYOUT_ROWS && a->q_offset == 0 &&
           a->k_offset == width && a->v_offset == 2 * width &&
           q == kiln_node_input(attention, KILN_ATTENTION_K) &&
           q == kiln_node_input(attention, KILN_ATTENTION_V) && q->uses.count == 3 &&
           !q->is_graph_output;
}

/* The layer that gives q, k and v and nothing else, perhaps through a Reshape of its rows. */
static kiln_node *find_projection(const kiln_speller *s, const kiln_node *attention)
{
    const kiln_attention_spec *a = &attention->fused->attention;
    const kiln_value *q = kiln_node_input(attention, KILN_ATTENTION_Q);
    const int64_t width = 3 * (int64_t)a->heads * a->head_size;
    kiln_node *layer = q->producer;
    if (kiln_node_is(layer, "Reshape")) {
        const kiln_value *rows = kiln_node_input(layer, 0);
        if (kiln_shape_size(kiln_shape_of(s->shapes, q), -1) != width ||
            !kiln_value_only_user(rows))
            return NULL;
        layer = rows->producer;
    }
    bool is_plain = kiln_node_is_fused(layer, KILN_FAMILY_LINEAR) &&
                    layer->fused->linear.dtype == KILN_FLOAT32 &&
                    kiln_is_float_constant(kiln_node_input(layer, KILN_LINEAR_WEIGHT));
    if ((!is_plain && !kiln_ort_is_dynamic(s, layer)) || layer->graph != attention->graph)
        return NULL;
    const kiln_linear_spec *l = &layer->fused->linear;
    bool is_whole = kiln_value_dim(kiln_node_input(layer, KILN_LINEAR_WEIGHT), 1) == width;
    return is_whole && !l->activation && !l->has_residual ? layer : NULL;
}

/* Reshapes the layer's input as `reshape` does its output. */
static kiln_value *emit_reshaped(kiln_node *before, const kiln_node *layer,
                                 const kiln_node *reshape)
{
    kiln_graph *graph = before->graph;
    int64_t depth = kiln_value_dim(kiln_node_input(layer, KILN_LINEAR_WEIGHT), 0);
    kiln_value *rows = KILN_EMIT(before, "Gather", KILN_INT64, kiln_node_input(reshape, 1),
                                 kiln_constant_ints(graph, "axes", 2, (int64_t[]){0, 1}));
    kiln_value *shape = KILN_EMIT(before, "Concat", KILN_INT64, rows,
                                  kiln_constant_ints(graph, "depth", 1, &depth));
    kiln_node_set_int(shape->producer, "axis", 0);
    kiln_value *x =
        KILN_EMIT(before, "Reshape", KILN_FLOAT32, kiln_node_input(layer, KILN_LINEAR_X), shape);
    kiln_node_set_int(x->producer, "allowzero", kiln_node_int(reshape, "allowzero", 0));
    return x;
}

static kiln_value *bias_of(const kiln_node *layer)
{
    kiln_value *bias = kiln_node_input(layer, KILN_LINEAR_BIAS);
    const kiln_value *weight = kiln_node_input(layer, KILN_LINEAR_WEIGHT);
    kiln_tensor zeros = kiln_vector_of(KILN_FLOAT32, (size_t)kiln_value_dim(weight, 1), NULL);
    return bias ? bias : kiln_constant_derive(weight, "bias", zeros);
}

/* The layer keeps its name, by which the report knows it. */
static void become_attention(kiln_node *layer, kiln_value *index)
{
    kiln_value *bias = bias_of(layer);
    if (kiln_node_is_fused(layer, KILN_FAMILY_LINEAR)) {
        kiln_value *inputs[] = {kiln_node_input(layer, KILN_LINEAR_X),
                                kiln_node_input(layer, KILN_LINEAR_WEIGHT), bias, index};
        kiln_node_become(layer, "Attention", KILN_COUNT(inputs) - !index, inputs);
    } else {
        kiln_ort_operands o = kiln_ort_emit_operands(layer);
        kiln_value *q = KILN_EMIT(layer, "DynamicQuantizeLinear", KILN_UINT8, o.x);
        kiln_value *step = kiln_value_create(layer->graph, "step");
        kiln_value *zero = kiln_value_create(layer->graph, "zero");
        kiln_node_set_output(q->producer, 1, step);
        kiln_node_set_output(q->producer, 2, zero);
        kiln_value *inputs[] = {q, o.weight, bias, step, o.scale, index, zero, o.zero};
        kiln_node_become(layer, "QAttention", KILN_COUNT(inputs), inputs);
    }
    layer->domain = KILN_CONTRIB_DOMAIN;
}

static kiln_value *emit_empty_rows_zeroed(kiln_node *before, kiln_value *y,
                                          const kiln_mask_index *mask)
{
    kiln_value *last = kiln_constant_ints(before->graph, "axes", 1, (int64_t[]){-1});
    kiln_value *any = KILN_EMIT(before, "ReduceMax", KILN_INT32, mask->index, last);
    if (!mask->is_by_query)
        any = KILN_EMIT(before, "Unsqueeze", KILN_INT32, any, last);
    return KILN_EMIT(before, "Mul", KILN_FLOAT32, y, kiln_emit_cast(before, any, KILN_FLOAT32));
}

static void rewrite(kiln_node *attention, kiln_node *layer, const kiln_mask_index *mask)
{
    const kiln_attention_spec *a = &attention->fused->attention;
    bool zeroes_rows = a->zero_empty_rows && mask->index && isinf(mask->filter);
    become_attention(layer, mask->index);
    kiln_node_set_int(layer, "num_heads", a->heads);
    kiln_node_set_float(layer, "scale", a->scale);
    kiln_node_set_float(layer, "mask_filter_value", zeroes_rows ? -FLT_MAX : mask->filter);
    if (a->causal)
        kiln_node_set_int(layer, "unidirectional", 1);

    kiln_value *y = kiln_value_create(layer->graph, "attended");
    y->type.dtype = KILN_FLOAT32;
    kiln_node_set_output(layer, 0, y);
    if (zeroes_rows)
        y = emit_empty_rows_zeroed(attention, y, mask);
    kiln_node_set_output(y->producer, 0, kiln_node_output(attention, 0));
    kiln_node_remove(attention);
}

void kiln_ort_spell_attention(kiln_speller *s, kiln_node *attention)
{
    const kiln_attention_spec *a = &attention->fused->attention;
    kiln_node *layer = is_self_attention(attention) ? find_projection(s, attention) : NULL;
    if (!layer)
        return;
    kiln_node *reshape = kiln_node_input(attention, KILN_ATTENTION_Q)->producer;
    kiln_value *x = reshape == layer ? kiln_node_input(layer, KILN_LINEAR_X)
                                     : emit_reshaped(attention, layer, reshape);
    kiln_mask_index mask = {.filter = a->causal ? a->fill : -FLT_MAX};
    if (a->has_keep + a->has_mask + a->causal > 1 || (a->causal && a->fill > KILN_HIDING_FILL) ||
        ((a->has_keep || a->has_mask) && !kiln_ort_mask_index(s, attention, x, attention, &mask))) {
        kiln_model_note(attention->graph->model, PASS, attention,
                        "it stays standard ops: the runtime's own attention takes only one mask, "
                        "which picks keys alike for all heads");
        return;
    }
    if (reshape != layer)
        kiln_node_remove(reshape);
    kiln_node_move(layer, attention);
    kiln_node_set_input(layer, KILN_LINEAR_X, x);
    rewrite(attention, layer, &mask);
}
