/* The definition of QuantRecurrent. */
#include "kernels/reference/recurrent.h"
#include "kernels/ops/families.h"

enum { MAX_HIDDEN_SIZE = 1 << 16 };

const char *const kiln_cell_names[] = {"LSTM", "GRU", "RNN", NULL};
const char *const kiln_direction_names[] = {"forward", "reverse", "bidirectional", NULL};

static const kiln_op_field fields[] = {
    KILN_NAMED_FIELD(recurrent, cell, kiln_cell_names),
    KILN_NAMED_FIELD(recurrent, direction, kiln_direction_names),
    KILN_NAMED_FIELD(recurrent, scaling, kiln_scaling_names),
    KILN_FIELD(recurrent, hidden_size, KILN_FIELD_INT),
    KILN_FIELD(recurrent, linear_before_reset, KILN_FIELD_BOOL),
    KILN_FIELD(recurrent, has_lengths, KILN_FIELD_BOOL),
    KILN_FIELD(recurrent, has_initial_h, KILN_FIELD_BOOL),
    KILN_FIELD(recurrent, has_initial_c, KILN_FIELD_BOOL),
};

static const kiln_op_input slots[KILN_RECURRENT_INPUT_COUNT] = {
    {.name = "x"},
    {.name = "weight", .is_constant = true},
    {.name = "recurrence", .is_constant = true},
    {.name = "scales", .is_constant = true},
    {.name = "bias", .is_constant = true},
    {.name = "lengths"},
    {.name = "initial_h"},
    {.name = "initial_c"},
};

static const char *const outputs[] = {"y_h", "y", "y_c"};

static size_t output_count(const kiln_op_spec *spec)
{
    return spec->recurrent.cell == KILN_CELL_LSTM ? 3 : 2;
}

static bool has_input(const kiln_op_spec *spec, size_t slot)
{
    switch (slot) {
    case KILN_RECURRENT_LENGTHS:
        return spec->recurrent.has_lengths;
    case KILN_RECURRENT_INITIAL_H:
        return spec->recurrent.has_initial_h;
    case KILN_RECURRENT_INITIAL_C:
        return spec->recurrent.has_initial_c;
    default:
        return true;
    }
}

static bool is_valid(const kiln_op_spec *spec)
{
    const kiln_recurrent_spec *s = &spec->recurrent;
    return s->hidden_size > 0 && s->hidden_size <= MAX_HIDDEN_SIZE &&
           (s->scaling == KILN_SCALING_ROW || s->scaling == KILN_SCALING_ROW_AFFINE) &&
           (s->cell == KILN_CELL_LSTM || !s->has_initial_c) &&
           (s->cell == KILN_CELL_GRU || !s->linear_before_reset);
}

/* The runtime does this once, when it loads the model. */
static void write_widened(kiln_buffer *text, const char *name)
{
    kiln_buffer_printf(text,
                       "%1$s_steps = Cast <to = 1> (%1$s)\n"
                       "%1$s_real = Mul (%1$s_steps, %1$s_scales)\n"
                       "%1$s_rows = Transpose <perm = [0, 2, 1]> (%1$s_real)\n",
                       name);
}

static void write_body(const kiln_op_spec *spec, kiln_buffer *text)
{
    const kiln_recurrent_spec *s = &spec->recurrent;
    kiln_buffer_printf(text, "axis = Constant <value_ints = [1]> ()\n"
                             "by_column = Unsqueeze (scales, axis)\n"
                             "weight_scales, recurrence_scales = "
                             "Split <axis = 2, num_outputs = 2> (by_column)\n");
    write_widened(text, "weight");
    write_widened(text, "recurrence");
    kiln_buffer_printf(text,
                       "y, y_h%s = %s <hidden_size = %d, direction = \"%s\"%s> "
                       "(x, weight_rows, recurrence_rows, bias",
                       s->cell == KILN_CELL_LSTM ? ", y_c" : "", kiln_cell_names[s->cell],
                       s->hidden_size, kiln_direction_names[s->direction],
                       s->linear_before_reset ? ", linear_before_reset = 1" : "");
    size_t end = KILN_RECURRENT_INPUT_COUNT;
    while (!has_input(spec, end - 1))
        end--;
    for (size_t slot = KILN_RECURRENT_LENGTHS; slot < end; slot++)
        kiln_buffer_printf(text, ", %s", has_input(spec, slot) ? slots[slot].name : "\"\"");
    kiln_buffer_printf(text, ")\n");
}

static double multiply_adds(const kiln_op_spec *spec, const kiln_tensor *inputs)
{
    const kiln_recurrent_spec *s = &spec->recurrent;
    return (double)inputs[KILN_RECURRENT_X].dims[0] * (double)kiln_cell_gates(s->cell) *
           (double)(inputs[KILN_RECURRENT_WEIGHT].dims[1] + s->hidden_size);
}

const kiln_op_family kiln_quant_recurrent_family = {
    .name = "QuantRecurrent",
    .fields = fields,
    .field_count = KILN_COUNT(fields),
    .inputs = slots,
    .input_count = KILN_COUNT(slots),
    .outputs = outputs,
    .output_count = output_count,
    .has_input = has_input,
    .is_valid = is_valid,
    .write_body = write_body,
    .resolve = kiln_recurrent_resolve,
    .reference = kiln_recurrent_reference,
    .multiply_adds = multiply_adds,
    .is_lowered = kiln_op_always,
    .runs_on = {[KILN_DEVICE_CPU] = kiln_op_always},
};
