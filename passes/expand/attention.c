/* ONNX Runtime's Attention and MultiHeadAttention. */
#include <float.h>
#include <math.h>

#include "passes/expand/ops.h"
#include "passes/shapes/shapes.h"

enum { QUERY, KEY, VALUE, PARTS };

typedef struct {
    kiln_value *parts[PARTS]; /* Each [batch, length, width]. */
    int64_t widths[PARTS];
    kiln_value *bias;        /* Of the three, joined; or NULL. */
    kiln_value *keys;        /* [batch, new keys, any]. */
    kiln_value *past[PARTS]; /* [batch, heads, length, size]; or NULL. */
    bool is_split;           /* The keys and values are so too, and have their bias. */
    kiln_value *keep; /* [batch, (queries,) keys], positive where a key counts; bounds; or NULL. */
    kiln_value *score_bias; /* Or NULL. */
} operands;

static bool can_expand(const kiln_node *node, const operands *o)
{
    int64_t heads = kiln_node_int(node, "num_heads", 0);
    for (int part = 0; part < PARTS; part++)
        if (heads < 1 || o->widths[part] < 1 || o->widths[part] > INT32_MAX ||
            o->widths[part] % heads)
            return false;
    int rank = o->keep ? o->keep->type.rank : 2;
    return o->widths[QUERY] == o->widths[KEY] && !kiln_node_int(node, "do_rotary", 0) &&
           (rank == 2 || rank == 3 || (rank == 1 && !o->past[KEY] && !o->is_split));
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
    kiln_value *positions = kiln_emit_positions(node, keys, 1);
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
    return KILN_EMIT_FP32(node, "Unsqueeze", bias,
                          o->keep->type.rank == 3 ? KILN_INTS(node, 1) : KILN_INTS(node, 1, 2));
}

static kiln_value *length_of(kiln_node *node, kiln_value *heads)
{
    kiln_value *shape = KILN_EMIT(node, "Shape", KILN_INT64, heads);
    return KILN_EMIT(node, "Gather", KILN_INT64, shape, KILN_INTS(node, 2));
}

static bool has_a_key_for_each_query(const kiln_node *node, const operands *o)
{
    const kiln_value *queries = kiln_node_input(node, 0);
    if (queries == o->keys)
        return true;
    kiln_shapes *shapes = kiln_shapes_create(node->graph->model);
    bool is_sure =
        kiln_same_dim(kiln_shape_of(shapes, queries), 1, kiln_shape_of(shapes, o->keys), -2);
    kiln_shapes_destroy(shapes);
    return is_sure;
}

static kiln_value *open_last_row(kiln_node *node, kiln_value *seen, kiln_value *queries)
{
    kiln_value *rows = KILN_EMIT(node, "Unsqueeze", KILN_INT64,
                                 kiln_emit_positions(node, queries, 2), KILN_INTS(node, 1));
    kiln_value *last =
        KILN_EMIT(node, "Sub", KILN_INT64, length_of(node, queries), KILN_INTS(node, 1));
    return KILN_EMIT(node, "Or", KILN_BOOL, seen, KILN_EMIT(node, "Equal", KILN_BOOL, rows, last));
}

/* A query sees the cache, and the new keys up to its own. The last sees all, however many. */
static kiln_value *hide_future(kiln_node *node, const operands *o, kiln_value *const split[],
                               kiln_value *scores)
{
    kiln_value *sizes =
        kiln_emit_concat(node, length_of(node, split[QUERY]), length_of(node, split[KEY]), 0);
    kiln_value *yes = kiln_constant_create(node->graph, "yes", KILN_BOOL, 0, NULL, &(bool){true});
    kiln_value *operand[] = {KILN_EMIT(node, "Expand", KILN_BOOL, yes, sizes), NULL};
    if (o->past[KEY])
        operand[1] = KILN_EMIT(node, "Squeeze", KILN_INT64, length_of(node, o->past[KEY]));
    kiln_value *seen =
        kiln_node_emit(node->graph, node, "Trilu", KILN_BOOL, operand[1] ? 2 : 1, operand);
    kiln_node_set_int(seen->producer, "upper", 0);
    if (!has_a_key_for_each_query(node, o))
        seen = open_last_row(node, seen, split[QUERY]);
    return KILN_EMIT_FP32(node, "Where", seen, scores,
                          kiln_constant_float(node->graph, "hidden", -FLT_MAX));
}

static const int64_t by_head[] = {0, 2, 1, 3};

/* To [batch, heads, length, size], with the cache in front. */
static void split_heads(kiln_node *node, const operands *o, kiln_value *split[])
{
    int64_t heads = kiln_node_int(node, "num_heads", 1);
    for (int part = 0; part < PARTS; part++) {
        kiln_value *x = o->parts[part];
        if (part == QUERY || !o->is_split) {
            x = kiln_emit_add(node, x, cut(node, o->bias, o, part));
            x = KILN_EMIT_FP32(node, "Reshape", x,
                               KILN_INTS(node, 0, 0, heads, o->widths[part] / heads));
            x = kiln_emit_transpose(node, x, 4, by_head);
        }
        split[part] = o->past[part] ? kiln_emit_concat(node, o->past[part], x, 2) : x;
    }
}

static kiln_value *attend(kiln_node *node, const operands *o, kiln_value *const split[])
{
    int64_t head_size = o->widths[QUERY] / kiln_node_int(node, "num_heads", 1);
    float scale = kiln_node_float(node, "scale", 0);
    kiln_value *columns = kiln_emit_transpose(node, split[KEY], 4, (int64_t[]){0, 1, 3, 2});
    kiln_value *scores = KILN_EMIT_FP32(node, "MatMul", split[QUERY], columns);
    scores = kiln_emit_scale(node, scores, scale != 0 ? scale : 1 / sqrtf((float)head_size));
    scores = kiln_emit_add(node, scores, o->score_bias);
    scores = kiln_emit_add(node, scores, o->keep ? padding_bias(node, o) : NULL);
    if (kiln_node_int(node, "unidirectional", 0))
        scores = hide_future(node, o, split, scores);
    kiln_value *weights = KILN_EMIT_FP32(node, "Softmax", scores);
    kiln_value *mixed = KILN_EMIT_FP32(node, "MatMul", weights, split[VALUE]);
    return KILN_EMIT_FP32(node, "Reshape", kiln_emit_transpose(node, mixed, 4, by_head),
                          KILN_INTS(node, 0, 0, o->widths[VALUE]));
}

/* Its cache has the keys and the values along a first axis of two. */
kiln_value *kiln_expand_attention(kiln_node *node)
{
    enum { X, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS, PAST_LENGTH };
    kiln_value *weights = kiln_node_input(node, WEIGHTS), *past = kiln_node_input(node, PAST);
    const kiln_attribute *widths = kiln_node_attribute(node, "qkv_hidden_sizes");
    operands o = {.bias = kiln_node_input(node, BIAS),
                  .keys = kiln_node_input(node, X),
                  .past[KEY] = past,
                  .keep = kiln_node_input(node, MASK),
                  .score_bias = kiln_node_input(node, SCORE_BIAS)};
    if (widths && (widths->kind != KILN_ATTRIBUTE_INTS || widths->count != PARTS))
        return NULL;
    for (int part = 0; part < PARTS; part++)
        o.widths[part] = widths ? widths->ints[part] : kiln_value_dim(weights, 1) / PARTS;
    if (!can_expand(node, &o) || kiln_has_inputs_from(node, PAST_LENGTH))
        return NULL;
    for (int part = 0; part < PARTS; part++)
        o.parts[part] = KILN_EMIT_FP32(node, "MatMul", o.keys, cut(node, weights, &o, part));
    for (int64_t half = 0; past && half < 2; half++)
        o.past[KEY + half] =
            KILN_EMIT_FP32(node, "Gather", past,
                           kiln_constant_create(node->graph, "half", KILN_INT64, 0, NULL, &half));

    kiln_value *split[PARTS];
    split_heads(node, &o, split);
    if (kiln_reads_outputs_from(node, 1)) {
        kiln_value *keys = KILN_EMIT_FP32(node, "Unsqueeze", split[KEY], KILN_INTS(node, 0));
        kiln_value *values = KILN_EMIT_FP32(node, "Unsqueeze", split[VALUE], KILN_INTS(node, 0));
        kiln_hand_over(node, 1, kiln_emit_concat(node, keys, values, 0));
    }
    return attend(node, &o, split);
}

kiln_value *kiln_expand_multi_head_attention(kiln_node *node)
{
    enum { BIAS = PARTS, MASK, SCORE_BIAS, PAST_KEYS, PAST_VALUES, PAST_LENGTH };
    operands o = {
        .bias = kiln_node_input(node, BIAS),
        .keys = kiln_node_input(node, KEY),
        .past = {NULL, kiln_node_input(node, PAST_KEYS), kiln_node_input(node, PAST_VALUES)},
        .is_split = kiln_node_input(node, KEY)->type.rank == 4,
        .keep = kiln_node_input(node, MASK),
        .score_bias = kiln_node_input(node, SCORE_BIAS)};
    int64_t heads = KILN_MIN(kiln_node_int(node, "num_heads", 0), INT32_MAX);
    for (int part = 0; part < PARTS; part++) {
        const kiln_value *x = o.parts[part] = kiln_node_input(node, (size_t)part);
        int rank = part != QUERY && o.is_split ? 4 : 3;
        int64_t last = x->type.rank == rank ? KILN_MIN(kiln_value_dim(x, -1), INT32_MAX) : 0;
        o.widths[part] = rank == 4 ? KILN_MAX(heads, 0) * last : last;
    }
    if (!can_expand(node, &o) || !o.past[KEY] != !o.past[VALUE] ||
        kiln_has_inputs_from(node, o.is_split ? PAST_KEYS : PAST_LENGTH) ||
        kiln_reads_outputs_from(node, o.is_split ? KEY : PARTS))
        return NULL;
    kiln_value *split[PARTS];
    split_heads(node, &o, split);
    for (size_t part = KEY; part < PARTS && !o.is_split; part++)
        split[part] = kiln_hand_over(node, part, split[part]);
    return attend(node, &o, split);
}
