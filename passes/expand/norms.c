/* ONNX Runtime's norms. */
#include <string.h>

#include "passes/expand/ops.h"

#define DEFAULT_EPSILON 1e-12F

static kiln_value *layer_norm(kiln_node *node, kiln_value *x, kiln_value *gain, kiln_value *bias)
{
    kiln_value *y = kiln_node_emit(node->graph, node, "LayerNormalization", KILN_FLOAT32,
                                   bias ? 3 : 2, (kiln_value *[]){x, gain, bias});
    kiln_node_set_float(y->producer, "epsilon", kiln_node_float(node, "epsilon", DEFAULT_EPSILON));
    return y;
}

static kiln_value *rms_norm(kiln_node *node, kiln_value *x, kiln_value *gain, float usual_epsilon)
{
    float epsilon = kiln_node_float(node, "epsilon", usual_epsilon);
    kiln_value *squares = KILN_EMIT_FP32(node, "Mul", x, x);
    kiln_value *mean = KILN_EMIT_FP32(node, "ReduceMean", squares, KILN_INTS(node, -1));
    kiln_value *guarded =
        kiln_emit_add(node, mean, kiln_constant_float(node->graph, "epsilon", epsilon));
    kiln_value *unit = KILN_EMIT_FP32(node, "Div", x, KILN_EMIT_FP32(node, "Sqrt", guarded));
    return KILN_EMIT_FP32(node, "Mul", unit, gain);
}

kiln_value *kiln_expand_simplified_norm(kiln_node *node)
{
    kiln_value *x = kiln_node_input(node, 0);
    int64_t axis = kiln_node_int(node, "axis", -1);
    if ((axis != -1 && axis != x->type.rank - 1) || kiln_reads_outputs_from(node, 1))
        return NULL;
    return rms_norm(node, x, kiln_node_input(node, 1), 1e-5F);
}

kiln_value *kiln_expand_skip_norm(kiln_node *node)
{
    enum { X, SKIP, GAIN, BETA };
    enum { MEAN = 1, INVERSE_DEVIATION, SUM };
    if (kiln_value_is_read(kiln_node_output(node, MEAN)) ||
        kiln_value_is_read(kiln_node_output(node, INVERSE_DEVIATION)))
        return NULL;
    bool is_rms = strstr(node->op_type, "Simplified") != NULL;
    kiln_value *bias = kiln_node_input(node, is_rms ? BETA : BETA + 1);
    kiln_value *gain = kiln_node_input(node, GAIN);
    kiln_value *x = kiln_emit_add(node, kiln_node_input(node, X), bias);
    kiln_value *sum =
        kiln_hand_over(node, SUM, kiln_emit_add(node, x, kiln_node_input(node, SKIP)));
    return is_rms ? rms_norm(node, sum, gain, DEFAULT_EPSILON)
                  : layer_norm(node, sum, gain, kiln_node_input(node, BETA));
}

static kiln_value *count_ones(kiln_node *node, kiln_value *mask)
{
    kiln_value *one = kiln_constant_create(node->graph, "one", KILN_INT32, 0, NULL, &(int32_t){1});
    kiln_value *ones =
        kiln_emit_cast(node, KILN_EMIT(node, "Equal", KILN_BOOL, mask, one), KILN_INT32);
    kiln_value *count = KILN_EMIT(node, "ReduceSum", KILN_INT32, ones, KILN_INTS(node, 1));
    kiln_node_set_int(count->producer, "keepdims", 0);
    return count;
}

kiln_value *kiln_expand_embed_norm(kiln_node *node)
{
    enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAIN, BETA, MASK, POSITION_IDS, COUNT };
    enum { LENGTHS = 1, SUM };
    kiln_value *in[COUNT];
    for (size_t slot = 0; slot < COUNT; slot++)
        in[slot] = kiln_node_input(node, slot);
    if (!in[WORDS] || !in[POSITIONS] || !in[GAIN] || !in[SEGMENTS] != !in[SEGMENT_IDS] ||
        (!in[MASK] && kiln_value_is_read(kiln_node_output(node, LENGTHS))))
        return NULL;
    if (in[MASK])
        kiln_hand_over(node, LENGTHS, count_ones(node, in[MASK]));
    kiln_value *places =
        in[POSITION_IDS] ? in[POSITION_IDS] : kiln_emit_positions(node, in[IDS], 1);
    kiln_value *sum = KILN_EMIT_FP32(node, "Gather", in[WORDS], in[IDS]);
    sum = kiln_emit_add(node, sum, KILN_EMIT_FP32(node, "Gather", in[POSITIONS], places));
    if (in[SEGMENTS])
        sum =
            kiln_emit_add(node, sum, KILN_EMIT_FP32(node, "Gather", in[SEGMENTS], in[SEGMENT_IDS]));
    return layer_norm(node, kiln_hand_over(node, SUM, sum), in[GAIN], in[BETA]);
}
