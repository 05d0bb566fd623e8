/* Every convolution here is, for each group, one GEMM of a `channels` matrix, with a line for
 * each output channel, and a `patches` matrix.
 *
 * int8 is multiplied as int8. Wider quantised values are multiplied as fp64, whose sums of products
 * of 15-bit halves are whole numbers below 2⁵³, and so exact in any order. */
#include "kernels/cuda/ops/conv.h"

#include "kernels/cuda/runtime/gemm.h"

enum {
    WINDOW_BYTES = 256 << 20, /* What the patches and sums of one window may take. */
    EXACT_DEPTH = 1 << 16,    /* So many int8 products fit in int32. */
};

typedef struct {
    kiln_work *work;
    kiln_conv_operand channels, patches;
    kiln_conv_target target;
    int64_t lines, depth; /* Of the patches. */

    kiln_dtype dtype, sums_dtype; /* Of the GEMM. */
    int halves;
    void *channel_matrix, *patch_matrix, *sums[3];
} convolution;

static bool is_integer(const kiln_conv_geometry *g)
{
    return g->mode != KILN_PRECISION_FP32;
}

static int64_t pixel_count(const kiln_conv_geometry *g)
{
    return g->batch * kiln_conv_volume(g->out);
}

static int64_t tap_count(const kiln_conv_geometry *g)
{
    return g->in_channels / g->groups * kiln_conv_volume(g->kernel);
}

static int64_t padded(const convolution *c, int64_t size)
{
    return c->dtype == KILN_INT8 ? KILN_ROUND_UP(size, KILN_GEMM_PADDING) : size;
}

/* Is x, image by image, already the matrix of its own patches? */
static bool patches_are_x(const convolution *c, const kiln_conv_window *w)
{
    const kiln_conv_geometry *g = &c->target.geometry;
    bool answer = !is_integer(g) && c->patches.kind == KILN_UNFOLD_PIXELS && g->groups == 1 &&
                  w->lines % kiln_conv_volume(g->out) == 0 &&
                  w->first_line % kiln_conv_volume(g->out) == 0;
    for (int axis = 0; axis < KILN_CONV_MAX_RANK; axis++)
        answer = answer && g->kernel[axis] == 1 && g->stride[axis] == 1 && g->pad[axis] == 0 &&
                 g->in[axis] == g->out[axis];
    return answer;
}

/* The GEMM of whole matrices, after unfolding those that need it. */
static kiln_gemm unfold(const convolution *c, const kiln_conv_window *w)
{
    const kiln_conv_geometry *g = &c->target.geometry;
    int64_t outs = g->out_channels / g->groups, depth = c->halves * w->padded_depth;
    kiln_gemm gemm = {
        .dtype = c->dtype,
        .y_dtype = c->sums_dtype,
        .rows = outs,
        .columns = w->padded_lines,
        .depth = depth,
        .batch = g->groups,
        .x = {c->channel_matrix, c->dtype != KILN_INT8, .batch_stride = outs * depth},
        .w = {c->patch_matrix, c->dtype == KILN_INT8, .batch_stride = w->padded_lines * depth},
        .y_batch_stride = outs * w->padded_lines};

    if (c->channels.kind == KILN_UNFOLD_WEIGHTS && !is_integer(g) && !g->transposed) {
        gemm.x.data = c->channels.data;
        gemm.x.transposed = false;
    } else {
        kiln_conv_window whole = {0, outs, outs, w->first_depth, w->depth, w->padded_depth};
        kiln_quant_split split = c->halves == 2 ? KILN_QUANTS_HIGH_FIRST : KILN_QUANTS_WHOLE;
        kiln_device_unfold(
            c->work, &(kiln_unfold_params){c->channels, whole, split, c->dtype, c->channel_matrix});
    }
    if (patches_are_x(c, w)) {
        gemm.columns = gemm.y_batch_stride = kiln_conv_volume(g->out);
        gemm.batch = w->lines / gemm.columns;
        gemm.y_stride = w->lines;
        gemm.x.batch_stride = 0;
        gemm.w.batch_stride = depth * gemm.columns;
        gemm.w.data =
            (const char *)c->patches.data + w->first_line * depth * kiln_dtype_size(c->dtype);
    } else {
        kiln_quant_split split = c->halves == 2 ? KILN_QUANTS_LOW_FIRST : KILN_QUANTS_WHOLE;
        kiln_device_unfold(c->work,
                           &(kiln_unfold_params){c->patches, *w, split, c->dtype, c->patch_matrix});
    }
    return gemm;
}

/* All groups at once if the library will: it may refuse that for int8. */
static void *multiply(kiln_work *work, kiln_gemm gemm, void *sums)
{
    gemm.y = sums;
    if (gemm.dtype != KILN_INT8 || !kiln_gemm_try(work, &gemm))
        kiln_gemm_run(work, &gemm);
    return sums;
}

/* The channels are stacked [high; low] and the patches [low; high], so that their whole GEMM is
 * the middle sum, and those of opposite halves are the other two. */
static void multiply_window(const convolution *c, kiln_fold_params *fold)
{
    kiln_gemm whole = unfold(c, &fold->window);
    if (c->halves == 1 || !kiln_work_ok(c->work)) {
        fold->low = multiply(c->work, whole, c->sums[0]);
        return;
    }
    kiln_gemm high = whole, low = whole;
    high.depth = low.depth = whole.depth / 2;
    high.w.data = (const double *)whole.w.data + high.depth * whole.columns;
    low.x.data = (const double *)whole.x.data + low.depth * whole.rows;
    fold->high = multiply(c->work, high, c->sums[2]);
    fold->middle = multiply(c->work, whole, c->sums[1]);
    if (c->target.geometry.mode == KILN_PRECISION_INT_WITH_LL)
        fold->low = multiply(c->work, low, c->sums[0]);
}

static void choose_types(convolution *c)
{
    kiln_precision mode = c->target.geometry.mode;
    c->halves = mode == KILN_PRECISION_INT31 || mode == KILN_PRECISION_INT_WITH_LL ? 2 : 1;
    c->dtype = c->sums_dtype = KILN_FLOAT64;
    if (mode == KILN_PRECISION_FP32) {
        c->dtype = c->patches.dtype;
        c->sums_dtype = KILN_FLOAT32;
    } else if (mode == KILN_PRECISION_INT8) {
        c->dtype = KILN_INT8;
        c->sums_dtype = KILN_INT32;
    }
}

/* Allocates for the largest window, and returns how many lines that has. */
static int64_t allocate_window(convolution *c, int64_t depth_step)
{
    const kiln_conv_geometry *g = &c->target.geometry;
    int64_t depth_bytes = c->halves * padded(c, depth_step) * (int64_t)kiln_dtype_size(c->dtype);
    int64_t sums_bytes = g->out_channels * (int64_t)kiln_dtype_size(c->sums_dtype);
    int sum_count = 2 * c->halves - 1;
    int64_t lines = WINDOW_BYTES / (g->groups * depth_bytes + sum_count * sums_bytes) + 1;
    if (!c->target.is_weight_gradient && lines > kiln_conv_volume(g->out))
        lines -= lines % kiln_conv_volume(g->out);
    lines = KILN_MIN(lines, c->lines);

    c->channel_matrix = kiln_work_scratch(c->work, g->out_channels * depth_bytes);
    c->patch_matrix = kiln_work_scratch(c->work, padded(c, lines) * g->groups * depth_bytes);
    for (int i = 0; i < sum_count; i++)
        c->sums[i] = kiln_work_scratch(c->work, padded(c, lines) * sums_bytes);
    return lines;
}

static void convolve(convolution *c)
{
    const kiln_conv_geometry *g = &c->target.geometry;
    if (c->lines == 0 || g->out_channels == 0)
        return;
    choose_types(c);
    int64_t depth_step = is_integer(g) ? KILN_MIN(c->depth, EXACT_DEPTH) : c->depth;
    int64_t line_step = allocate_window(c, depth_step);
    size_t carried_bytes = g->out_channels * padded(c, line_step) * sizeof(kiln_conv_sums);
    kiln_fold_params fold = {
        .to = c->target,
        .sums_dtype = c->sums_dtype,
        .carried = c->depth > depth_step ? kiln_work_scratch(c->work, carried_bytes) : NULL};

    kiln_conv_window *w = &fold.window;
    for (; w->first_line < c->lines && kiln_work_ok(c->work); w->first_line += line_step) {
        w->lines = KILN_MIN(line_step, c->lines - w->first_line);
        w->padded_lines = padded(c, w->lines);
        if (fold.carried)
            kiln_work_clear(c->work, fold.carried, carried_bytes);
        for (w->first_depth = 0, fold.is_last = false; !fold.is_last;
             w->first_depth += depth_step) {
            w->depth = KILN_MIN(depth_step, c->depth - w->first_depth);
            w->padded_depth = padded(c, w->depth);
            fold.is_last = w->first_depth + w->depth == c->depth;
            if (w->depth > 0)
                multiply_window(c, &fold);
            kiln_device_fold(c->work, &fold);
        }
    }
}

static convolution forward(kiln_work *work, const kiln_conv_geometry *g, const kiln_tensor *x,
                           const kiln_tensor *weight, void *y)
{
    return (convolution){
        .work = work,
        .channels = {KILN_UNFOLD_WEIGHTS, *g, weight->data, .dtype = weight->dtype},
        .patches = {KILN_UNFOLD_PIXELS, *g, x->data, .dtype = x->dtype},
        .target = {.geometry = *g, .data = y, .dtype = x->dtype},
        .lines = pixel_count(g),
        .depth = tap_count(g)};
}

static const float *find_absmax(kiln_work *work, kiln_conv_operand *operand, int64_t count)
{
    operand->absmax = kiln_device_absmax(work, operand->data, KILN_FLOAT32, count, NULL, 1);
    return operand->absmax;
}

void kiln_cuda_conv(kiln_work *work, const kiln_conv_geometry *g, kiln_dtype dtype, const void *x,
                    const void *weight, const void *bias, void *y)
{
    convolution c = forward(work, g, &(kiln_tensor){.dtype = dtype, .data = (void *)x},
                            &(kiln_tensor){.dtype = dtype, .data = (void *)weight}, y);
    c.target.bias = bias;
    if (is_integer(g)) {
        c.target.x_max = find_absmax(work, &c.patches, kiln_conv_x_count(g));
        c.target.weight_max = find_absmax(work, &c.channels, kiln_conv_weight_count(g));
    }
    convolve(&c);
}

void kiln_cuda_int_conv(kiln_work *work, const kiln_conv_geometry *g, const kiln_tensor *inputs,
                        float *y)
{
    convolution c = forward(work, g, &inputs[KILN_INT_CONV_X], &inputs[KILN_INT_CONV_WEIGHT], y);
    c.target.bias = inputs[KILN_INT_CONV_BIAS].data;
    c.target.x_max = find_absmax(work, &c.patches, kiln_conv_x_count(g));
    c.target.weight_max = inputs[KILN_INT_CONV_WEIGHT_MAX].data;
    c.target.max_by_channel = true;
    convolve(&c);
}

void kiln_cuda_quant_conv(kiln_work *work, const kiln_conv_geometry *g, const kiln_tensor *inputs,
                          uint8_t *y)
{
    const kiln_tensor *weight = &inputs[KILN_QUANT_CONV_WEIGHT];
    int32_t *weight_sums = kiln_work_scratch(work, g->out_channels * sizeof *weight_sums);
    kiln_device_row_sums(work, weight->data, g->out_channels, tap_count(g), weight_sums);

    convolution c = forward(work, g, &inputs[KILN_QUANT_CONV_X], weight, y);
    c.patches.zero = c.target.x_zero = inputs[KILN_QUANT_CONV_X_ZERO].data;
    c.target.bias = inputs[KILN_QUANT_CONV_BIAS].data;
    c.target.x_scale = inputs[KILN_QUANT_CONV_X_SCALE].data;
    c.target.weight_scale = inputs[KILN_QUANT_CONV_WEIGHT_SCALE].data;
    c.target.y_scale = inputs[KILN_QUANT_CONV_Y_SCALE].data;
    c.target.y_zero = inputs[KILN_QUANT_CONV_Y_ZERO].data;
    c.target.weight_sums = weight_sums;
    convolve(&c);
}

void kiln_cuda_conv_input_gradient(kiln_work *work, const kiln_conv_geometry *g, kiln_dtype dtype,
                                   const void *y_gradient, const void *weight, void *x_gradient)
{
    kiln_conv_geometry reverse = kiln_conv_geometry_reverse(g);
    kiln_cuda_conv(work, &reverse, dtype, y_gradient, weight, NULL, x_gradient);
}

void kiln_cuda_conv_weight_gradient(kiln_work *work, const kiln_conv_geometry *g, kiln_dtype dtype,
                                    const void *x, const void *y_gradient, void *weight_gradient)
{
    /* Under a kernel of one position, the taps of y are its channels. */
    kiln_conv_geometry of_y = *g;
    of_y.transposed = false;
    of_y.in_channels = g->out_channels;
    for (int axis = 0; axis < KILN_CONV_MAX_RANK; axis++) {
        of_y.in[axis] = g->out[axis];
        of_y.kernel[axis] = of_y.stride[axis] = 1;
        of_y.pad[axis] = 0;
    }
    convolution c = {.work = work,
                     .channels = {KILN_UNFOLD_TAPS, of_y, y_gradient, .dtype = dtype},
                     .patches = {KILN_UNFOLD_TAPS, *g, x, .dtype = dtype},
                     .target = {.geometry = *g, .is_weight_gradient = true, weight_gradient, dtype},
                     .lines = tap_count(g),
                     .depth = pixel_count(g)};
    if (is_integer(g)) {
        c.target.x_max = find_absmax(work, &c.patches, kiln_conv_x_count(g));
        c.target.weight_max = find_absmax(work, &c.channels, kiln_conv_y_count(g));
    }
    convolve(&c);
}
