/* GEMMs, convolution, pooling and layer normalisation, in floating point. */
#include "kernels/cuda/ops/conv.h"
#include "kernels/cuda/runtime/gemm.h"
#include "kernels/cuda/standard/standard.h"

static void multiply(kiln_work *work, const kiln_gemm *gemm, const kiln_tensor *y)
{
    if (gemm->depth == 0)
        kiln_work_clear(work, y->data, kiln_tensor_size_bytes(y));
    else if (kiln_tensor_count(y) > 0)
        kiln_gemm_run(work, gemm);
}

/* `matrices` with one for each entry of `batch`, or one for all. Any other case is expanded. */
static kiln_gemm_matrix batched(kiln_work *work, const kiln_tensor *matrices,
                                const kiln_tensor *batch)
{
    int rank = matrices->rank;
    int64_t count = kiln_dims_product(matrices, 0, rank - 2);
    kiln_gemm_matrix operand = {.data = matrices->data,
                                .batch_stride =
                                    count == 1 ? 0 : kiln_dims_product(matrices, rank - 2, rank)};
    if (count != 1 && count != (int64_t)kiln_tensor_count(batch)) {
        kiln_tensor whole = *batch;
        whole.dims[whole.rank++] = matrices->dims[rank - 2];
        whole.dims[whole.rank++] = matrices->dims[rank - 1];
        whole = kiln_cuda_scratch_like(work, &whole, matrices->dtype);
        kiln_cuda_move(work, kiln_view_of(&whole), kiln_view_of(matrices));
        operand.data = whole.data;
    }
    return operand;
}

static void run_matmul(const kiln_standard_call *call)
{
    kiln_tensor a = call->inputs[0], b = call->inputs[1];
    if (a.rank == 1)
        a = KILN_DENSE(a.dtype, a.data, 1, a.dims[0]);
    if (b.rank == 1)
        b = KILN_DENSE(b.dtype, b.data, b.dims[0], 1);
    kiln_tensor batch = a, b_batch = b;
    batch.rank -= 2;
    b_batch.rank -= 2;
    if (a.rank < 2 || b.rank < 2 || a.dims[a.rank - 1] != b.dims[b.rank - 2] ||
        !kiln_broadcast_shape(&batch, &b_batch)) {
        kiln_reject(call, "the shapes do not fit");
        return;
    }
    kiln_gemm gemm = {.dtype = a.dtype,
                      .y_dtype = a.dtype,
                      .rows = a.dims[a.rank - 2],
                      .columns = b.dims[b.rank - 1],
                      .depth = a.dims[a.rank - 1],
                      .batch = (int64_t)kiln_tensor_count(&batch)};
    kiln_tensor y = batch;
    if (call->inputs[0].rank > 1)
        y.dims[y.rank++] = gemm.rows;
    if (call->inputs[1].rank > 1)
        y.dims[y.rank++] = gemm.columns;
    if (!call->allocate(call, 0, &y))
        return;

    gemm.x = batched(call->work, &a, &batch);
    gemm.w = batched(call->work, &b, &batch);
    gemm.y = y.data;
    gemm.y_batch_stride = gemm.rows * gemm.columns;
    if (kiln_tensor_count(&b_batch) == 1) {
        gemm.rows *= gemm.batch;
        gemm.batch = gemm.x.batch_stride = gemm.y_batch_stride = 0;
    }
    multiply(call->work, &gemm, &y);
}

static void run_gemm(const kiln_standard_call *call)
{
    const kiln_tensor *a = &call->inputs[0], *b = &call->inputs[1], *c = &call->inputs[2];
    bool flip_a = kiln_int_attribute(call, KILN_ATTRIBUTE_TRANS_A, 0);
    bool flip_b = kiln_int_attribute(call, KILN_ATTRIBUTE_TRANS_B, 0);
    kiln_tensor y = KILN_DENSE(a->dtype, NULL, a->dims[flip_a], b->dims[!flip_b]), both = y;
    if (a->rank != 2 || b->rank != 2 || a->dims[!flip_a] != b->dims[flip_b] ||
        !kiln_broadcast_shape(&both, c) || !kiln_tensor_same_shape(&both, &y))
        kiln_reject(call, "the shapes do not fit");
    if (!call->allocate(call, 0, &y))
        return;

    kiln_map_params sum = {.op = KILN_MAP_WEIGHTED_SUM,
                           .alpha = kiln_float_attribute(call, KILN_ATTRIBUTE_ALPHA, 1),
                           .beta = kiln_float_attribute(call, KILN_ATTRIBUTE_BETA, 1)};
    kiln_gemm gemm = {.dtype = a->dtype,
                      .y_dtype = y.dtype,
                      .rows = y.dims[0],
                      .columns = y.dims[1],
                      .depth = a->dims[!flip_a],
                      .x = {.data = a->data, .transposed = flip_a},
                      .w = {.data = b->data, .transposed = flip_b},
                      .y = y.data,
                      .bias = c->data};
    bool c_is_bias = c->rank == 1 && c->dims[0] == gemm.columns && sum.beta == 1;
    if (sum.alpha == 1 && (!c->dtype || c_is_bias) && kiln_gemm_try(call->work, &gemm))
        return;

    kiln_tensor product = kiln_cuda_scratch_like(call->work, &y, KILN_FLOAT32);
    gemm.y = product.data;
    gemm.y_dtype = product.dtype;
    gemm.bias = NULL;
    multiply(call->work, &gemm, &product);
    kiln_view out = kiln_view_of(&y), terms[] = {kiln_view_of(&product), kiln_view_of(c)};
    kiln_cuda_map_views(call->work, sum, &out, terms, sum.beta != 0 ? 2 : 1);
}

/* Copies `rank` entries from `first` on. False if the list is not `length` long or out of range. */
static bool read_list(const kiln_standard_call *call, kiln_attribute_id id, size_t length,
                      size_t first, int rank, int least, int *to)
{
    const kiln_attribute_value *list = &call->attributes[id];
    if (list->count && list->count != length)
        return false;
    for (int i = 0; i < rank; i++) {
        int64_t value = list->count ? list->ints[first + i] : least;
        if (value < least || value > 1 << 20)
            return false;
        to[i] = (int)value;
    }
    return true;
}

/* What convolutions and pools have in common. */
static bool read_window(const kiln_standard_call *call, int rank, kiln_conv_spec *s)
{
    int64_t groups = kiln_int_attribute(call, KILN_ATTRIBUTE_GROUP, 1);
    *s = (kiln_conv_spec){.mode = KILN_PRECISION_FP32, .rank = rank, .groups = (int)groups};
    if (kiln_attribute_is(call, KILN_ATTRIBUTE_AUTO_PAD, "SAME_UPPER"))
        s->padding = KILN_PADDING_SAME_UPPER;
    if (kiln_attribute_is(call, KILN_ATTRIBUTE_AUTO_PAD, "SAME_LOWER"))
        s->padding = KILN_PADDING_SAME_LOWER;
    size_t n = (size_t)rank;
    return rank >= 1 && rank <= KILN_CONV_MAX_RANK && groups >= 1 && groups <= INT32_MAX &&
           read_list(call, KILN_ATTRIBUTE_STRIDES, n, 0, rank, 1, s->strides) &&
           read_list(call, KILN_ATTRIBUTE_DILATIONS, n, 0, rank, 1, s->dilations) &&
           read_list(call, KILN_ATTRIBUTE_PADS, 2 * n, 0, rank, 0, s->pads_before) &&
           read_list(call, KILN_ATTRIBUTE_PADS, 2 * n, n, rank, 0, s->pads_after) &&
           read_list(call, KILN_ATTRIBUTE_OUTPUT_PADDING, n, 0, rank, 0, s->output_padding) &&
           read_list(call, KILN_ATTRIBUTE_OUTPUT_SHAPE, n, 0, rank, 0, s->output_shape);
}

static bool takes_conv(const kiln_standard_call *call)
{
    kiln_conv_spec spec;
    return kiln_takes_floats(call) && read_window(call, call->inputs[1].rank - 2, &spec);
}

static void run_conv(const kiln_standard_call *call)
{
    const kiln_tensor *x = &call->inputs[0], *weight = &call->inputs[1], *bias = &call->inputs[2];
    kiln_conv_spec spec;
    kiln_conv_geometry g;
    kiln_tensor y = {.dtype = x->dtype};
    if (!read_window(call, weight->rank - 2, &spec)) {
        kiln_reject(call, "the attributes do not fit");
        return;
    }
    spec.transposed = call->op->variant;
    if (kiln_conv_geometry_find(&spec, x, weight, &g, &y, &call->work->error) != KILN_OK)
        return;
    if (bias->dtype && (int64_t)kiln_tensor_count(bias) != g.out_channels)
        kiln_reject(call, "the bias does not match the output channels");
    if (call->allocate(call, 0, &y))
        kiln_cuda_conv(call->work, &g, x->dtype, x->data, weight->data, bias->data, y.data);
}

static bool read_pool(const kiln_standard_call *call, kiln_conv_spec *spec, int *sizes)
{
    int rank = (int)call->attributes[KILN_ATTRIBUTE_KERNEL_SHAPE].count;
    return read_window(call, rank, spec) &&
           read_list(call, KILN_ATTRIBUTE_KERNEL_SHAPE, (size_t)rank, 0, rank, 1, sizes);
}

static bool takes_pool(const kiln_standard_call *call)
{
    kiln_conv_spec spec;
    int sizes[KILN_CONV_MAX_RANK];
    return (kiln_takes_floats(call) || call->inputs[0].dtype == KILN_UINT8) &&
           call->output_count == 1 && read_pool(call, &spec, sizes) &&
           spec.padding == KILN_PADDING_EXPLICIT &&
           !(kiln_int_attribute(call, KILN_ATTRIBUTE_CEIL_MODE, 0) &&
             kiln_int_attribute(call, KILN_ATTRIBUTE_COUNT_INCLUDE_PAD, 0));
}

/* Pads the end so that a last, partial window counts, unless it would start past the input. */
static void round_output_up(const kiln_tensor *x, const int *sizes, kiln_conv_spec *s)
{
    for (int i = 0; i < s->rank; i++) {
        int64_t before_end = x->dims[2 + i] + s->pads_before[i];
        int64_t span = (int64_t)(sizes[i] - 1) * s->dilations[i] + 1;
        int64_t last = KILN_ROUND_UP(before_end + s->pads_after[i] - span, s->strides[i]);
        if (last < before_end)
            s->pads_after[i] = (int)KILN_MAX(last + span - before_end, 0);
    }
}

/* A pool has the geometry of a depthwise convolution. */
static void run_pool(const kiln_standard_call *call)
{
    const kiln_tensor *x = &call->inputs[0];
    kiln_conv_spec spec;
    int sizes[KILN_CONV_MAX_RANK];
    if (!read_pool(call, &spec, sizes) || x->rank != spec.rank + 2 || x->dims[1] < 1 ||
        x->dims[1] > INT32_MAX) {
        kiln_reject(call, "the window does not fit");
        return;
    }
    if (kiln_int_attribute(call, KILN_ATTRIBUTE_CEIL_MODE, 0))
        round_output_up(x, sizes, &spec);
    kiln_tensor window = {.rank = x->rank, .dims = {x->dims[1], 1}}, y = {.dtype = x->dtype};
    for (int i = 0; i < spec.rank; i++)
        window.dims[2 + i] = sizes[i];
    spec.groups = (int)x->dims[1];

    kiln_pool_params p = {.average = call->op->variant,
                          .counts_padding =
                              kiln_int_attribute(call, KILN_ATTRIBUTE_COUNT_INCLUDE_PAD, 0),
                          .dtype = x->dtype,
                          .x = x->data};
    if (kiln_conv_geometry_find(&spec, x, &window, &p.geometry, &y, &call->work->error) !=
            KILN_OK ||
        !call->allocate(call, 0, &y))
        return;
    p.y = y.data;
    kiln_device_pool(call->work, &p);
}

static bool takes_layer_norm(const kiln_standard_call *call)
{
    const kiln_tensor *bias = &call->inputs[2];
    return kiln_takes_floats(call) && kiln_takes_numbers(call) && call->output_count == 1 &&
           call->inputs[1].rank == 1 && (!bias->dtype || bias->rank == 1);
}

/* Input `slot` as fp32, stretched over the normalised axes. NULL if it is absent. */
static const float *norm_vector(const kiln_standard_call *call, size_t slot, int64_t width)
{
    const kiln_tensor *x = &call->inputs[0], *given = &call->inputs[slot];
    int64_t last = x->dims[x->rank - 1];
    if (!given->dtype || (given->dtype == KILN_FLOAT32 && given->dims[0] == width))
        return given->data;
    if (given->dims[0] != last && given->dims[0] != 1) {
        kiln_reject(call, "the scale or bias does not match the last axis");
        return NULL;
    }
    kiln_tensor vector = KILN_DENSE(KILN_FLOAT32, NULL, width / last, last);
    vector = kiln_cuda_scratch_like(call->work, &vector, KILN_FLOAT32);
    kiln_cuda_map(call->work, KILN_MAP_COPY, &vector, given, NULL);
    return vector.data;
}

static void run_layer_norm(const kiln_standard_call *call)
{
    const kiln_tensor *x = &call->inputs[0];
    kiln_tensor y = *x;
    int axis;
    if (!kiln_resolve_axis(call, kiln_int_attribute(call, KILN_ATTRIBUTE_AXIS, -1), y.rank,
                           &axis) ||
        !call->allocate(call, 0, &y) || kiln_tensor_count(&y) == 0)
        return;
    int64_t width = kiln_dims_product(x, axis, x->rank);
    kiln_norm_params params = {
        .spec = {.dtype = x->dtype,
                 .epsilon = kiln_float_attribute(call, KILN_ATTRIBUTE_EPSILON, 1e-5F)},
        .x_dtype = x->dtype,
        .rows = kiln_dims_product(x, 0, axis),
        .width = width,
        .x = x->data,
        .gain = norm_vector(call, 1, width),
        .bias = norm_vector(call, 2, width),
        .y = y.data};
    kiln_device_rows(call->work, &(kiln_row_stages){.norm = params});
}

#define OP(op, version, ...) {.name = (op), .since = (version), __VA_ARGS__}

const kiln_standard_op kiln_layer_ops[] = {
    OP("MatMul", 1, kiln_takes_floats, run_matmul),
    OP("Gemm", 7, kiln_takes_floats, run_gemm),
    OP("Conv", 1, takes_conv, run_conv, false),
    OP("ConvTranspose", 1, takes_conv, run_conv, true),
    OP("MaxPool", 1, takes_pool, run_pool, false),
    OP("AveragePool", 1, takes_pool, run_pool, true),
    OP("LayerNormalization", 1, takes_layer_norm, run_layer_norm),
    {0},
};
