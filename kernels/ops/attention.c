/* The definition of Attention. */
#include <math.h>

#include "kernels/ops/families.h"
#include "kernels/reference/attention.h"

const char *const kiln_layout_names[] = {"rows", "heads", NULL};

const kiln_op_field kiln_attention_fields[] = {
    KILN_FIELD(attention, dtype, KILN_FIELD_INT),
    KILN_FIELD(attention, heads, KILN_FIELD_INT),
    KILN_FIELD(attention, kv_heads, KILN_FIELD_INT),
    KILN_FIELD(attention, head_size, KILN_FIELD_INT),
    KILN_FIELD(attention, value_size, KILN_FIELD_INT),
    KILN_NAMED_FIELD(attention, q_layout, kiln_layout_names),
    KILN_NAMED_FIELD(attention, k_layout, kiln_layout_names),
    KILN_NAMED_FIELD(attention, v_layout, kiln_layout_names),
    KILN_NAMED_FIELD(attention, y_layout, kiln_layout_names),
    KILN_FIELD(attention, q_offset, KILN_FIELD_INT),
    KILN_FIELD(attention, k_offset, KILN_FIELD_INT),
    KILN_FIELD(attention, v_offset, KILN_FIELD_INT),
    KILN_FIELD(attention, scale, KILN_FIELD_FLOAT),
    KILN_FIELD(attention, fill, KILN_FIELD_FLOAT),
    KILN_FIELD(attention, has_keep, KILN_FIELD_BOOL),
    KILN_FIELD(attention, has_mask, KILN_FIELD_BOOL),
    KILN_FIELD(attention, causal, KILN_FIELD_BOOL),
    KILN_FIELD(attention, zero_empty_rows, KILN_FIELD_BOOL),
    KILN_ADDED_FIELD(attention, may_round, KILN_FIELD_BOOL),
};
_Static_assert(KILN_COUNT(kiln_attention_fields) == KILN_ATTENTION_FIELD_COUNT + 1, "");

static const kiln_op_input slots[KILN_ATTENTION_INPUT_COUNT] = {
    {.name = "q", .follows_dtype = true},
    {.name = "k", .follows_dtype = true},
    {.name = "v", .follows_dtype = true},
    {.name = "keep"},
    {.name = "mask"},
};

static const char *const outputs[] = {"y"};

static bool has_input(const kiln_op_spec *spec, size_t slot)
{
    return slot == KILN_ATTENTION_KEEP   ? spec->attention.has_keep
           : slot == KILN_ATTENTION_MASK ? spec->attention.has_mask
                                         : true;
}

static bool operand_is_valid(kiln_layout layout, int offset, int heads, int size)
{
    return heads >= 1 && heads <= KILN_ATTENTION_MAX_HEADS && size >= 1 && offset >= 0 &&
           (layout == KILN_LAYOUT_ROWS || offset == 0) &&
           offset + (int64_t)heads * size <= INT32_MAX;
}

static bool is_valid(const kiln_op_spec *spec)
{
    const kiln_attention_spec *s = &spec->attention;
    if (s->may_round &&
        (s->head_size % KILN_ROUNDED_SIZE_STEP || s->value_size % KILN_ROUNDED_SIZE_STEP))
        return false;
    return kiln_op_dtype_is_valid(s->dtype) &&
           operand_is_valid(s->q_layout, s->q_offset, s->heads, s->head_size) &&
           operand_is_valid(s->k_layout, s->k_offset, s->kv_heads, s->head_size) &&
           operand_is_valid(s->v_layout, s->v_offset, s->kv_heads, s->value_size) &&
           operand_is_valid(s->y_layout, 0, s->heads, s->value_size) &&
           s->heads % s->kv_heads == 0 && isfinite(s->scale) && s->fill < INFINITY &&
           kiln_body_can_hold(s->scale) && kiln_body_can_hold(s->fill);
}

/* From the input `name` to NAME_ready, which has one entry for each query head along axis 1. Keys
 * come out transposed. */
static void write_operand(const kiln_attention_spec *s, char name, kiln_layout layout, int offset,
                          kiln_buffer *text)
{
    int heads = name == 'q' ? s->heads : s->kv_heads;
    int size = name == 'v' ? s->value_size : s->head_size;
    kiln_body_cast(text, (char[]){name, '3', '2', 0}, KILN_FLOAT32, (char[]){name, 0}, s->dtype);
    if (layout == KILN_LAYOUT_ROWS) {
        kiln_buffer_printf(text, "%c_from = Constant <value_ints = [%d]> ()\n", name, offset);
        kiln_buffer_printf(text, "%c_to = Constant <value_ints = [%d]> ()\n", name,
                           offset + heads * size);
        kiln_buffer_printf(text, "%c_shape = Constant <value_ints = [0, 0, %d, %d]> ()\n", name,
                           heads, size);
        kiln_buffer_printf(text, "%c_own = Slice (%c32, %c_from, %c_to, last_axis)\n", name, name,
                           name, name);
        kiln_buffer_printf(text, "%c_split = Reshape (%c_own, %c_shape)\n", name, name, name);
        kiln_buffer_printf(text, "%c_heads = Transpose <perm = [0, 2, %s]> (%c_split)\n", name,
                           name == 'k' ? "3, 1" : "1, 3", name);
    } else {
        kiln_buffer_printf(text, "%c_heads = %s (%c32)\n", name,
                           name == 'k' ? "Transpose <perm = [0, 1, 3, 2]>" : "Identity", name);
    }
    if (heads == s->heads)
        kiln_buffer_printf(text, "%c_ready = Identity (%c_heads)\n", name, name);
    else
        kiln_buffer_printf(text, "%c_ready = Gather <axis = 1> (%c_heads, groups)\n", name, name);
}

void kiln_body_heads(kiln_buffer *text, const char *to, const char *from, kiln_layout layout,
                     int offset, int heads, int size)
{
    if (layout == KILN_LAYOUT_HEADS) {
        kiln_buffer_printf(text, "%s = Identity (%s)\n", to, from);
        return;
    }
    kiln_buffer_printf(text,
                       "%1$s_from = Constant <value_ints = [%3$d]> ()\n"
                       "%1$s_to = Constant <value_ints = [%4$d]> ()\n"
                       "%1$s_axis = Constant <value_ints = [-1]> ()\n"
                       "%1$s_shape = Constant <value_ints = [0, 0, %5$d, %6$d]> ()\n"
                       "%1$s_own = Slice (%2$s, %1$s_from, %1$s_to, %1$s_axis)\n"
                       "%1$s_split = Reshape (%1$s_own, %1$s_shape)\n"
                       "%1$s = Transpose <perm = [0, 2, 1, 3]> (%1$s_split)\n",
                       to, from, offset, offset + heads * size, heads, size);
}

static void write_groups(const kiln_attention_spec *s, kiln_buffer *text)
{
    kiln_buffer_printf(text, "groups = Constant <value_ints = [0");
    for (int head = 1; head < s->heads; head++)
        kiln_buffer_printf(text, ", %d", head / (s->heads / s->kv_heads));
    kiln_buffer_printf(text, "]> ()\n");
}

/* Defines `past`: the keys that each query may see. */
static void write_causal(kiln_buffer *text)
{
    kiln_buffer_printf(text, "origin = Constant <value_int = 0> ()\n"
                             "step = Constant <value_int = 1> ()\n"
                             "lengths = Shape <start = 2> (product)\n"
                             "queries = Gather (lengths, origin)\n"
                             "keys = Gather (lengths, step)\n"
                             "first = Sub (keys, queries)\n"
                             "key_at = Range (origin, keys, step)\n"
                             "query_at = Range (first, keys, step)\n"
                             "query_column = Unsqueeze (query_at, last_axis)\n"
                             "past = LessOrEqual (key_at, query_column)\n");
}

/* From `product` to `scores`. */
static void write_scores(const kiln_attention_spec *s, kiln_buffer *text)
{
    kiln_body_float(text, "factor", s->scale);
    kiln_buffer_printf(text, "scaled = Mul (product, factor)\n");
    const char *latest = "scaled";
    if (s->causal)
        write_causal(text);
    if (s->causal && s->has_keep)
        kiln_buffer_printf(text, "both = And (keep, past)\n");
    if (s->causal || s->has_keep) {
        const char *condition = s->has_keep ? (s->causal ? "both" : "keep") : "past";
        kiln_body_float(text, "filler", s->fill);
        kiln_buffer_printf(text, "filled = Where (%s, scaled, filler)\n", condition);
        latest = "filled";
    }
    kiln_buffer_printf(text, s->has_mask ? "scores = Add (%s, mask)\n" : "scores = Identity (%s)\n",
                       latest);
}

static void write_body(const kiln_op_spec *spec, kiln_buffer *text)
{
    const kiln_attention_spec *s = &spec->attention;
    kiln_buffer_printf(text, "last_axis = Constant <value_ints = [-1]> ()\n");
    if (s->kv_heads != s->heads)
        write_groups(s, text);
    write_operand(s, 'q', s->q_layout, s->q_offset, text);
    write_operand(s, 'k', s->k_layout, s->k_offset, text);
    write_operand(s, 'v', s->v_layout, s->v_offset, text);
    kiln_buffer_printf(text, "product = MatMul (q_ready, k_ready)\n");
    write_scores(s, text);
    kiln_buffer_printf(text, "weights = Softmax <axis = -1> (scores)\n"
                             "mixed = MatMul (weights, v_ready)\n");

    const char *latest = "mixed";
    if (s->zero_empty_rows) {
        kiln_body_float(text, "nothing", 0);
        kiln_body_float(text, "bottom", -INFINITY);
        kiln_buffer_printf(text, "highest = ReduceMax (scores, last_axis)\n"
                                 "empty = Equal (highest, bottom)\n"
                                 "guarded = Where (empty, nothing, mixed)\n");
        latest = "guarded";
    }
    if (s->y_layout == KILN_LAYOUT_ROWS) {
        kiln_buffer_printf(text,
                           "y_split = Transpose <perm = [0, 2, 1, 3]> (%s)\n"
                           "y_shape = Constant <value_ints = [0, 0, %d]> ()\n"
                           "y_rows = Reshape (y_split, y_shape)\n",
                           latest, s->heads * s->value_size);
        latest = "y_rows";
    }
    kiln_body_cast(text, "y", s->dtype, latest, KILN_FLOAT32);
}

static double multiply_adds(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    const kiln_attention_spec *s = &spec->attention;
    const kiln_tensor *k = &inputs[KILN_ATTENTION_K];
    double keys = k->rank >= 2 ? (double)k->dims[k->rank - 2] : 1;
    return keys * (s->head_size + s->value_size) / s->value_size;
}

static bool is_lowered(const kiln_op_spec *spec)
{
    return spec->attention.dtype != KILN_FLOAT32;
}

static bool cpu_runs(const kiln_op_spec *spec)
{
    enum { MAX_HEAD_SIZE = 256 }; /* The kernel keeps a block of queries on the stack. */
    const kiln_attention_spec *s = &spec->attention;
    return s->dtype == KILN_FLOAT32 && s->head_size <= MAX_HEAD_SIZE &&
           s->value_size <= MAX_HEAD_SIZE;
}

static bool cuda_runs(const kiln_op_spec *spec)
{
    return kiln_op_sets_only(spec, KILN_OP_NAMES("dtype", "heads", "kv_heads", "head_size",
                                                 "value_size", "q_layout", "k_layout", "v_layout",
                                                 "y_layout", "q_offset", "k_offset", "v_offset",
                                                 "scale", "fill", "has_keep", "has_mask", "causal",
                                                 "zero_empty_rows", "may_round"));
}

const kiln_op_family kiln_attention_family = {
    .name = "Attention",
    .fields = kiln_attention_fields,
    .field_count = KILN_COUNT(kiln_attention_fields),
    .inputs = slots,
    .input_count = KILN_COUNT(slots),
    .outputs = outputs,
    .output_count = kiln_op_one_output,
    .has_input = has_input,
    .is_valid = is_valid,
    .write_body = write_body,
    .resolve = kiln_attention_resolve,
    .reference = kiln_attention_reference,
    .multiply_adds = multiply_adds,
    .is_lowered = is_lowered,
    .runs_on = {[KILN_DEVICE_CPU] = cpu_runs, [KILN_DEVICE_CUDA] = cuda_runs},
};
