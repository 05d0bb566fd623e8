/* ONNX Runtime's Attention and MultiHeadAttention, as encoders use them: without a cache. */
#include <math.h>

#include "passes/expand/ops.h"

enum { QUERY, KEY, VALUE, PARTS };

typedef struct {
    kiln_value *parts[PARTS]; /* Each [batch, length, width]. */
    int64_t widths[PARTS];
    kiln_value *bias; /* Of the three, joined; or NULL. */
    kiln_value *keys; /* [batch, keys, any]. */
    kiln_value *keep; /* [batch, keys], positive where a key counts; or their bounds; or NULL. */
    kiln_value *score_bias; /* Or NULL. */
} operands;

static bool can_expand(const kiln_node *node, const operands *o)
{
    int64_t heads = kiln_node_int(node, "num_heads", 0);
    for (int part = 0; part < PARTS; part++)
        if (heads < 1 || o->widths[part] < 1 || o->widths[part] > INT32_MAX ||
            o->widths[part] % heads)
            return false;
    return o->widths[QUERY] == o->widths[KEY] &&
           (!o->keep || o->keep->type.rank == 1 || o->keep->type.rank == 2) &&
           !kiln_node_int(node, "unidirectional", 0) && !kiln_node_int(node, "do_rotary", 0) &&
           !kiln_reads_outputs_from(node, 1);
}

/* One part's columns of the joined weights or bias, or NULL if `joined` is. */
static kiln_value *cut(kiln_node *node, kiln_value *joined, const operands *o, int part)
{
    int64_t first = 0;
    for (int i = 0; i < part; i++)
        first += o->widths[i];
    return joined ? KILN_EMIT_FP32(node, "Slice", joined, KILN_INTS(node, first),
                                   KILN_INTS(node, first + o->widths[part]), KILN_INTS(node, -1))
                  : NULL;
}

/* `bounds` has each item's end, and then, if it is twice as long as the batch, each one's start. */
static kiln_value *within_bounds(kiln_node *node, kiln_value *bounds, kiln_value *keys)
{
    kiln_value *zero = KILN_INTS(node, 0), *shape = KILN_EMIT(node, "Shape", KILN_INT64, keys);
    kiln_value *batch = KILN_EMIT(node, "Gather", KILN_INT64, shape, zero);
    kiln_value *twice = KILN_EMIT(node, "Add", KILN_INT64, batch, batch);
    kiln_value *column = KILN_EMIT(node, "Unsqueeze", KILN_INT64,
                                   kiln_emit_cast(node, bounds, KILN_INT64), KILN_INTS(node, 1));
    kiln_value *doubled = KILN_EMIT(node, "Tile", KILN_INT64, column, KILN_INTS(node, 2, 1));
    kiln_value *has_starts =
        KILN_EMIT(node, "Equal", KILN_BOOL, KILN_EMIT(node, "Shape", KILN_INT64, bounds), twice);
    kiln_value *ends = KILN_EMIT(node, "Slice", KILN_INT64, column, zero, batch);
    kiln_value *starts =
        KILN_EMIT(node, "Where", KILN_INT64, has_starts,
                  KILN_EMIT(node, "Slice", KILN_INT64, doubled, batch, twice), zero);
    kiln_value *positions = kiln_emit_positions(node, keys);
    kiln_value *before_end = KILN_EMIT(node, "Less", KILN_BOOL, positions, ends);
    kiln_value *from_start = KILN_EMIT(node, "GreaterOrEqual", KILN_BOOL, positions, starts);
    kiln_value *kept = KILN_EMIT(node, "And", KILN_BOOL, before_end, from_start);

    /* With its sizes stated, later layers are seen to need the same mask. */
    kiln_value *sizes = KILN_EMIT(node, "Gather", KILN_INT64, shape, KILN_INTS(node, 0, 1));
    return KILN_EMIT(node, "Reshape", KILN_BOOL, kept, sizes);
}

/* The runtime adds a large negative number to a hidden key's score. */
static kiln_value *padding_bias(kiln_node *node, const operands *o)
{
    kiln_value *zero = kiln_constant_float(node->graph, "zero", 0);
    kiln_value *fill =
        kiln_constant_float(node->graph, "fill", kiln_node_float(node, "mask_filter_value", -1e4F));
    kiln_value *kept = o->keep->type.rank == 1
                           ? within_bounds(node, o->keep, o->keys)
                           : KILN_EMIT(node, "Greater", KILN_BOOL,
                                       kiln_emit_cast(node, o->keep, KILN_FLOAT32), zero);
    kiln_value *bias = KILN_EMIT_FP32(node, "Where", kept, zero, fill);
    return KILN_EMIT_FP32(node, "Unsqueeze", bias, KILN_INTS(node, 1, 2));
}

static kiln_value *attend(kiln_node *node, const operands *o)
{
    static const int64_t by_head[] = {0, 2, 1, 3}, by_column[] = {0, 2, 3, 1};
    int64_t heads = kiln_node_int(node, "num_heads", 1);
    kiln_value *split[PARTS];
    for (int part = 0; part < PARTS; part++) {
        kiln_value *x = kiln_emit_add(node, o->parts[part], cut(node, o->bias, o, part));
        x = KILN_EMIT_FP32(node, "Reshape", x,
                           KILN_INTS(node, 0, 0, heads, o->widths[part] / heads));
        split[part] = kiln_emit_transpose(node, x, 4, part == KEY ? by_column : by_head);
    }
    int64_t head_size = o->widths[QUERY] / heads;
    float scale = kiln_node_float(node, "scale", 0);
    kiln_value *scores = KILN_EMIT_FP32(node, "MatMul", split[QUERY], split[KEY]);
    scores = kiln_emit_scale(node, scores, scale != 0 ? scale : 1 / sqrtf((float)head_size));
    scores = kiln_emit_add(node, scores, o->score_bias);
    scores = kiln_emit_add(node, scores, o->keep ? padding_bias(node, o) : NULL);
    kiln_value *weights = KILN_EMIT_FP32(node, "Softmax", scores);
    kiln_value *mixed = KILN_EMIT_FP32(node, "MatMul", weights, split[VALUE]);
    return KILN_EMIT_FP32(node, "Reshape", kiln_emit_transpose(node, mixed, 4, by_head),
                          KILN_INTS(node, 0, 0, o->widths[VALUE]));
}

kiln_value *kiln_expand_attention(kiln_node *node)
{
    enum { X, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS, PAST_LENGTH };
    kiln_value *weights = kiln_node_input(node, WEIGHTS);
    const kiln_attribute *widths = kiln_node_attribute(node, "qkv_hidden_sizes");
    operands o = {.bias = kiln_node_input(node, BIAS),
                  .keys = kiln_node_input(node, X),
                  .keep = kiln_node_input(node, MASK),
                  .score_bias = kiln_node_input(node, SCORE_BIAS)};
    if (widths && (widths->kind != KILN_ATTRIBUTE_INTS || widths->count != PARTS))
        return NULL;
    for (int part = 0; part < PARTS; part++)
        o.widths[part] = widths ? widths->ints[part] : kiln_value_dim(weights, 1) / PARTS;
    if (!can_expand(node, &o) || kiln_node_input(node, PAST) ||
        kiln_has_inputs_from(node, PAST_LENGTH))
        return NULL;
    for (int part = 0; part < PARTS; part++)
        o.parts[part] =
            KILN_EMIT_FP32(node, "MatMul", kiln_node_input(node, X), cut(node, weights, &o, part));
    return attend(node, &o);
}

kiln_value *kiln_expand_multi_head_attention(kiln_node *node)
{
    enum { BIAS = PARTS, MASK, SCORE_BIAS, PAST };
    operands o = {.bias = kiln_node_input(node, BIAS),
                  .keys = kiln_node_input(node, KEY),
                  .keep = kiln_node_input(node, MASK),
                  .score_bias = kiln_node_input(node, SCORE_BIAS)};
    for (int part = 0; part < PARTS; part++) {
        o.parts[part] = kiln_node_input(node, (size_t)part);
        o.widths[part] = o.parts[part]->type.rank == 3 ? kiln_value_dim(o.parts[part], 2) : 0;
    }
    return can_expand(node, &o) && !kiln_has_inputs_from(node, PAST) ? attend(node, &o) : NULL;
}
