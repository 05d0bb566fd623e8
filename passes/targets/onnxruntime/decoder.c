/* A decoder's attention on the runtime's GroupQueryAttention and RotaryEmbedding. Both take their
 * heads side by side in rows. What the layers compute alike is merged afterwards. */
#include <float.h>
#include <string.h>

#include "passes/targets/onnxruntime/spell.h"

enum { HEAD_SIZE_STEP = 8 };

static const int64_t swap_heads[] = {0, 2, 1, 3};

static kiln_value *emit_swap(kiln_node *at, kiln_value *x)
{
    kiln_value *swapped = KILN_EMIT(at, "Transpose", KILN_FLOAT32, x);
    kiln_node_set_ints(swapped->producer, "perm", KILN_COUNT(swap_heads), swap_heads);
    return swapped;
}

/* The rows that `heads` was split from by spell_rotary, or NULL. */
static kiln_value *rotated_rows(const kiln_value *heads)
{
    const kiln_node *swap = kiln_produced_by(heads, "Transpose");
    const kiln_node *split = swap ? kiln_produced_by(kiln_node_input(swap, 0), "Reshape") : NULL;
    kiln_value *rows = split ? kiln_node_input(split, 0) : NULL;
    bool is_ours = rows && rows->producer && *rows->producer->domain &&
                   strcmp(rows->producer->op_type, "RotaryEmbedding") == 0;
    return is_ours ? rows : NULL;
}

static kiln_value *emit_rows(kiln_node *at, kiln_value *x, kiln_layout layout, int64_t offset,
                             int64_t width)
{
    if (layout == KILN_LAYOUT_ROWS)
        return !offset && kiln_value_dim(x, -1) == width
                   ? x
                   : KILN_EMIT(at, "Slice", KILN_FLOAT32, x, KILN_INTS(at, offset),
                               KILN_INTS(at, offset + width), KILN_INTS(at, 2));
    return rotated_rows(x) ? rotated_rows(x)
                           : KILN_EMIT(at, "Reshape", KILN_FLOAT32, emit_swap(at, x),
                                       KILN_INTS(at, 0, 0, width));
}

/* Makes the node's first output, which is in rows now, into the heads that `y` was. */
static void split_after(kiln_node *node, int64_t heads, int64_t size)
{
    kiln_value *y = kiln_node_output(node, 0), *rows = kiln_value_create(node->graph, "rows");
    rows->type.dtype = KILN_FLOAT32;
    kiln_node_set_output(node, 0, rows);
    kiln_node *mark = kiln_node_mark_after(node);
    rows = KILN_EMIT(mark, "Reshape", KILN_FLOAT32, rows, KILN_INTS(mark, 0, 0, heads, size));
    kiln_node_set_output(emit_swap(mark, rows)->producer, 0, y);
    kiln_node_remove(mark);
}

/* The batch and the length, or one of them. */
static kiln_value *emit_sizes(kiln_node *at, const char *input, int start, int end)
{
    kiln_value *sizes =
        KILN_EMIT(at, "Shape", KILN_INT64, kiln_model_value(at->graph->model, input));
    kiln_node_set_int(sizes->producer, "start", start);
    kiln_node_set_int(sizes->producer, "end", end);
    return sizes;
}

static kiln_value *emit_joined(kiln_node *at, kiln_value *first, kiln_value *second)
{
    kiln_value *joined = KILN_EMIT(at, "Concat", KILN_INT64, first, second);
    kiln_node_set_int(joined->producer, "axis", 0);
    return joined;
}

/* Is it [batch, 1, length, size], with one half of the last axis repeated in the other? */
static bool has_equal_halves(const kiln_value *table)
{
    const kiln_node *node = kiln_produced_by(table, "Unsqueeze");
    double number;
    if (!node || table->type.rank != 4 || !kiln_is_scalar(kiln_node_input(node, 1), &number) ||
        number != 1)
        return false;
    do
        node = kiln_node_input(node, 0)->producer;
    while (kiln_node_is_among(node, "Cos Sin Cast") ||
           (kiln_node_is(node, "Mul") && kiln_is_scalar(kiln_node_input(node, 1), &number)));
    return kiln_node_is(node, "Concat") && node->inputs.count == 2 &&
           kiln_node_input(node, 0) == kiln_node_input(node, 1) &&
           (kiln_node_int(node, "axis", 0) + 3) % 3 == 2;
}

/* The op looks its angles up by position, so each token gets a row and a position of its own. */
static kiln_value *emit_lookup(kiln_node *at, kiln_value *table, int64_t half)
{
    kiln_value *first = KILN_EMIT(at, "Slice", KILN_FLOAT32, kiln_node_input(table->producer, 0),
                                  KILN_INTS(at, 0), KILN_INTS(at, half), KILN_INTS(at, 2));
    kiln_value *shape = emit_joined(at, emit_sizes(at, "input_ids", 0, 2), KILN_INTS(at, half));
    return KILN_EMIT(at, "Reshape", KILN_FLOAT32,
                     KILN_EMIT(at, "Expand", KILN_FLOAT32, first, shape), KILN_INTS(at, -1, half));
}

static kiln_value *emit_positions(kiln_node *at)
{
    kiln_value *ids = kiln_model_value(at->graph->model, "input_ids");
    kiln_value *zero = kiln_constant_create(at->graph, "zero", KILN_INT64, 0, NULL, &(int64_t){0});
    kiln_value *one = kiln_constant_create(at->graph, "one", KILN_INT64, 0, NULL, &(int64_t){1});
    kiln_value *all =
        KILN_EMIT(at, "Range", KILN_INT64, zero, KILN_EMIT(at, "Size", KILN_INT64, ids), one);
    return KILN_EMIT(at, "Reshape", KILN_INT64, all, emit_sizes(at, "input_ids", 0, 2));
}

/* Its only reader is an attention, whose `heads` and rows it therefore has. */
static void spell_rotary(kiln_value *y, int heads)
{
    kiln_node *node = y->producer;
    if (!kiln_node_is_fused(node, KILN_FAMILY_ROTARY) || !kiln_value_only_user(y))
        return;
    kiln_rotary_spec s = node->fused->rotary;
    kiln_value *cos = kiln_node_input(node, KILN_ROTARY_COS);
    kiln_value *sin = kiln_node_input(node, KILN_ROTARY_SIN);
    if (s.interleaved || !has_equal_halves(cos) || !has_equal_halves(sin))
        return;
    kiln_value *inputs[4];
    inputs[0] = emit_rows(node, kiln_node_input(node, KILN_ROTARY_X), s.layout, s.offset,
                          (int64_t)heads * s.size);
    inputs[1] = emit_positions(node);
    inputs[2] = emit_lookup(node, cos, s.size / 2);
    inputs[3] = emit_lookup(node, sin, s.size / 2);
    kiln_node_become(node, "RotaryEmbedding", KILN_COUNT(inputs), inputs);
    node->domain = KILN_CONTRIB_DOMAIN;
    kiln_node_set_int(node, "num_heads", heads);
    split_after(node, heads, s.size);
}

/* A row of padding is hidden whole, and must not become NaN: the next layer would mix that in. */
static kiln_value *emit_bias(kiln_node *at, kiln_value *mask, kiln_value *total)
{
    kiln_value *cut =
        KILN_EMIT(at, "Slice", KILN_FLOAT32, mask, KILN_INTS(at, 0), total, KILN_INTS(at, -1));
    kiln_value *least = kiln_constant_float(at->graph, "least", -FLT_MAX / 2);
    kiln_value *finite = KILN_EMIT(at, "Max", KILN_FLOAT32, cut, least);
    kiln_value *rows = emit_joined(at, KILN_INTS(at, 1, 1), emit_sizes(at, "input_ids", 1, 2));
    return KILN_EMIT(at, "Expand", KILN_FLOAT32, finite, emit_joined(at, rows, total));
}

bool kiln_ort_spell_cached_attention(kiln_node *node)
{
    enum { PAST = 3, LAST_KEYS = 5, TOTAL, BIAS = 10, INPUT_COUNT };
    kiln_attention_spec s = node->fused->attention;
    if (s.has_keep || !(s.causal ? s.fill <= -FLT_MAX / 2 : s.has_mask) ||
        s.head_size != s.value_size || s.head_size % HEAD_SIZE_STEP)
        return false;
    const kiln_layout layouts[] = {s.q_layout, s.k_layout, s.v_layout};
    const int offsets[] = {s.q_offset, s.k_offset, s.v_offset};
    kiln_value *inputs[INPUT_COUNT] = {0};
    for (size_t slot = KILN_ATTENTION_Q; slot <= KILN_ATTENTION_V; slot++) {
        int heads = slot == KILN_ATTENTION_Q ? s.heads : s.kv_heads;
        spell_rotary(kiln_node_input(node, slot), heads);
        inputs[slot] = emit_rows(node, kiln_node_input(node, slot), layouts[slot], offsets[slot],
                                 (int64_t)heads * s.head_size);
    }
    inputs[PAST] = kiln_node_input(node, KILN_CACHED_PAST_K);
    inputs[PAST + 1] = kiln_node_input(node, KILN_CACHED_PAST_V);
    kiln_value *total = emit_sizes(node, kiln_node_input(node, KILN_CACHED_SPAN)->name, 1, 2);
    kiln_value *last = KILN_EMIT(node, "Sub", KILN_INT64, total, KILN_INTS(node, 1));
    last = KILN_EMIT(node, "Expand", KILN_INT64, last, emit_sizes(node, "input_ids", 0, 1));
    inputs[LAST_KEYS] = kiln_emit_cast(node, last, KILN_INT32);
    inputs[TOTAL] = kiln_emit_cast(node, KILN_EMIT(node, "Squeeze", KILN_INT64, total), KILN_INT32);
    if (s.has_mask)
        inputs[BIAS] = emit_bias(node, kiln_node_input(node, KILN_ATTENTION_MASK), total);

    kiln_node_become(node, "GroupQueryAttention", s.has_mask ? INPUT_COUNT : TOTAL + 1, inputs);
    node->domain = KILN_CONTRIB_DOMAIN;
    kiln_node_set_int(node, "num_heads", s.heads);
    kiln_node_set_int(node, "kv_num_heads", s.kv_heads);
    kiln_node_set_float(node, "scale", s.scale);
    if (s.y_layout == KILN_LAYOUT_HEADS)
        split_after(node, s.heads, s.value_size);
    return true;
}
