/* Inputs for a job that has no samples. They only have to get through the model and be of the
 * right kind, since they never earn `verified`. */
#include <string.h>

#include "verify/samples/inputs.h"

enum { LENGTH = 32, IMAGE_SIDE = 224, MAX_SAMPLE_BYTES = 1 << 30, MAX_STEPS_TO_TABLE = 8 };

static bool mentions(const char *text, const char *word)
{
    return text && strcasestr(text, word);
}

static const char *symbol_of(const kiln_input *input, int axis)
{
    return axis < input->value->type.rank ? input->value->type.dims[axis].symbol : NULL;
}

/* The size that --input-shapes gave to this symbol in any input, or a negative number. */
static int64_t given_size(const kiln_inputs *inputs, const char *symbol)
{
    KILN_EACH (input, *inputs)
        for (int axis = 0; symbol && axis < input->form.rank; axis++)
            if (input->form.dims[axis] >= 0 && symbol_of(input, axis) &&
                strcmp(symbol_of(input, axis), symbol) == 0)
                return input->form.dims[axis];
    return -1;
}

static bool is_decoder_step(const kiln_inputs *inputs)
{
    KILN_EACH (input, *inputs)
        if (mentions(input->value->name, "past") && input->form.rank >= 3)
            return true;
    return false;
}

static int64_t choose_size(const kiln_inputs *inputs, const kiln_input *input, int axis)
{
    const char *symbol = symbol_of(input, axis), *name = input->value->name;
    const kiln_tensor *form = &input->form;
    int64_t given = given_size(inputs, symbol);
    if (given >= 0)
        return given;
    if (mentions(symbol, "batch") || (axis == 0 && form->rank > 1))
        return 1;

    /* One new token, after a cache that makes up the rest of the mask's length. */
    if (is_decoder_step(inputs)) {
        if (mentions(name, "mask") || mentions(name, "encoder"))
            return LENGTH;
        return mentions(name, "past") ? LENGTH - 1 : 1;
    }
    bool is_image = form->rank == 4 && (form->dims[1] <= 4 || form->dims[3] == 3);
    if (is_image)
        return axis == 1 && form->dims[3] != 3 ? 3 : IMAGE_SIDE;
    return LENGTH;
}

static bool keeps_values(const kiln_node *node)
{
    static const char *const ops[] = {"Cast",      "Reshape", "Squeeze", "Unsqueeze", "Flatten",
                                      "Transpose", "Slice",   "Expand",  "Identity",  NULL};
    return kiln_name_index(ops, node->op_type) >= 0;
}

/* The rows of the smallest table that `value` indexes, or INT64_MAX. */
static int64_t table_rows(const kiln_value *value, int steps_left)
{
    int64_t rows = INT64_MAX;
    KILN_EACH (use, value->uses) {
        const kiln_node *node = use->node;
        int64_t found = -1;
        if (kiln_node_is(node, "Gather") && use->slot == 1 && kiln_node_input(node, 0))
            found = kiln_value_dim(kiln_node_input(node, 0), (int)kiln_node_int(node, "axis", 0));
        else if (steps_left && use->slot == 0 && keeps_values(node) && kiln_node_output(node, 0))
            found = table_rows(kiln_node_output(node, 0), steps_left - 1);
        if (found > 0)
            rows = KILN_MIN(rows, found);
    }
    return rows;
}

static double draw_integer(const char *name, const kiln_tensor *tensor, int64_t rows, size_t index,
                           kiln_random *random)
{
    size_t width = tensor->rank ? (size_t)tensor->dims[tensor->rank - 1] : 1;
    if (mentions(name, "position"))
        return (double)(index % width % (uint64_t)rows);
    if (rows != INT64_MAX)
        return (double)kiln_random_below(random, (uint64_t)rows);
    if (strcmp(name, "sr") == 0 || mentions(name, "sample_rate"))
        return 16000;
    if (tensor->dtype == KILN_UINT8)
        return (double)kiln_random_below(random, 256);
    /* A few integers are most often a size, a count or a divisor. */
    if (tensor->dtype != KILN_BOOL && kiln_tensor_count(tensor) <= 8)
        return 1;
    return (double)kiln_random_below(random, 2);
}

static void fill(const kiln_input *input, kiln_tensor *tensor, kiln_random *random)
{
    const char *name = input->value->name;
    bool is_mask = mentions(name, "mask"), is_float = kiln_dtype_is_float(tensor->dtype);
    int64_t rows = table_rows(input->value, MAX_STEPS_TO_TABLE);
    for (size_t i = 0, count = kiln_tensor_count(tensor); i < count; i++) {
        if (is_mask)
            kiln_tensor_set(tensor, i, 1);
        else if (is_float && rows == INT64_MAX)
            kiln_tensor_set(tensor, i, kiln_random_normal(random));
        else
            kiln_tensor_set(tensor, i, draw_integer(name, tensor, rows, i, random));
    }
}

kiln_status kiln_inputs_generate(const kiln_inputs *inputs, kiln_random *random, kiln_feed *feed,
                                 kiln_error *err)
{
    *feed = kiln_feed_create(inputs->count);
    for (size_t i = 0; i < inputs->count; i++) {
        const kiln_input *input = &inputs->items[i];
        kiln_tensor *tensor = &feed->tensors[i];
        feed->names[i] = input->value->name;
        *tensor = input->form;
        if (tensor->rank < 0)
            return kiln_fail(err, KILN_ERR_INPUT,
                             "the model gives no shape for input '%s'; use --samples or "
                             "--input-shapes",
                             feed->names[i]);
        for (int axis = 0; axis < tensor->rank; axis++)
            if (tensor->dims[axis] < 0)
                tensor->dims[axis] = choose_size(inputs, input, axis);

        size_t count;
        if (!kiln_dims_checked_count(tensor->dims, (size_t)tensor->rank, &count) ||
            kiln_tensor_size_bytes(tensor) > MAX_SAMPLE_BYTES)
            return kiln_fail(err, KILN_ERR_LIMIT,
                             "input '%s' of shape %s is past the limit of 1 GiB for a generated "
                             "input; use --samples, or smaller --input-shapes",
                             feed->names[i], kiln_dims_text(tensor->dims, tensor->rank).text);
        tensor->data = kiln_arena_alloc(feed->arena, kiln_tensor_size_bytes(tensor), 1);
        fill(input, tensor, random);
    }
    return KILN_OK;
}
