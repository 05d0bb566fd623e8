#include "kernels/cuda/ops/view.h"

enum { MAX_OPERANDS = 1 + KILN_MAP_MAX_INPUTS };

kiln_view kiln_view_of(const kiln_tensor *tensor)
{
    kiln_view view = {.tensor = *tensor};
    int64_t stride = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        view.strides[axis] = stride;
        stride *= tensor->dims[axis];
    }
    return view;
}

kiln_view kiln_view_permuted(const kiln_view *view, const int64_t *order)
{
    kiln_view permuted = *view;
    for (int axis = 0; axis < view->tensor.rank; axis++) {
        permuted.tensor.dims[axis] = view->tensor.dims[order[axis]];
        permuted.strides[axis] = view->strides[order[axis]];
    }
    return permuted;
}

static void *advance(void *data, kiln_dtype dtype, int64_t count)
{
    return data ? (char *)data + count * (int64_t)kiln_dtype_size(dtype) : NULL;
}

void kiln_view_slice(kiln_view *view, int axis, int64_t start, int64_t count, int64_t step)
{
    view->tensor.data = advance(view->tensor.data, view->tensor.dtype, start * view->strides[axis]);
    view->tensor.dims[axis] = count;
    view->strides[axis] *= count > 1 ? step : 1;
}

int64_t kiln_dims_product(const kiln_tensor *tensor, int first, int end)
{
    int64_t product = 1;
    for (int axis = first; axis < end; axis++)
        product *= tensor->dims[axis];
    return product;
}

kiln_tensor kiln_cuda_scratch_like(kiln_work *work, const kiln_tensor *like, kiln_dtype dtype)
{
    kiln_tensor tensor = *like;
    tensor.dtype = dtype;
    tensor.data = kiln_work_scratch(work, kiln_tensor_size_bytes(&tensor));
    return tensor;
}

/* One axis of the output, with each operand's stride along it. The output is operand 0. */
typedef struct {
    int64_t size, strides[MAX_OPERANDS];
} loop;

/* Drops axes of size 1 and joins neighbours that are dense together in every operand: the kernel
 * pays a division for each axis. */
static int find_loops(const kiln_view *const *operands, size_t count, loop *loops)
{
    const kiln_tensor *out = &operands[0]->tensor;
    int rank = 0;
    for (int axis = 0; axis < out->rank; axis++) {
        if (out->dims[axis] == 1)
            continue;
        loop next = {.size = out->dims[axis]};
        bool joins = rank > 0;
        for (size_t i = 0; i < count; i++) {
            int own = axis - (out->rank - operands[i]->tensor.rank);
            if (own >= 0 && operands[i]->tensor.dims[own] != 1)
                next.strides[i] = operands[i]->strides[own];
            joins = joins && loops[rank - 1].strides[i] == next.strides[i] * next.size;
        }
        if (joins)
            next.size *= loops[--rank].size;
        loops[rank++] = next;
    }
    if (rank == 0)
        loops[rank++] = (loop){.size = 1, .strides = {1}};
    return rank;
}

static kiln_strided *operand_of(kiln_map_params *params, size_t index)
{
    return index == 0 ? &params->out : &params->in[index - 1];
}

/* Axes beyond the kernel's rank are looped over here. */
static void run_loops(kiln_work *work, kiln_map_params params, const loop *loops, int rank)
{
    if (rank > KILN_MAP_MAX_RANK) {
        for (int64_t index = 0; index < loops[0].size; index++) {
            run_loops(work, params, loops + 1, rank - 1);
            for (size_t i = 0; i < MAX_OPERANDS; i++) {
                kiln_strided *operand = operand_of(&params, i);
                operand->data = advance(operand->data, operand->dtype, loops[0].strides[i]);
            }
        }
        return;
    }
    params.rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        params.dims[axis] = loops[axis].size;
        for (size_t i = 0; i < MAX_OPERANDS; i++)
            operand_of(&params, i)->strides[axis] = loops[axis].strides[i];
    }
    kiln_device_map(work, &params);
}

void kiln_cuda_map_views(kiln_work *work, kiln_map_params function, const kiln_view *out,
                         const kiln_view *inputs, size_t count)
{
    if (kiln_tensor_count(&out->tensor) == 0)
        return;
    const kiln_view *operands[MAX_OPERANDS] = {out};
    for (size_t i = 0; i < count; i++)
        operands[1 + i] = &inputs[i];
    for (size_t i = 0; i <= count; i++)
        *operand_of(&function, i) =
            (kiln_strided){.data = operands[i]->tensor.data, .dtype = operands[i]->tensor.dtype};
    loop loops[KILN_MAX_RANK];
    int rank = find_loops(operands, 1 + count, loops);
    run_loops(work, function, loops, rank);
}

void kiln_cuda_map(kiln_work *work, kiln_map_op op, const kiln_tensor *out, const kiln_tensor *a,
                   const kiln_tensor *b)
{
    kiln_view result = kiln_view_of(out), inputs[] = {kiln_view_of(a), kiln_view_of(b ? b : a)};
    kiln_cuda_map_views(work, (kiln_map_params){.op = op}, &result, inputs, b ? 2 : 1);
}

void kiln_cuda_move(kiln_work *work, kiln_view to, kiln_view from)
{
    /* fp32 is copied untouched, and four elements at a time. */
    static const kiln_dtype by_size[] = {
        [1] = KILN_UINT8, [2] = KILN_INT16, [4] = KILN_FLOAT32, [8] = KILN_INT64};
    to.tensor.dtype = from.tensor.dtype = by_size[kiln_dtype_size(from.tensor.dtype)];
    kiln_cuda_map_views(work, (kiln_map_params){.op = KILN_MAP_COPY}, &to, &from, 1);
}

kiln_tensor kiln_cuda_as_type(kiln_work *work, const kiln_tensor *tensor, kiln_dtype dtype)
{
    if (tensor->dtype == dtype)
        return *tensor;
    kiln_tensor converted = kiln_cuda_scratch_like(work, tensor, dtype);
    kiln_cuda_map(work, KILN_MAP_COPY, &converted, tensor, NULL);
    return converted;
}
