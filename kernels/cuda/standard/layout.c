/* The ops that move elements and compute none. */
#include "kernels/cuda/standard/standard.h"

static void emit(const kiln_standard_call *call, size_t index, kiln_view view)
{
    kiln_tensor y = view.tensor;
    if (call->allocate(call, index, &y))
        kiln_cuda_move(call->work, kiln_view_of(&y), view);
}

/* The input's elements in the shape of `y`. It is usually the same memory, and nothing is copied.
 */
static void emit_reshaped(const kiln_standard_call *call, kiln_tensor y)
{
    const kiln_tensor *x = &call->inputs[0];
    size_t count;
    y.dtype = x->dtype;
    if (!kiln_dims_checked_count(y.dims, (size_t)y.rank, &count) || count != kiln_tensor_count(x))
        kiln_reject(call, "the new shape has another number of elements");
    else if (call->allocate(call, 0, &y))
        kiln_work_copy(call->work, y.data, x->data, kiln_tensor_size_bytes(x));
}

static bool read_shape(const kiln_standard_call *call, kiln_tensor *shape)
{
    const kiln_tensor *list = &call->inputs[1];
    *shape = (kiln_tensor){.dtype = call->inputs[0].dtype};
    if (kiln_tensor_count(list) > KILN_MAX_RANK)
        return kiln_reject(call, "the new shape has too many axes");
    for (size_t i = 0; i < kiln_tensor_count(list); i++)
        shape->dims[shape->rank++] = kiln_tensor_get_int(list, i);
    return true;
}

static void run_identity(const kiln_standard_call *call)
{
    emit_reshaped(call, call->inputs[0]);
}

static void run_reshape(const kiln_standard_call *call)
{
    const kiln_tensor *x = &call->inputs[0];
    kiln_tensor y;
    if (!read_shape(call, &y))
        return;
    int open_axis = -1;
    for (int axis = 0; axis < y.rank; axis++) {
        if (y.dims[axis] == 0 && !kiln_int_attribute(call, KILN_ATTRIBUTE_ALLOW_ZERO, 0)) {
            y.dims[axis] = axis < x->rank ? x->dims[axis] : -2;
        } else if (y.dims[axis] == -1 && open_axis < 0) {
            open_axis = axis;
            y.dims[axis] = 1;
        }
    }
    size_t known;
    if (open_axis >= 0 && kiln_dims_checked_count(y.dims, (size_t)y.rank, &known) && known > 0)
        y.dims[open_axis] = (int64_t)(kiln_tensor_count(x) / known);
    emit_reshaped(call, y);
}

static void run_flatten(const kiln_standard_call *call)
{
    const kiln_tensor *x = &call->inputs[0];
    int64_t wanted = kiln_int_attribute(call, KILN_ATTRIBUTE_AXIS, 1);
    int axis = x->rank;
    if (wanted == x->rank || kiln_resolve_axis(call, wanted, x->rank, &axis))
        emit_reshaped(call, KILN_DENSE(x->dtype, NULL, kiln_dims_product(x, 0, axis),
                                       kiln_dims_product(x, axis, x->rank)));
}

static void run_squeeze(const kiln_standard_call *call)
{
    const kiln_tensor *x = &call->inputs[0];
    kiln_tensor axes = kiln_integer_list(call, 1, KILN_ATTRIBUTE_AXES), y = {0};
    bool marked[KILN_MAX_RANK];
    if (!kiln_mark_axes(call, &axes, x->rank, marked))
        return;
    for (int axis = 0; axis < x->rank; axis++)
        if (kiln_tensor_count(&axes) ? !marked[axis] : x->dims[axis] != 1)
            y.dims[y.rank++] = x->dims[axis];
    emit_reshaped(call, y);
}

static void run_unsqueeze(const kiln_standard_call *call)
{
    const kiln_tensor *x = &call->inputs[0];
    kiln_tensor axes = kiln_integer_list(call, 1, KILN_ATTRIBUTE_AXES);
    if (x->rank + kiln_tensor_count(&axes) > KILN_MAX_RANK) {
        kiln_reject(call, "the new shape has too many axes");
        return;
    }
    kiln_tensor y = {.rank = x->rank + (int)kiln_tensor_count(&axes)};
    bool marked[KILN_MAX_RANK];
    if (!kiln_mark_axes(call, &axes, y.rank, marked))
        return;
    for (int axis = 0, source = 0; axis < y.rank; axis++)
        y.dims[axis] = marked[axis] ? 1 : x->dims[source++];
    emit_reshaped(call, y);
}

/* Counts a negative index from the end, and brings it within the bounds. */
static int64_t clamp_index(int64_t index, int64_t size, int64_t least, int64_t most)
{
    index += index < 0 ? size : 0;
    return KILN_MIN(KILN_MAX(index, least), most);
}

static void run_shape(const kiln_standard_call *call)
{
    const kiln_tensor *x = &call->inputs[0];
    int rank = x->rank;
    int64_t start = clamp_index(kiln_int_attribute(call, KILN_ATTRIBUTE_START, 0), rank, 0, rank);
    int64_t end =
        clamp_index(kiln_int_attribute(call, KILN_ATTRIBUTE_END, rank), rank, start, rank);
    kiln_tensor y = KILN_DENSE(KILN_INT64, NULL, end - start);
    if (call->allocate(call, 0, &y) && end > start)
        memcpy(y.data, x->dims + start, kiln_tensor_size_bytes(&y));
}

static void run_transpose(const kiln_standard_call *call)
{
    kiln_view x = kiln_view_of(&call->inputs[0]);
    kiln_tensor given = kiln_integer_list(call, 1, KILN_ATTRIBUTE_PERM);
    int rank = x.tensor.rank;
    bool marked[KILN_MAX_RANK];
    if (given.dims[0] != 0 && given.dims[0] != rank)
        kiln_reject(call, "the permutation does not match the rank");
    if (!kiln_work_ok(call->work) || !kiln_mark_axes(call, &given, rank, marked))
        return;
    int64_t order[KILN_MAX_RANK];
    for (int i = 0; i < rank; i++)
        order[i] = given.dims[0] ? (kiln_tensor_get_int(&given, i) + rank) % rank : rank - 1 - i;
    emit(call, 0, kiln_view_permuted(&x, order));
}

static void run_expand(const kiln_standard_call *call)
{
    kiln_tensor y;
    if (!read_shape(call, &y))
        return;
    if (!kiln_broadcast_shape(&y, &call->inputs[0]))
        kiln_reject(call, "it does not broadcast to the new shape");
    else if (call->allocate(call, 0, &y))
        kiln_cuda_move(call->work, kiln_view_of(&y), kiln_view_of(&call->inputs[0]));
}

static void slice_axis(kiln_view *view, int axis, int64_t start, int64_t end, int64_t step)
{
    int64_t size = view->tensor.dims[axis];
    step = KILN_MAX(step, -INT64_MAX);
    start = clamp_index(start, size, 0, step > 0 ? size : size - 1);
    end = step > 0 ? clamp_index(end, size, 0, size) : clamp_index(end, size, -1, size - 1);
    int64_t span = step > 0 ? end - start : start - end;
    int64_t count = span > 0 ? 1 + (span - 1) / (step > 0 ? step : -step) : 0;
    kiln_view_slice(view, axis, count ? start : 0, count, step);
}

static void run_slice(const kiln_standard_call *call)
{
    const kiln_tensor *starts = &call->inputs[1], *ends = &call->inputs[2];
    const kiln_tensor *axes = &call->inputs[3], *steps = &call->inputs[4];
    kiln_view view = kiln_view_of(&call->inputs[0]);
    for (size_t slot = 2; slot <= 4; slot++)
        if (call->inputs[slot].dtype && !kiln_tensor_same_shape(&call->inputs[slot], starts))
            kiln_reject(call, "its lists differ in length");
    for (size_t i = 0; i < kiln_tensor_count(starts) && kiln_work_ok(call->work); i++) {
        int64_t step = steps->dtype ? kiln_tensor_get_int(steps, i) : 1;
        int axis;
        if (step == 0)
            kiln_reject(call, "a step is zero");
        else if (kiln_resolve_axis(call, axes->dtype ? kiln_tensor_get_int(axes, i) : (int64_t)i,
                                   view.tensor.rank, &axis))
            slice_axis(&view, axis, kiln_tensor_get_int(starts, i), kiln_tensor_get_int(ends, i),
                       step);
    }
    emit(call, 0, view);
}

static bool find_axis(const kiln_standard_call *call, int *axis)
{
    return kiln_resolve_axis(call, kiln_int_attribute(call, KILN_ATTRIBUTE_AXIS, 0),
                             call->inputs[0].rank, axis);
}

static void run_split(const kiln_standard_call *call)
{
    kiln_tensor sizes = kiln_integer_list(call, 1, KILN_ATTRIBUTE_SPLIT);
    size_t given = kiln_tensor_count(&sizes);
    int axis;
    if (!find_axis(call, &axis))
        return;
    int64_t total = call->inputs[0].dims[axis], start = 0;
    int64_t share = KILN_CEIL_DIV(total, (int64_t)call->output_count);
    for (size_t i = 0; i < call->output_count && (!given || given == call->output_count); i++) {
        int64_t size = given ? kiln_tensor_get_int(&sizes, i) : KILN_MIN(share, total - start);
        if (size < 0 || size > total - start)
            break;
        kiln_view part = kiln_view_of(&call->inputs[0]);
        kiln_view_slice(&part, axis, start, size, 1);
        emit(call, i, part);
        start += size;
        if (i + 1 == call->output_count && start == total)
            return;
    }
    kiln_reject(call, "the parts do not add up to the axis");
}

static void run_concat(const kiln_standard_call *call)
{
    kiln_tensor y = call->inputs[0];
    int axis;
    if (!find_axis(call, &axis))
        return;
    for (size_t i = 1; i < call->input_count; i++) {
        kiln_tensor part = call->inputs[i];
        y.dims[axis] += part.rank == y.rank ? part.dims[axis] : 0;
        part.dims[axis] = y.dims[axis];
        if (!kiln_tensor_same_shape(&part, &y))
            kiln_reject(call, "they differ off the axis");
    }
    if (!call->allocate(call, 0, &y))
        return;
    int64_t start = 0;
    for (size_t i = 0; i < call->input_count; i++) {
        kiln_view place = kiln_view_of(&y);
        kiln_view_slice(&place, axis, start, call->inputs[i].dims[axis], 1);
        kiln_cuda_move(call->work, place, kiln_view_of(&call->inputs[i]));
        start += call->inputs[i].dims[axis];
    }
}

static void run_gather(const kiln_standard_call *call)
{
    const kiln_tensor *x = &call->inputs[0], *indices = &call->inputs[1];
    int axis;
    if (x->rank + indices->rank - 1 > KILN_MAX_RANK)
        kiln_reject(call, "the result has too many axes");
    if (!kiln_work_ok(call->work) || !find_axis(call, &axis))
        return;
    kiln_tensor y = {.dtype = x->dtype};
    for (int i = 0; i < x->rank; i++) {
        if (i != axis)
            y.dims[y.rank++] = x->dims[i];
        for (int j = 0; i == axis && j < indices->rank; j++)
            y.dims[y.rank++] = indices->dims[j];
    }
    if (!call->allocate(call, 0, &y))
        return;
    kiln_gather_params params = {.data = x->data,
                                 .indices = indices->data,
                                 .index_dtype = indices->dtype,
                                 .outer = kiln_dims_product(x, 0, axis),
                                 .size = x->dims[axis],
                                 .index_count = (int64_t)kiln_tensor_count(indices),
                                 .inner_bytes = kiln_dims_product(x, axis + 1, x->rank) *
                                                (int64_t)kiln_dtype_size(x->dtype),
                                 .out = y.data,
                                 .fault = call->fault};
    kiln_device_gather(call->work, &params);
}

#define OP(op, version, ...) {.name = (op), .since = (version), kiln_takes_any, __VA_ARGS__}

const kiln_standard_op kiln_layout_ops[] = {
    OP("Identity", 1, run_identity, .may_alias = true),
    OP("Reshape", 5, run_reshape, .host_inputs = 1 << 1, .may_alias = true),
    OP("Flatten", 1, run_flatten, .may_alias = true),
    OP("Squeeze", 1, run_squeeze, .host_inputs = 1 << 1, .may_alias = true),
    OP("Unsqueeze", 1, run_unsqueeze, .host_inputs = 1 << 1, .may_alias = true),
    OP("Shape", 1, run_shape, .has_host_output = true),
    OP("Transpose", 1, run_transpose),
    OP("Expand", 8, run_expand, .host_inputs = 1 << 1),
    OP("Slice", 10, run_slice, .host_inputs = 0xF << 1),
    OP("Split", 2, run_split, .host_inputs = 1 << 1),
    OP("Concat", 4, run_concat),
    OP("Gather", 1, run_gather),
    {0},
};
