/* The definition of Rotary. decoding.h describes it. */
#include "kernels/reference/rotary.h"
#include "kernels/ops/families.h"

static const kiln_op_field fields[] = {
    KILN_FIELD(rotary, heads, KILN_FIELD_INT),           KILN_FIELD(rotary, size, KILN_FIELD_INT),
    KILN_NAMED_FIELD(rotary, layout, kiln_layout_names), KILN_FIELD(rotary, offset, KILN_FIELD_INT),
    KILN_FIELD(rotary, interleaved, KILN_FIELD_BOOL),
};

static const kiln_op_input slots[] = {{.name = "x"}, {.name = "cos"}, {.name = "sin"}};
static const char *const outputs[] = {"y"};

static bool has_input(const kiln_op_spec *spec, size_t slot)
{
    (void)spec, (void)slot;
    return true;
}

static bool is_valid(const kiln_op_spec *spec)
{
    const kiln_rotary_spec *s = &spec->rotary;
    return s->heads >= 1 && s->heads <= KILN_ATTENTION_MAX_HEADS && s->size >= 2 &&
           s->size % 2 == 0 && s->offset >= 0 && (s->layout == KILN_LAYOUT_ROWS || !s->offset) &&
           s->offset + (int64_t)s->heads * s->size <= INT32_MAX;
}

static void write_body(const kiln_op_spec *spec, kiln_buffer *text)
{
    const kiln_rotary_spec *s = &spec->rotary;
    kiln_body_heads(text, "heads", "x", s->layout, s->offset, s->heads, s->size);
    kiln_buffer_printf(text,
                       "pair_shape = Constant <value_ints = [0, 0, 0, %1$d, %2$d]> ()\n"
                       "pairs = Reshape (heads, pair_shape)\n"
                       "a, b = Split <axis = %3$d, num_outputs = 2> (pairs)\n"
                       "opposite = Neg (b)\n"
                       "turned_pairs = Concat <axis = %3$d> (opposite, a)\n"
                       "head_shape = Constant <value_ints = [0, 0, 0, %4$d]> ()\n"
                       "turned = Reshape (turned_pairs, head_shape)\n"
                       "along = Mul (heads, cos)\n"
                       "across = Mul (turned, sin)\n"
                       "y = Add (along, across)\n",
                       s->interleaved ? s->size / 2 : 2, s->interleaved ? 2 : s->size / 2,
                       s->interleaved ? 4 : 3, s->size);
}

const kiln_op_family kiln_rotary_family = {
    .name = "Rotary",
    .fields = fields,
    .field_count = KILN_COUNT(fields),
    .inputs = slots,
    .input_count = KILN_COUNT(slots),
    .outputs = outputs,
    .output_count = kiln_op_one_output,
    .has_input = has_input,
    .is_valid = is_valid,
    .write_body = write_body,
    .resolve = kiln_rotary_resolve,
    .reference = kiln_rotary_reference,
    .runs_on = {[KILN_DEVICE_CPU] = kiln_op_always},
};
