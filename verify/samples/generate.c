/* Inputs for a job that has no samples. They only have to get through the model and be of the
 * right kind, since they never earn `verified`. */
#include <string.h>

#include "verify/encoded.h"
#include "verify/samples/inputs.h"

enum { MAX_SAMPLE_BYTES = 1 << 30, MAX_STEPS_TO_TABLE = 8 };

typedef struct {
    int64_t length, height, width;
} sizes;

/* Free dimensions are seldom really free: a line of text is 48 or 32 pixels high, an audio frame
 * has a least length, a table of positions a greatest. */
static const sizes guesses[] = {{32, 224, 224}, {512, 48, 320}, {8, 32, 128}, {2, 2, 2}};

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

/* A recurrent state has its batch in the middle. */
static bool is_first_axis(const kiln_inputs *inputs, const char *symbol)
{
    KILN_EACH (input, *inputs)
        if (input->form.rank > 1 && symbol_of(input, 0) && strcmp(symbol_of(input, 0), symbol) == 0)
            return true;
    return false;
}

static bool is_decoder_step(const kiln_inputs *inputs)
{
    KILN_EACH (input, *inputs)
        if (mentions(input->value->name, "past") && input->form.rank >= 3)
            return true;
    return false;
}

static int64_t choose_size(const kiln_inputs *inputs, const kiln_input *input, int axis,
                           sizes guess)
{
    const char *symbol = symbol_of(input, axis), *name = input->value->name;
    const kiln_tensor *form = &input->form;
    int64_t given = given_size(inputs, symbol);
    if (given >= 0)
        return given;
    if (mentions(symbol, "batch") || (axis == 0 && form->rank > 1) ||
        (symbol && is_first_axis(inputs, symbol)))
        return 1;

    /* One new token, after a cache that makes up the rest of the mask's length. */
    if (is_decoder_step(inputs)) {
        if (mentions(name, "mask") || mentions(name, "encoder"))
            return guess.length;
        return mentions(name, "past") ? guess.length - 1 : 1;
    }
    bool is_image = form->rank == 4 && (form->dims[1] <= 4 || form->dims[3] == 3);
    int height_axis = is_image && form->dims[3] == 3 ? 1 : 2;
    if (is_image)
        return axis < height_axis ? 3 : axis == height_axis ? guess.height : guess.width;
    return guess.length;
}

static int64_t keep_in_range(const kiln_inputs *inputs, const kiln_input *input, int axis,
                             int64_t size)
{
    const char *symbol = symbol_of(input, axis);
    KILN_EACH (other, *inputs) {
        for (int i = 0; i < other->form.rank; i++) {
            bool is_same = (other == input && i == axis) ||
                           (symbol && symbol_of(other, i) && !strcmp(symbol_of(other, i), symbol));
            if (is_same && other->ranges[i].most)
                return KILN_MIN(KILN_MAX(size, other->ranges[i].least), other->ranges[i].most);
        }
    }
    return size;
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

static kiln_status generate_encoded(const kiln_input *input, kiln_random *random, kiln_arena *arena,
                                    kiln_tensor *tensor, kiln_error *err)
{
    kiln_buffer bytes = {0};
    bool made = kiln_encode_example(input->value->info->type, random, &bytes);
    tensor->dims[0] = (int64_t)bytes.size_bytes;
    tensor->data = kiln_arena_copy(arena, bytes.data, bytes.size_bytes, 1);
    kiln_buffer_free(&bytes);
    if (!made)
        return kiln_fail(
            err, KILN_ERR_INPUT,
            "Kiln cannot feed the type of input '%s'; cut the model where its data becomes tensors",
            input->value->name);
    return KILN_OK;
}

kiln_status kiln_inputs_generate(const kiln_inputs *inputs, size_t guess, kiln_random *random,
                                 kiln_feed *feed, kiln_error *err)
{
    *feed = kiln_feed_create(inputs->count);
    for (size_t i = 0; i < inputs->count; i++) {
        const kiln_input *input = &inputs->items[i];
        kiln_tensor *tensor = &feed->tensors[i];
        feed->names[i] = input->value->name;
        *tensor = input->form;
        if (input->is_encoded) {
            KILN_TRY(generate_encoded(input, random, feed->arena, tensor, err));
            continue;
        }
        if (tensor->rank < 0)
            return kiln_fail(err, KILN_ERR_INPUT,
                             "the model gives no shape for input '%s'; use --samples or "
                             "--input-shapes",
                             feed->names[i]);
        for (int axis = 0; axis < tensor->rank; axis++)
            if (tensor->dims[axis] < 0)
                tensor->dims[axis] = keep_in_range(
                    inputs, input, axis, choose_size(inputs, input, axis, guesses[guess]));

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

size_t kiln_inputs_guess_sizes(const kiln_inputs *inputs, const kiln_model *model)
{
    bool has_choice = false;
    KILN_EACH (input, *inputs)
        for (int axis = 0; axis < input->form.rank && !input->is_encoded; axis++)
            has_choice |=
                input->form.dims[axis] < 0 && choose_size(inputs, input, axis, guesses[0]) !=
                                                  choose_size(inputs, input, axis, guesses[1]);

    kiln_error ignored; /* The reference run meets the same fault, and reports it. */
    kiln_session *session;
    if (!has_choice ||
        kiln_session_open_model(model, KILN_EXECUTOR_REFERENCE, &(kiln_machine){.threads = 1},
                                &session, &ignored) != KILN_OK)
        return 0;
    size_t guess = 0;
    for (bool runs = false; !runs && guess < KILN_COUNT(guesses); guess += !runs) {
        kiln_feed feed;
        runs = kiln_inputs_generate(inputs, guess, &(kiln_random){0}, &feed, &ignored) == KILN_OK &&
               kiln_session_run(session, &feed, &ignored) == KILN_OK;
        kiln_feed_free(&feed);
    }
    kiln_session_destroy(session);
    return guess % KILN_COUNT(guesses);
}
