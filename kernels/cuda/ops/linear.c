/* Linear and QuantLinear: quantise, multiply, finish.
 *
 * cuBLASLt writes y itself where its epilogue computes just what the op defines. Elsewhere it
 * writes 32-bit sums, and a kernel of ours applies the scales, bias, activation and residual. If it
 * lacks only the activation of a 16-bit y, that is applied in place, at a third less traffic and
 * one more rounding. */
#include "kernels/reference/linear.h"
#include "kernels/cuda/ops/fused.h"
#include "kernels/cuda/ops/rows.h"
#include "kernels/cuda/ops/view.h"
#include "kernels/cuda/runtime/gemm.h"
#include "kernels/cuda/runtime/gpu.h"

enum { FINE_SCALES_ARCHITECTURE = 90, BLOCK_ROW_PADDING = 8 };

/* One run. `gemm` has the padded sizes, and `finish` the real ones. */
typedef struct {
    kiln_work *work;
    const kiln_linear_spec *spec;
    const kiln_cuda_constants *constants;
    kiln_gemm gemm;
    kiln_epilogue_params finish;
} layer;

static int64_t padded(const kiln_linear_spec *s, int64_t size)
{
    int64_t step = s->scaling == KILN_SCALING_NONE    ? 1
                   : s->scaling == KILN_SCALING_BLOCK ? KILN_SCALE_BLOCK
                                                      : KILN_GEMM_PADDING;
    return KILN_ROUND_UP(size, step);
}

/* A lasting copy of `matrix`, transposed, in the corner of zeros [rows, columns]. */
static void *keep_transposed(kiln_work *work, const kiln_tensor *matrix, int64_t rows,
                             int64_t columns)
{
    kiln_tensor kept = KILN_DENSE(matrix->dtype, NULL, rows, columns);
    kept.data = kiln_work_allocate(work, kiln_tensor_size_bytes(&kept));
    kiln_work_clear(work, kept.data, kiln_tensor_size_bytes(&kept));
    kiln_view corner = kiln_view_of(&kept), source = kiln_view_of(matrix);
    corner.tensor.dims[0] = matrix->dims[1];
    corner.tensor.dims[1] = matrix->dims[0];
    kiln_cuda_move(work, corner, kiln_view_permuted(&source, (int64_t[]){1, 0}));
    return kept.data;
}

bool kiln_cuda_linear_pack(kiln_work *work, kiln_cuda_constants *constants,
                           const kiln_op_spec *spec, size_t slot, const kiln_tensor *constant)
{
    const kiln_linear_spec *s = &spec->linear;
    if (slot != KILN_LINEAR_WEIGHT || constant->rank != 2 || constant->dtype != s->weight_dtype ||
        s->weight_dtype == s->dtype || s->weight_dtype == KILN_FLOAT32)
        return false;

    int64_t depth = padded(s, constant->dims[0]), columns = padded(s, constant->dims[1]);
    if (s->scaling == KILN_SCALING_NONE) {
        constants->weight = kiln_work_allocate(work, depth * columns * sizeof(float));
        kiln_cuda_map(work, KILN_MAP_COPY,
                      &KILN_DENSE(KILN_FLOAT32, constants->weight, depth, columns), constant, NULL);
        return true;
    }
    constants->weight = keep_transposed(work, constant, columns, depth);
    if (s->weight_dtype == KILN_INT8) {
        constants->column_sums = kiln_work_allocate(work, columns * sizeof(int32_t));
        kiln_device_row_sums(work, constants->weight, columns, depth, constants->column_sums);
    }
    return true;
}

static float *keep_scales(const layer *l, const kiln_tensor *scales)
{
    if (l->spec->weight_granularity == KILN_GRANULARITY_BLOCK)
        return keep_transposed(l->work, scales, scales->dims[1], KILN_ROUND_UP(scales->dims[0], 4));
    size_t size_bytes = l->gemm.columns * sizeof(float);
    float *kept = kiln_work_allocate(l->work, size_bytes);
    kiln_work_clear(l->work, kept, size_bytes);
    kiln_cuda_map(l->work, KILN_MAP_COPY, &KILN_DENSE(KILN_FLOAT32, kept, l->finish.width), scales,
                  NULL);
    return kept;
}

/* The fp32 `bias` as `dtype`, or NULL if that would round it. */
static void *keep_exact_bias(kiln_work *work, const kiln_tensor *bias, kiln_dtype dtype)
{
    size_t count = kiln_tensor_count(bias);
    float *values = kiln_alloc(count, sizeof *values);
    kiln_tensor narrow = KILN_DENSE(dtype, kiln_alloc(count, sizeof(float)), (int64_t)count);
    kiln_work_download(work, values, bias->data, count * sizeof *values);
    bool is_exact = true;
    for (size_t i = 0; i < count && is_exact; i++) {
        kiln_tensor_set(&narrow, i, values[i]);
        is_exact = kiln_tensor_get(&narrow, i) == values[i];
    }
    void *kept =
        is_exact ? kiln_work_keep(work, narrow.data, kiln_tensor_size_bytes(&narrow)) : NULL;
    free(narrow.data);
    free(values);
    return kept;
}

/* The small constants wait for the first run, when their shapes have been checked. */
static void prepare(const layer *l, kiln_cuda_constants *constants, const kiln_tensor *inputs)
{
    const kiln_linear_spec *s = l->spec;
    if (s->scaling != KILN_SCALING_NONE && !constants->scales)
        constants->scales = keep_scales(l, &inputs[KILN_LINEAR_WEIGHT_SCALE]);
    if (s->has_bias && s->weight_dtype != KILN_INT8 && !constants->bias)
        constants->bias = keep_exact_bias(l->work, &inputs[KILN_LINEAR_BIAS],
                                          kiln_gemm_bias_dtype(s->weight_dtype, s->dtype));
    constants->is_prepared = kiln_work_ok(l->work);
}

void kiln_cuda_constants_release(kiln_work *work, kiln_cuda_constants *constants)
{
    kiln_work_release(work, constants->weight);
    kiln_work_release(work, constants->column_sums);
    kiln_work_release(work, constants->scales);
    kiln_work_release(work, constants->bias);
    *constants = (kiln_cuda_constants){0};
}

static bool is_aligned(const void *address)
{
    return (uintptr_t)address % KILN_GEMM_PADDING == 0;
}

/* Its GELU is the tanh one, it adds the residual before the activation, and it has no activation
 * that NVIDIA vouches for beside vector or block scales. Its tanh may be the hardware's, which is
 * good to 2⁻¹¹ and so will not do for fp32. */
static bool library_can_activate(const layer *l)
{
    const kiln_epilogue_params *f = &l->finish;
    bool has_activation = f->activation == KILN_ACTIVATION_RELU ||
                          (f->activation == KILN_ACTIVATION_GELU_TANH && f->dtype != KILN_FLOAT32);
    return f->activation == KILN_ACTIVATION_NONE ||
           (has_activation && !f->residual && l->gemm.scaling == KILN_GEMM_SCALE_TENSOR);
}

static bool library_can_finish(const layer *l)
{
    const kiln_epilogue_params *f = &l->finish;
    bool can_activate_in_place = f->dtype != KILN_FLOAT32 && !f->residual && is_aligned(f->y) &&
                                 f->width % KILN_ACTIVATE_MULTIPLE == 0;
    return f->dtype == l->spec->dtype && l->gemm.rows == f->rows && l->gemm.columns == f->width &&
           (!f->bias || l->constants->bias) && (library_can_activate(l) || can_activate_in_place);
}

static bool multiply_into_y(const layer *l)
{
    if (!library_can_finish(l))
        return false;
    kiln_gemm gemm = l->gemm;
    gemm.y = l->finish.y;
    gemm.y_dtype = l->finish.dtype;
    gemm.bias = l->constants->bias;
    gemm.addend = l->finish.residual;
    gemm.activation = library_can_activate(l) ? l->finish.activation : KILN_ACTIVATION_NONE;
    if (!kiln_gemm_try(l->work, &gemm))
        return false;
    if (gemm.activation != l->finish.activation)
        kiln_device_activate(l->work, gemm.y, gemm.y_dtype, gemm.rows * gemm.columns,
                             l->finish.activation);
    return true;
}

static void allocate_sums(layer *l, kiln_dtype dtype)
{
    l->finish.sums_dtype = l->gemm.y_dtype = dtype;
    l->finish.sums_width = l->gemm.columns;
    l->finish.sums = l->gemm.y =
        kiln_work_scratch(l->work, l->gemm.rows * l->gemm.columns * kiln_dtype_size(dtype));
}

static void multiply_into_sums(layer *l)
{
    if (l->gemm.depth == 0)
        kiln_work_clear(l->work, l->gemm.y, l->gemm.rows * l->gemm.columns * sizeof(float));
    else
        kiln_gemm_run(l->work, &l->gemm);
}

static void run_float(layer *l, const kiln_tensor *inputs)
{
    const kiln_linear_spec *s = l->spec;
    l->gemm.dtype = s->dtype == s->weight_dtype ? s->dtype : KILN_FLOAT32;
    l->gemm.x.data = kiln_cuda_as_type(l->work, &inputs[KILN_LINEAR_X], l->gemm.dtype).data;
    l->gemm.w.data = l->constants->weight ? l->constants->weight : inputs[KILN_LINEAR_WEIGHT].data;
    if (s->dtype != s->weight_dtype)
        l->work->slow_path = "activations and weights of different types are multiplied in fp32";
    if (l->gemm.dtype == s->dtype && multiply_into_y(l))
        return;
    allocate_sums(l, KILN_FLOAT32);
    multiply_into_sums(l);
    kiln_rows_epilogue(l->work, &l->finish);
}

/* Sets x in the GEMM, and its scales in the epilogue. */
static void quantise(layer *l, const kiln_tensor *inputs)
{
    const kiln_linear_spec *s = l->spec;
    const kiln_tensor *x = &inputs[KILN_LINEAR_X];
    kiln_quantise_params p = {.spec = *s,
                              .rows = l->finish.rows,
                              .width = x->dims[x->rank - 1],
                              .q_width = l->gemm.depth,
                              .x = x->data,
                              .smooth = inputs[KILN_LINEAR_SMOOTH].data,
                              .given = inputs[KILN_LINEAR_X_SCALE].data,
                              .step_stride = l->gemm.rows};
    if (s->scaling == KILN_SCALING_GIVEN) {
        l->finish.row_step = p.given;
        l->gemm.x.data = p.x;
        if (x->dtype == KILN_FLOAT8_E4M3 && p.width == p.q_width && is_aligned(p.x))
            return;
    } else {
        int64_t blocks = s->scaling == KILN_SCALING_BLOCK ? p.q_width / KILN_SCALE_BLOCK : 1;
        size_t size_bytes = blocks * l->gemm.rows * sizeof(float);
        l->finish.row_step = p.step = kiln_work_scratch(l->work, size_bytes);
        if (l->gemm.rows > p.rows)
            kiln_work_clear(l->work, p.step, size_bytes);
    }
    if (s->scaling == KILN_SCALING_ROW_AFFINE)
        l->finish.row_middle = p.middle = kiln_work_scratch(l->work, p.rows * sizeof(float));
    if (s->scaling == KILN_SCALING_TENSOR) {
        kiln_rows_flush(l->work);
        p.given = kiln_device_absmax(l->work, p.x, s->dtype, p.rows * p.width, p.smooth, p.width);
    }
    l->gemm.x.data = p.q = kiln_work_scratch(l->work, l->gemm.rows * p.q_width);
    if (l->gemm.rows > p.rows)
        kiln_work_clear(l->work, p.q, l->gemm.rows * p.q_width);
    kiln_rows_quantise(l->work, &p);
}

static void run_int8(layer *l)
{
    l->finish.column_scale = l->constants->scales;
    l->finish.column_sums = l->constants->column_sums;
    l->finish.zero = l->spec->scaling == KILN_SCALING_STATIC ? l->spec->zero : 0;
    allocate_sums(l, KILN_INT32);
    multiply_into_sums(l);
    kiln_rows_epilogue(l->work, &l->finish);
}

/* The fp32 values of `quants`, whose last axis is one block's share of a row. */
static void *dequantise(kiln_work *work, kiln_tensor quants, const kiln_view *scales)
{
    kiln_tensor values = kiln_cuda_scratch_like(work, &quants, KILN_FLOAT32);
    kiln_view out = kiln_view_of(&values), inputs[] = {kiln_view_of(&quants), *scales};
    kiln_cuda_map_views(work, (kiln_map_params){.op = KILN_MAP_MUL}, &out, inputs, 2);
    return values.data;
}

static void multiply_blocks_in_fp32(layer *l)
{
    kiln_gemm *g = &l->gemm;
    int64_t down = g->depth / KILN_SCALE_BLOCK, across = g->columns / KILN_SCALE_BLOCK;
    kiln_view x_scales = {KILN_DENSE(KILN_FLOAT32, g->x.scale, g->rows, down, 1), {1, g->rows}};
    kiln_view w_scales = {KILN_DENSE(KILN_FLOAT32, g->w.scale, across, 1, down, 1),
                          {KILN_ROUND_UP(down, 4), 0, 1}};
    g->x.data = dequantise(
        l->work, KILN_DENSE(g->dtype, g->x.data, g->rows, down, KILN_SCALE_BLOCK), &x_scales);
    g->w.data = dequantise(
        l->work, KILN_DENSE(g->dtype, g->w.data, across, KILN_SCALE_BLOCK, down, KILN_SCALE_BLOCK),
        &w_scales);
    g->dtype = KILN_FLOAT32;
    g->x.scale = g->w.scale = NULL;
    multiply_into_sums(l);
    l->work->slow_path = "this card has no fp8 GEMM with 128-block scales: multiplied in fp32";
}

/* fp16 holds every e4m3 value exactly. */
static void multiply_quants(layer *l)
{
    kiln_gemm *g = &l->gemm;
    g->x.scale = g->w.scale = NULL;
    if (g->depth > 0 && l->work->gpu->info.architecture >= KILN_GPU_FP8_ARCHITECTURE &&
        kiln_gemm_try(l->work, g))
        return;
    kiln_tensor x = KILN_DENSE(g->dtype, g->x.data, g->rows, g->depth);
    kiln_tensor w = KILN_DENSE(g->dtype, g->w.data, g->columns, g->depth);
    g->dtype = KILN_FLOAT16;
    g->x.data = kiln_cuda_as_type(l->work, &x, g->dtype).data;
    g->w.data = kiln_cuda_as_type(l->work, &w, g->dtype).data;
    multiply_into_sums(l);
    l->work->slow_path = "this card has no fp8 GEMM: the values are multiplied in fp16";
}

static void run_fp8(layer *l)
{
    const kiln_linear_spec *s = l->spec;
    kiln_gemm *g = &l->gemm;
    bool one_scale_each = s->weight_granularity == KILN_GRANULARITY_TENSOR &&
                          (s->scaling == KILN_SCALING_STATIC || s->scaling == KILN_SCALING_TENSOR);
    g->scaling = s->scaling == KILN_SCALING_BLOCK ? KILN_GEMM_SCALE_BLOCK
                 : one_scale_each                 ? KILN_GEMM_SCALE_TENSOR
                                                  : KILN_GEMM_SCALE_VECTOR;
    g->x.scale = l->finish.row_step;
    g->w.scale = l->constants->scales;
    int architecture = l->work->gpu->info.architecture;
    bool has_mode = one_scale_each ? architecture >= KILN_GPU_FP8_ARCHITECTURE
                                   : architecture == FINE_SCALES_ARCHITECTURE;
    if (has_mode && is_aligned(g->x.scale) && multiply_into_y(l))
        return;

    if (library_can_finish(l))
        l->work->slow_path = "this card cannot apply these fp8 scales in the GEMM: "
                             "a second kernel does";
    allocate_sums(l, KILN_FLOAT32);
    if (g->scaling == KILN_GEMM_SCALE_BLOCK) {
        l->finish.row_step = NULL;
        if (!has_mode || !kiln_gemm_try(l->work, g))
            multiply_blocks_in_fp32(l);
    } else {
        l->finish.column_scale = l->constants->scales;
        multiply_quants(l);
    }
    kiln_rows_epilogue(l->work, &l->finish);
}

void kiln_cuda_linear(kiln_work *work, kiln_cuda_constants *constants, const kiln_op_spec *spec,
                      const kiln_tensor *inputs, const kiln_tensor *y)
{
    const kiln_linear_spec *s = &spec->linear;
    kiln_linear_shape shape = kiln_linear_shape_of(spec, inputs);
    kiln_tensor result = *y;
    if (shape.broadcasts) {
        result = kiln_linear_gemm_shape(inputs);
        result = kiln_cuda_scratch_like(work, &result, KILN_FLOAT32);
    }
    int64_t rows = (int64_t)shape.rows;
    layer l = {.work = work,
               .spec = s,
               .constants = constants,
               .gemm = {.rows = KILN_ROUND_UP(
                            rows, s->scaling == KILN_SCALING_BLOCK ? BLOCK_ROW_PADDING : 1),
                        .depth = padded(s, (int64_t)shape.depth),
                        .columns = padded(s, (int64_t)shape.columns)},
               .finish = {.dtype = result.dtype,
                          .activation = s->activation,
                          .rows = rows,
                          .width = (int64_t)shape.columns,
                          .y = result.data,
                          .bias = inputs[KILN_LINEAR_BIAS].data,
                          .residual = shape.broadcasts ? NULL : inputs[KILN_LINEAR_RESIDUAL].data}};
    if (!constants->is_prepared)
        prepare(&l, constants, inputs);

    if (s->scaling == KILN_SCALING_NONE) {
        kiln_rows_flush(work);
        run_float(&l, inputs);
    } else {
        l.gemm.dtype = s->weight_dtype;
        l.gemm.w = (kiln_gemm_matrix){.data = constants->weight, .transposed = true};
        quantise(&l, inputs);
        kiln_rows_flush(work);
        if (s->weight_dtype == KILN_INT8)
            run_int8(&l);
        else
            run_fp8(&l);
    }
    if (shape.broadcasts) {
        kiln_rows_flush(work);
        kiln_cuda_map(work, KILN_MAP_ADD, y, &result, &inputs[KILN_LINEAR_RESIDUAL]);
    }
}
