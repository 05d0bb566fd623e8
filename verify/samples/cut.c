/* Matches a file's arrays to the model's inputs, and cuts them into samples. */
#include <string.h>

#include "verify/samples/load.h"

enum { MAX_EXTRA_BYTES = 4 << 20, MAX_TENSOR_BYTES = INT32_MAX };

/* How one array divides. With a count of 1, every sample gets all of it. */
typedef struct {
    const char *name;
    const kiln_array *array;
    kiln_tensor piece; /* Without data. */
    size_t count;
    int axis; /* Of the piece: where the samples lie side by side. */
} cut;

typedef KILN_VECTOR(cut) cuts;

static bool is_unnamed(const kiln_array *array)
{
    return !*array->name || strncmp(array->name, "arr_", 4) == 0;
}

/* Arrays that were saved without names go to the inputs in order. */
static const kiln_array *find_array(const kiln_arrays *arrays, const kiln_inputs *inputs,
                                    size_t position)
{
    KILN_EACH (array, arrays->list)
        if (strcmp(array->name, inputs->items[position].value->name) == 0)
            return array;
    size_t unnamed = 0;
    KILN_EACH (array, arrays->list)
        if (is_unnamed(array) && unnamed++ == position)
            return array;
    return NULL;
}

/* numpy.savez(file, *samples) gives this. Taking only the first would lose the rest in silence. */
static kiln_status check_none_left_over(const kiln_arrays *arrays, const cuts *list,
                                        kiln_error *err)
{
    const kiln_array *last = list->count ? list->items[list->count - 1].array : NULL;
    if (!last || !is_unnamed(last) || strcmp(last->name, list->items[list->count - 1].name) == 0)
        return KILN_OK;
    for (const kiln_array *array = last + 1; array < arrays->list.items + arrays->list.count;
         array++)
        KILN_EACH (used, *list)
            if (is_unnamed(array) && array->stored.dtype == used->array->stored.dtype &&
                array->stored.rank == used->array->stored.rank)
                return kiln_fail(
                    err, KILN_ERR_INPUT,
                    "'%s' and '%s' could both be '%s'; stack the samples in one array, "
                    "and name it after the input",
                    used->array->name, array->name, used->name);
    return KILN_OK;
}

static kiln_status fail_missing(const kiln_arrays *arrays, const kiln_inputs *inputs,
                                const char *name, kiln_error *err)
{
    kiln_buffer has = {0}, wants = {0};
    KILN_EACH (array, arrays->list)
        kiln_buffer_printf(&has, *array->name ? "%s'%s'" : "%san unnamed array%s",
                           has.size_bytes ? ", " : "", array->name);
    KILN_EACH (input, *inputs)
        kiln_buffer_printf(&wants, "%s'%s'", wants.size_bytes ? ", " : "", input->value->name);
    kiln_fail(err, KILN_ERR_INPUT,
              "no array for input '%.100s': the samples have %.300s, and the model takes %.300s; "
              "name each array after its input",
              name, has.size_bytes ? has.data : "none", kiln_buffer_text(&wants));
    kiln_buffer_free(&has);
    kiln_buffer_free(&wants);
    return err->status;
}

static kiln_tensor without_first_axis(const kiln_tensor *tensor)
{
    kiln_tensor inner = {.dtype = tensor->dtype, .rank = tensor->rank - 1};
    memcpy(inner.dims, tensor->dims + 1, (size_t)inner.rank * sizeof *inner.dims);
    return inner;
}

static bool leads_an_input(const kiln_inputs *inputs, const char *symbol)
{
    KILN_EACH (input, *inputs) {
        const kiln_type *type = &input->value->type;
        if (type->rank > 0 && type->dims[0].symbol && strcmp(type->dims[0].symbol, symbol) == 0)
            return true;
    }
    return false;
}

/* The first axis, unless another is named as a batch, as in a recurrent state [2, batch, 256]. */
static int batch_axis(const kiln_inputs *inputs, const kiln_input *input)
{
    const kiln_type *type = &input->value->type;
    for (int axis = 0; axis < type->rank; axis++) {
        const char *symbol = type->dims[axis].symbol;
        if (symbol && (strcasestr(symbol, "batch") ||
                       (type->dims[0].size >= 0 && leads_an_input(inputs, symbol))))
            return axis;
    }
    return 0;
}

/* False if what is left over is a mistake. After several batches, it is a short last one. */
static bool divide_along(const kiln_input *input, int axis, cut *result)
{
    const kiln_tensor *stored = &result->array->stored, *form = &input->form;
    int64_t batch = form->rank > axis && form->dims[axis] > 0 ? form->dims[axis] : 1;
    result->piece = *stored;
    result->piece.dims[axis] = batch;
    result->count = (size_t)(stored->dims[axis] / batch);
    result->axis = axis;
    return (stored->dims[axis] % batch == 0 || result->count >= 2) &&
           kiln_input_accepts(input, &result->piece);
}

static bool divide(const kiln_input *input, int axis, bool whole, cut *result)
{
    const kiln_tensor *stored = &result->array->stored, *form = &input->form;
    result->piece = *stored;
    result->count = 1;
    if ((whole || !stored->rank) && kiln_input_accepts(input, stored))
        return true;

    if (stored->rank && stored->rank == form->rank + 1) {
        result->piece = without_first_axis(stored);
        result->count = (size_t)stored->dims[0];
    } else if (stored->rank == form->rank - 1) {
        /* One sample, saved without its batch axis. */
        result->piece.rank++;
        result->piece.dims[0] = 1;
        memcpy(result->piece.dims + 1, stored->dims, (size_t)stored->rank * sizeof *stored->dims);
    } else if (stored->rank) {
        if (axis && axis < stored->rank && divide_along(input, axis, result) && result->count > 1)
            return true;
        return divide_along(input, 0, result);
    }
    return kiln_input_accepts(input, &result->piece);
}

static kiln_status cut_input(const kiln_input *input, int axis, bool whole, cut *result,
                             kiln_error *err)
{
    const kiln_tensor *stored = &result->array->stored;
    if (input->is_encoded != result->array->is_encoded)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "input '%s' is not a tensor of plain numbers; give its samples as "
                         "test_data_set_N folders",
                         result->name);
    if (result->array->is_pickled)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "'%s' holds pickled Python objects, which Kiln never loads; save plain "
                         "numeric arrays, with one .npz for each sample if their shapes differ",
                         result->name);
    if (!kiln_dtype_size(stored->dtype))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "'%s' does not hold plain numbers; the model takes %s", result->name,
                         kiln_dtype_name(input->form.dtype));
    if (!divide(input, axis, whole, result))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "'%s' has shape %s, but the model takes %s; stack samples of that shape "
                         "along the first axis",
                         result->name, kiln_dims_text(stored->dims, stored->rank).text,
                         kiln_dims_text(input->form.dims, input->form.rank).text);
    result->piece.dtype = input->form.dtype;
    if (kiln_tensor_size_bytes(&result->piece) > MAX_TENSOR_BYTES)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "one sample of '%s' is past the limit of 2 GiB; use a smaller one",
                         result->name);
    return KILN_OK;
}

static kiln_status add_cut(const kiln_inputs *inputs, const kiln_input *input,
                           const kiln_array *array, bool whole, cuts *list, size_t *sample_count,
                           kiln_error *err)
{
    cut next = {.name = input->value->name, .array = array};
    KILN_TRY(cut_input(input, batch_axis(inputs, input), whole, &next, err));
    KILN_EACH (other, *list)
        if (next.count != 1 && other->count != 1 && other->count != next.count)
            return kiln_fail(err, KILN_ERR_INPUT,
                             "'%s' holds %zu samples, but '%s' holds %zu; if the first axis is not "
                             "the batch, add one that is, or save one .npz for each sample",
                             other->name, other->count, next.name, next.count);
    if (next.count != 1)
        *sample_count = next.count;
    KILN_PUSH(*list, next);
    return KILN_OK;
}

static kiln_status cut_inputs(const kiln_loader *loader, const kiln_arrays *arrays, bool whole,
                              cuts *list, size_t *sample_count, kiln_error *err)
{
    const kiln_inputs *inputs = loader->inputs;
    *sample_count = 1;
    for (size_t i = 0; i < inputs->count; i++) {
        const kiln_array *array = find_array(arrays, inputs, i);
        if (!array)
            return fail_missing(arrays, inputs, inputs->items[i].value->name, err);
        KILN_TRY(add_cut(inputs, &inputs->items[i], array, whole, list, sample_count, err));
    }
    KILN_TRY(check_none_left_over(arrays, list, err));
    KILN_EACH (input, loader->optional)
        KILN_EACH (array, arrays->list)
            if (strcmp(array->name, input->value->name) == 0)
                KILN_TRY(add_cut(inputs, input, array, whole, list, sample_count, err));
    return KILN_OK;
}

kiln_status kiln_check_sample_limits(size_t count, double size_bytes, kiln_error *err)
{
    if (count > KILN_MAX_SAMPLES || size_bytes > (double)KILN_MAX_SAMPLE_BYTES)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "past the limit of %d samples or 64 GiB; a few hundred are enough",
                         KILN_MAX_SAMPLES);
    return KILN_OK;
}

static double sample_bytes(const cuts *list)
{
    double size_bytes = 0;
    KILN_EACH (each, *list)
        size_bytes += (double)kiln_tensor_size_bytes(&each->piece);
    return size_bytes;
}

/* Other arrays of integers may be labels. They are kept if they divide as the samples do. */
static void cut_extras(const kiln_loader *loader, const kiln_arrays *arrays, size_t sample_count,
                       cuts *list)
{
    KILN_EACH (array, arrays->list) {
        cut next = {array->name, array, array->stored, sample_count, 0};
        if (!*array->name || kiln_inputs_find(loader->inputs, array->name) ||
            kiln_inputs_find(&loader->optional, array->name) || !sample_count ||
            !kiln_dtype_size(next.piece.dtype) || kiln_dtype_is_float(next.piece.dtype))
            continue;
        if (sample_count > 1) {
            if (!next.piece.rank || (size_t)next.piece.dims[0] % sample_count)
                continue;
            next.piece.dims[0] /= (int64_t)sample_count;
        }
        if (kiln_tensor_size_bytes(&next.piece) <= MAX_EXTRA_BYTES)
            KILN_PUSH(*list, next);
    }
}

/* A piece is one run of the array's elements for each index of the axes before the cut. */
static kiln_status copy_piece(const cut *from, size_t index, kiln_tensor *piece, kiln_error *err)
{
    size_t run_count = 1;
    for (int axis = 0; axis < from->axis; axis++)
        run_count *= (size_t)piece->dims[axis];
    if (!kiln_tensor_count(piece))
        return KILN_OK;
    size_t length = kiln_tensor_count(piece) / run_count;
    size_t stride = kiln_tensor_count(&from->array->stored) / run_count;
    size_t first = from->count == 1 ? 0 : index * length;
    kiln_tensor run = {piece->dtype, 1, {(int64_t)length}, piece->data};
    for (size_t i = 0; i < run_count; i++) {
        KILN_TRY(kiln_array_copy(from->array, first + i * stride, &run, err));
        run.data = (uint8_t *)run.data + kiln_tensor_size_bytes(&run);
    }
    return KILN_OK;
}

static kiln_status take_sample(const kiln_loader *loader, const cuts *list, size_t index,
                               kiln_error *err)
{
    kiln_feed feed = kiln_feed_create(list->count);
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < list->count; i++) {
        const cut *from = &list->items[i];
        kiln_tensor *tensor = &feed.tensors[i];
        feed.names[i] = from->name;
        *tensor = from->piece;
        tensor->data = kiln_arena_alloc(feed.arena, kiln_tensor_size_bytes(tensor), 1);
        if (copy_piece(from, index, tensor, err) != KILN_OK)
            status = from->count == 1
                         ? kiln_fail_within(err, "'%s'", from->name)
                         : kiln_fail_within(err, "'%s', sample %zu", from->name, index);
    }
    if (status == KILN_OK)
        status = loader->take(loader->context, &feed, err);
    kiln_feed_free(&feed);
    return status;
}

kiln_status kiln_cut_samples(const kiln_loader *loader, const kiln_arrays *arrays, bool whole,
                             kiln_error *err)
{
    cuts list = {0};
    size_t count;
    kiln_status status = cut_inputs(loader, arrays, whole, &list, &count, err);
    if (status == KILN_OK)
        status = kiln_check_sample_limits(count, (double)count * sample_bytes(&list), err);
    if (status == KILN_OK)
        cut_extras(loader, arrays, count, &list);
    for (size_t i = 0; status == KILN_OK && i < count; i++) {
        status = take_sample(loader, &list, i, err);
        kiln_arrays_release_pages(arrays);
    }
    free(list.items);
    return status;
}
