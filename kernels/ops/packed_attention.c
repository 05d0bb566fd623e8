/* The definition of PackedAttention. */
#include <math.h>

#include "kernels/ops/families.h"
#include "kernels/reference/packed_attention.h"

enum { MAX_HEAD_SIZE = 256 }; /* The CPU's kernel keeps a block of queries on the stack. */

static const char *const query_names[] = {"all", "first", "last", NULL};

static const kiln_op_field fields[] = {
    KILN_FIELD(packed, heads, KILN_FIELD_INT),
    KILN_FIELD(packed, kv_heads, KILN_FIELD_INT),
    KILN_FIELD(packed, head_size, KILN_FIELD_INT),
    KILN_FIELD(packed, scale, KILN_FIELD_FLOAT),
    KILN_FIELD(packed, fill, KILN_FIELD_FLOAT),
    KILN_FIELD(packed, has_keep, KILN_FIELD_BOOL),
    KILN_FIELD(packed, has_mask, KILN_FIELD_BOOL),
    KILN_FIELD(packed, zero_empty_rows, KILN_FIELD_BOOL),
    KILN_NAMED_FIELD(packed, queries, query_names),
};

static const kiln_op_input slots[KILN_PACKED_INPUT_COUNT] = {
    {.name = "x"}, {.name = "kept"}, {.name = "keep"}, {.name = "mask"}};

static const char *const outputs[] = {"y"};

static bool has_input(const kiln_op_spec *spec, size_t slot)
{
    return slot == KILN_PACKED_KEEP   ? spec->packed.has_keep
           : slot == KILN_PACKED_MASK ? spec->packed.has_mask
                                      : true;
}

static bool is_valid(const kiln_op_spec *spec)
{
    const kiln_packed_attention_spec *s = &spec->packed;
    return s->kv_heads >= 1 && s->kv_heads <= s->heads && s->heads <= KILN_ATTENTION_MAX_HEADS &&
           s->heads % s->kv_heads == 0 && s->head_size >= 1 && s->head_size <= MAX_HEAD_SIZE &&
           (s->has_keep || s->has_mask) && isfinite(s->scale) && s->fill < INFINITY &&
           kiln_body_can_hold(s->scale) && kiln_body_can_hold(s->fill);
}

/* x is read as `pieces`, one for each head of each token, so that one Gather both pads an operand
 * and splits its heads. A dropped token repeats the kept one before it. What depends on the masks
 * alone is the same in every layer, and the runtime computes it once. */
static void write_places(const kiln_packed_attention_spec *s, kiln_buffer *text)
{
    kiln_buffer_printf(text,
                       "flat = Constant <value_ints = [-1]> ()\n"
                       "zero = Constant <value_int = 0> ()\n"
                       "one = Constant <value_int = 1> ()\n"
                       "second_axis = Constant <value_ints = [1]> ()\n"
                       "third_axis = Constant <value_ints = [2]> ()\n"
                       "middle_axes = Constant <value_ints = [1, 2]> ()\n"
                       "per_token = Constant <value_int = %d> ()\n"
                       "piece_shape = Constant <value_ints = [-1, %d]> ()\n"
                       "pieces = Reshape (x, piece_shape)\n"
                       "seen = Unsqueeze (kept, middle_axes)\n"
                       "by_head = Unsqueeze (kept, second_axis)\n"
                       "grid = Shape (by_head)\n"
                       "all_kept = Reshape (kept, flat)\n"
                       "ones = Cast <to = 7> (all_kept)\n"
                       "counts = CumSum (ones, zero)\n"
                       "rows = Sub (counts, one)\n"
                       "starts = Mul (rows, per_token)\n"
                       "places = Reshape <allowzero = 1> (starts, grid)\n",
                       s->heads + 2 * s->kv_heads, s->head_size);
    if (s->queries != KILN_QUERIES_ALL)
        kiln_buffer_printf(text,
                           "from = Constant <value_ints = [%s]> ()\n"
                           "to = Constant <value_ints = [%s]> ()\n",
                           s->queries == KILN_QUERIES_FIRST ? "0" : "-1",
                           s->queries == KILN_QUERIES_FIRST ? "1" : "9223372036854775807");
}

/* Defines asked_NAME: the part of NAME, whose third axis is the queries', that gets a result. */
static void write_asked(const kiln_packed_attention_spec *s, const char *name, kiln_buffer *text)
{
    kiln_buffer_printf(text,
                       s->queries == KILN_QUERIES_ALL
                           ? "asked_%1$s = Identity (%1$s)\n"
                           : "asked_%1$s = Slice (%1$s, from, to, third_axis)\n",
                       name);
}

/* Defines NAME_heads, of [batch, heads, length, head_size]. */
static void write_operand(const kiln_packed_attention_spec *s, char name, int first, int heads,
                          kiln_buffer *text)
{
    kiln_buffer_printf(text, "%c_own = Constant <value = int64[%d, 1] {%d", name, s->heads, first);
    for (int head = 1; head < s->heads; head++)
        kiln_buffer_printf(text, ", %d", first + head / (s->heads / heads));
    kiln_buffer_printf(text,
                       "}> ()\n"
                       "%1$c_places = Add (%2$s, %1$c_own)\n"
                       "%1$c_heads = Gather (pieces, %1$c_places)\n",
                       name, name == 'q' ? "asked_places" : "places");
}

/* From `scaled` to `scores`, where a dropped key has −infinity. */
static void write_scores(const kiln_packed_attention_spec *s, kiln_buffer *text)
{
    kiln_body_float(text, "bottom", -INFINITY);
    if (s->has_keep) {
        write_asked(s, "keep", text);
        kiln_body_float(text, "fill", s->fill);
        kiln_buffer_printf(text, "both = And (asked_keep, seen)\n"
                                 "filler = Where (seen, fill, bottom)\n"
                                 "filled = Where (both, scaled, filler)\n");
    }
    if (s->has_mask) {
        write_asked(s, "mask", text);
        kiln_buffer_printf(text,
                           "bias = Where (seen, asked_mask, bottom)\nscores = Add (%s, bias)\n",
                           s->has_keep ? "filled" : "scaled");
    } else {
        kiln_buffer_printf(text, "scores = Identity (filled)\n");
    }
}

/* From `result`, of [batch, heads, queries, head_size], to y. */
static void write_result(const kiln_packed_attention_spec *s, kiln_buffer *text)
{
    int width = s->heads * s->head_size;
    if (s->queries != KILN_QUERIES_ALL) {
        kiln_buffer_printf(text,
                           "y_shape = Constant <value_ints = [-1, 1, %d]> ()\n"
                           "y = Reshape (result, y_shape)\n",
                           width);
        return;
    }
    kiln_buffer_printf(text,
                       "heads = Constant <value_int = %1$d> ()\n"
                       "stretch = Constant <value_ints = [1, %1$d, 1]> ()\n"
                       "token_shape = Constant <value_ints = [-1, %1$d]> ()\n"
                       "y_shape = Constant <value_ints = [-1, %2$d]> ()\n"
                       "tokens = Size (kept)\n"
                       "piece_count = Mul (tokens, heads)\n"
                       "numbers = Range (zero, piece_count, one)\n"
                       "head_grid = Mul (grid, stretch)\n"
                       "head_major = Reshape <allowzero = 1> (numbers, head_grid)\n"
                       "token_major = Transpose <perm = [0, 2, 1]> (head_major)\n"
                       "by_token = Reshape (token_major, token_shape)\n"
                       "y_places = Compress <axis = 0> (by_token, all_kept)\n"
                       "y_pieces = Reshape (result, piece_shape)\n"
                       "y_heads = Gather (y_pieces, y_places)\n"
                       "y = Reshape (y_heads, y_shape)\n",
                       s->heads, width);
}

static void write_body(const kiln_op_spec *spec, kiln_buffer *text)
{
    const kiln_packed_attention_spec *s = &spec->packed;
    write_places(s, text);
    write_asked(s, "places", text);
    write_operand(s, 'q', 0, s->heads, text);
    write_operand(s, 'k', s->heads, s->kv_heads, text);
    write_operand(s, 'v', s->heads + s->kv_heads, s->kv_heads, text);
    kiln_body_float(text, "factor", s->scale);
    kiln_buffer_printf(text, "k_across = Transpose <perm = [0, 1, 3, 2]> (k_heads)\n"
                             "product = MatMul (q_heads, k_across)\n"
                             "scaled = Mul (product, factor)\n");
    write_scores(s, text);
    kiln_buffer_printf(text, "weights = Softmax <axis = -1> (scores)\n"
                             "mixed = MatMul (weights, v_heads)\n");
    if (s->zero_empty_rows) {
        kiln_body_float(text, "nothing", 0);
        kiln_buffer_printf(text, "highest = ReduceMax (scores, flat)\n"
                                 "empty = Equal (highest, bottom)\n"
                                 "result = Where (empty, nothing, mixed)\n");
    } else {
        kiln_buffer_printf(text, "result = Identity (mixed)\n");
    }
    write_result(s, text);
}

/* As if no token were dropped. */
static double multiply_adds(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    (void)spec;
    const kiln_tensor *kept = &inputs[KILN_PACKED_KEPT];
    return 2 * (kept->rank == 2 ? (double)kept->dims[1] : 1);
}

static bool is_lowered(const kiln_op_spec *spec)
{
    (void)spec;
    return false;
}

const kiln_op_family kiln_packed_attention_family = {
    .name = "PackedAttention",
    .fields = fields,
    .field_count = KILN_COUNT(fields),
    .inputs = slots,
    .input_count = KILN_COUNT(slots),
    .outputs = outputs,
    .output_count = kiln_op_one_output,
    .has_input = has_input,
    .is_valid = is_valid,
    .write_body = write_body,
    .resolve = kiln_packed_attention_resolve,
    .reference = kiln_packed_attention_reference,
    .multiply_adds = multiply_adds,
    .is_lowered = is_lowered,
    .runs_on = {[KILN_DEVICE_CPU] = kiln_op_always},
};

kiln_attention_spec kiln_packed_as_attention(const kiln_packed_attention_spec *s)
{
    return (kiln_attention_spec){
        .dtype = KILN_FLOAT32,
        .heads = s->heads,
        .kv_heads = s->kv_heads,
        .head_size = s->head_size,
        .value_size = s->head_size,
        .k_offset = s->heads * s->head_size,
        .v_offset = (s->heads + s->kv_heads) * s->head_size,
        .scale = s->scale,
        .fill = s->fill,
        .has_keep = s->has_keep,
        .has_mask = s->has_mask,
        .zero_empty_rows = s->zero_empty_rows,
    };
}
