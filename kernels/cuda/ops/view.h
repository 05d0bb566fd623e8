/* Strided views of device tensors, and element-wise work over them. */
#ifndef KILN_KERNELS_CUDA_OPS_VIEW_H
#define KILN_KERNELS_CUDA_OPS_VIEW_H

#include "kernels/cuda/device/kernels.h"

typedef struct {
    kiln_tensor tensor;
    int64_t strides[KILN_MAX_RANK]; /* In elements. They may be zero or negative. */
} kiln_view;

/* A dense tensor of the given dimensions. */
#define KILN_DENSE(type, address, ...)                                                             \
    ((kiln_tensor){.dtype = (type),                                                                \
                   .rank = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t),                     \
                   .dims = {__VA_ARGS__},                                                          \
                   .data = (void *)(address)})

kiln_view kiln_view_of(const kiln_tensor *tensor);

/* Axis i of the result is axis `order[i]` of `view`. */
kiln_view kiln_view_permuted(const kiln_view *view, const int64_t *order);

/* Keeps `count` entries of `axis`, `step` apart, from `start` on. */
void kiln_view_slice(kiln_view *view, int axis, int64_t start, int64_t count, int64_t step);

/* The product of the dimensions from `first` up to `end`. */
int64_t kiln_dims_product(const kiln_tensor *tensor, int first, int end);

/* A scratch tensor in the shape of `like`. */
kiln_tensor kiln_cuda_scratch_like(kiln_work *work, const kiln_tensor *like, kiln_dtype dtype);

/* out = f(inputs), which must broadcast to it. Of `function`, only the op and its constants count.
 * An input of the type KILN_DTYPE_UNKNOWN is absent. */
void kiln_cuda_map_views(kiln_work *work, kiln_map_params function, const kiln_view *out,
                         const kiln_view *inputs, size_t count);

/* The same for dense tensors. `b` may be NULL. */
void kiln_cuda_map(kiln_work *work, kiln_map_op op, const kiln_tensor *out, const kiln_tensor *a,
                   const kiln_tensor *b);

/* Copies the bits of any type that has a size, broadcasting `from`. */
void kiln_cuda_move(kiln_work *work, kiln_view to, kiln_view from);

/* `tensor` itself if it has that type, and otherwise a converted scratch copy. */
kiln_tensor kiln_cuda_as_type(kiln_work *work, const kiln_tensor *tensor, kiln_dtype dtype);

#endif
