/* ONNX's own Attention, of opset 23 on, becomes Kiln's. */
#include <float.h>
#include <math.h>

#include "passes/fuse/attention.h"

enum { MASK = 3, PAST_KEYS, PAST_VALUES, KEY_LENGTHS };
enum { PRESENT_KEYS = 1, PRESENT_VALUES, SCORES };

static bool check_options(kiln_match *m, const kiln_node *node, int rank)
{
    bool has_past = kiln_node_input(node, PAST_KEYS) && kiln_node_input(node, PAST_VALUES);
    if (kiln_node_input(node, 0)->type.dtype != KILN_FLOAT32 ||
        kiln_node_int(node, "softmax_precision", KILN_FLOAT32) != KILN_FLOAT32)
        return KILN_DECLINE(m, "it is not fp32");
    if (kiln_node_float(node, "softcap", 0) != 0 || kiln_node_input(node, KEY_LENGTHS))
        return KILN_DECLINE(m, "it caps its scores or takes the keys' lengths");
    if (kiln_value_is_read(kiln_node_output(node, SCORES)))
        return KILN_DECLINE(m, "its scores are used");
    for (size_t i = 0; i < 3; i++)
        if (kiln_match_shape(m, kiln_node_input(node, i))->rank != rank || rank < 3 || rank > 4)
            return KILN_DECLINE(m, "q, k and v are not known to have 4 axes each, or 3");
    for (size_t i = 0; i < 2; i++)
        if ((!has_past || rank != 4) &&
            (kiln_node_input(node, PAST_KEYS + i) ||
             kiln_value_is_read(kiln_node_output(node, PRESENT_KEYS + i))))
            return KILN_DECLINE(m, "its cache is not simply joined to its keys and values");
    return true;
}

/* ONNX Runtime hides a key with the lowest float, so a row with none left gives their mean. */
static bool describe_masks(kiln_match *m, const kiln_node *node, kiln_attention_spec *spec)
{
    const kiln_value *mask = kiln_node_input(node, MASK);
    spec->causal = kiln_node_int(node, "is_causal", 0);
    spec->has_keep = mask && mask->type.dtype == KILN_BOOL;
    spec->has_mask = mask && mask->type.dtype == KILN_FLOAT32;
    spec->fill = spec->causal || spec->has_keep ? -FLT_MAX : 0;
    if (mask && !spec->has_keep && (!spec->has_mask || spec->causal))
        return KILN_DECLINE(m, "its mask is neither boolean nor the only one and fp32");
    if (spec->causal && !kiln_same_dim(kiln_match_shape(m, kiln_node_input(node, 0)), -2,
                                       kiln_match_shape(m, kiln_node_input(node, 1)), -2))
        return KILN_DECLINE(m, "it is causal, and may have more or fewer queries than new keys");
    return true;
}

static kiln_heads read_operand(const kiln_match *m, const kiln_node *node, size_t slot,
                               unsigned flags)
{
    kiln_heads h = kiln_heads_trace(m, kiln_node_input(node, slot), flags, 0);
    if (h.rank == 3) {
        h.heads = kiln_node_int(node, slot ? "kv_num_heads" : "q_num_heads", 0);
        bool divides = h.heads > 0 && h.heads <= KILN_ATTENTION_MAX_HEADS && h.size % h.heads == 0;
        h.size = divides ? h.size / h.heads : -1;
    }
    return h;
}

/* Joins the cache outside the op, and makes `h` read the result. */
static void join_past(kiln_node *node, size_t index, kiln_heads *h)
{
    kiln_value *past = kiln_node_input(node, PAST_KEYS + index);
    kiln_node *concat =
        KILN_EMIT(node, "Concat", KILN_FLOAT32, past, kiln_node_input(node, 1 + index))->producer;
    kiln_node_set_int(concat, "axis", 2);
    if (kiln_node_output(node, PRESENT_KEYS + index))
        kiln_node_set_output(concat, 0, kiln_node_output(node, PRESENT_KEYS + index));
    *h = (kiln_heads){kiln_node_output(concat, 0), 4, {0, 1, 2, 3}, h->heads, h->size, .scale = 1};
}

static bool fuse_attention_op(kiln_match *m, kiln_node *node)
{
    kiln_attention a = {.mix = node, .queries = kiln_node_input(node, 0)};
    kiln_attention_spec *spec = &a.spec.attention;
    if (node->fused || !check_options(m, node, kiln_match_shape(m, a.queries)->rank) ||
        !describe_masks(m, node, spec))
        return false;
    bool has_past = kiln_node_input(node, PAST_KEYS) != NULL;
    a.q = read_operand(m, node, 0, 0);
    a.k = read_operand(m, node, 1, has_past ? 0 : KILN_HEADS_GROUPED);
    a.v = read_operand(m, node, 2, has_past ? 0 : KILN_HEADS_GROUPED);
    spec->scale = kiln_node_float(node, "scale", 1 / sqrtf((float)KILN_MAX(a.q.size, 1)));
    if (has_past) /* They will be read after the join, and not where the tracing ended. */
        a.k.offset = a.v.offset = 0;
    if (!kiln_attention_describe(m, &a))
        return false;

    if (has_past) {
        join_past(node, 0, &a.k);
        join_past(node, 1, &a.v);
    }
    kiln_value *inputs[KILN_ATTENTION_INPUT_COUNT] = {0};
    inputs[spec->has_keep ? KILN_ATTENTION_KEEP : KILN_ATTENTION_MASK] =
        kiln_node_input(node, MASK);
    for (; node->outputs.count > 1; node->outputs.count--)
        kiln_node_set_output(node, node->outputs.count - 1, NULL);
    kiln_attention_rewrite(m, &a, inputs);
    return true;
}

const kiln_rule kiln_fuse_attention_op = {"fuse-attention", "Attention", fuse_attention_op};
