/* From a convolution's operands to matrices, and from their GEMM to its result. */
#include "kernels/cuda/device/common.cuh"

/* A thread takes this much of one line's depth, and its neighbours the next lines. */
constexpr int RUN = 16;

DEVICE int64_t volume(const int64_t sizes[KILN_CONV_MAX_RANK])
{
    return sizes[0] * sizes[1] * sizes[2];
}

/* The functions of kernels/reference/conv.h are for the host. */
DEVICE double quant_max(kiln_precision mode)
{
    return mode == KILN_PRECISION_INT8    ? INT8_MAX
           : mode == KILN_PRECISION_INT16 ? INT16_MAX
                                          : (1 << 30) - 1;
}

DEVICE int64_t weight_index(const kiln_conv_geometry &g, int64_t group, int64_t channel,
                            int64_t tap)
{
    int64_t ins = g.in_channels / g.groups, outs = g.out_channels / g.groups;
    int64_t positions = volume(g.kernel), position = split_off(tap, positions);
    int64_t filter =
        g.transposed ? (group * ins + tap) * outs + channel : (group * outs + channel) * ins + tap;
    return filter * positions + position;
}

/* The element of x that `tap` joins to `pixel`, or −1 for padding. */
DEVICE int64_t input_index(const kiln_conv_geometry &g, int64_t first_channel, int64_t pixel,
                           int64_t tap)
{
    int64_t source = 0, pitch = 1;
#pragma unroll 1
    for (int axis = KILN_CONV_MAX_RANK - 1; axis >= 0; axis--) {
        int64_t o = split_off(pixel, g.out[axis]);
        int64_t shift = split_off(tap, g.kernel[axis]) * g.dilation[axis] - g.pad[axis];
        int64_t i = g.transposed ? o - shift : o * g.stride[axis] + shift;
        if (i < 0 || (g.transposed && split_off(i, g.stride[axis]) != 0) || i >= g.in[axis])
            return -1;
        source += i * pitch;
        pitch *= g.in[axis];
    }
    return (pixel * g.in_channels + first_channel + tap) * pitch + source;
}

DEVICE int32_t quant_at(const kiln_conv_operand &from, int64_t index)
{
    if (from.zero)
        return (index < 0 ? *from.zero : ((const uint8_t *)from.data)[index]) - 128;
    if (index < 0)
        return 0;
    if (!from.absmax)
        return (int32_t)load_integer(from.data, from.dtype, index);
    double value = ((const float *)from.data)[index], absmax = *from.absmax;
    return absmax < INFINITY ? (int32_t)rint(value * quant_max(from.geometry.mode) / absmax) : 0;
}

/* `at` is the element's place in the first half, and the second lies `half_size` further on. */
DEVICE void store_quant(const kiln_unfold_params &p, int64_t at, int64_t half_size, int32_t quant)
{
    double *matrix = (double *)p.matrix;
    if (p.split == KILN_QUANTS_WHOLE) {
        matrix[at] = quant;
        return;
    }
    int32_t high = quant / KILN_CONV_HALF, low = quant % KILN_CONV_HALF;
    matrix[at] = p.split == KILN_QUANTS_HIGH_FIRST ? high : low;
    matrix[at + half_size] = p.split == KILN_QUANTS_HIGH_FIRST ? low : high;
}

__global__ void kiln_unfold(const __grid_constant__ kiln_unfold_params p)
{
    const kiln_conv_geometry &g = p.from.geometry;
    const kiln_conv_window &w = p.window;
    int64_t group = thread_index(), line = split_off(group, w.padded_lines);
    int64_t first = RUN * split_off(group, KILN_CEIL_DIV(w.padded_depth, RUN));
    if (group >= g.groups)
        return;
    int64_t half_size = w.padded_depth * w.padded_lines;
    int64_t start = group * half_size * (p.split == KILN_QUANTS_WHOLE ? 1 : 2);
    int64_t first_channel = group * (g.in_channels / g.groups);

#pragma unroll 1
    for (int64_t depth = first; depth < KILN_MIN(first + RUN, w.padded_depth); depth++) {
        bool is_inside = line < w.lines && depth < w.depth;
        int64_t a = w.first_line + line, b = w.first_depth + depth, index = -1;
        if (is_inside && p.from.kind == KILN_UNFOLD_WEIGHTS)
            index = weight_index(g, group, a, b);
        else if (is_inside)
            index = input_index(g, first_channel, p.from.kind == KILN_UNFOLD_PIXELS ? a : b,
                                p.from.kind == KILN_UNFOLD_PIXELS ? b : a);

        int64_t at = start + depth * w.padded_lines + line;
        if (is_float(p.dtype)) {
            store_float(p.matrix, p.dtype, at,
                        index < 0 ? 0 : load_float(p.from.data, p.from.dtype, index));
            continue;
        }
        int32_t quant = is_inside ? quant_at(p.from, index) : 0;
        if (p.dtype == KILN_INT8)
            ((int8_t *)p.matrix)[start + line * w.padded_depth + depth] = (int8_t)quant;
        else
            store_quant(p, at, half_size, quant);
    }
}

void kiln_device_unfold(kiln_work *work, const kiln_unfold_params *p)
{
    int64_t runs = KILN_CEIL_DIV(p->window.padded_depth, RUN);
    launch_each(work, "unfold", kiln_unfold,
                p->from.geometry.groups * runs * p->window.padded_lines, *p);
}

DEVICE int64_t exact_sum(const void *sums, kiln_dtype dtype, int64_t index)
{
    if (!sums)
        return 0;
    return dtype == KILN_INT32 ? ((const int32_t *)sums)[index]
                               : (int64_t)((const double *)sums)[index];
}

/* As kiln_conv_step and kiln_conv_result. */
DEVICE float real_result(const kiln_conv_target &to, kiln_conv_sums sums, int64_t channel)
{
    double x_max = *to.x_max, weight_max = to.weight_max[to.max_by_channel ? channel : 0];
    if (!(x_max < INFINITY) || (!to.max_by_channel && !(weight_max < INFINITY)))
        return NAN;
    double range = quant_max(to.geometry.mode), step = x_max * weight_max / range / range;
    double upper = (double)sums.high * KILN_CONV_HALF + (double)sums.middle;
    float bias = to.bias ? ((const float *)to.bias)[channel] : 0;
    return (float)((upper * KILN_CONV_HALF + (double)sums.low) * step + bias);
}

DEVICE uint8_t requantised_result(const kiln_conv_target &to, int64_t sum, int64_t channel)
{
    sum += (int64_t)(128 - *to.x_zero) * to.weight_sums[channel];
    sum += to.bias ? ((const int32_t *)to.bias)[channel] : 0;
    float scale = *to.x_scale * to.weight_scale[channel] / *to.y_scale;
    return (uint8_t)fminf(fmaxf(rintf((float)sum * scale) + (float)*to.y_zero, 0), 255);
}

__global__ void kiln_fold(const __grid_constant__ kiln_fold_params p)
{
    const kiln_conv_target &to = p.to;
    const kiln_conv_geometry &g = to.geometry;
    int64_t channel = thread_index(), line = split_off(channel, p.window.lines);
    if (channel >= g.out_channels)
        return;
    int64_t source = channel * p.window.padded_lines + line, target;
    line += p.window.first_line;
    if (to.is_weight_gradient) {
        int64_t group = channel, member = split_off(group, g.out_channels / g.groups);
        target = weight_index(g, group, member, line);
    } else {
        int64_t position = split_off(line, volume(g.out));
        target = (line * g.out_channels + channel) * volume(g.out) + position;
    }

    if (p.sums_dtype == KILN_FLOAT32) {
        float sum = p.low ? ((const float *)p.low)[source] : 0;
        return store_float(to.data, to.dtype, target,
                           sum + (to.bias ? load_float(to.bias, to.dtype, channel) : 0));
    }
    kiln_conv_sums sums = p.carried ? p.carried[source] : kiln_conv_sums{};
    sums.high += exact_sum(p.high, p.sums_dtype, source);
    sums.middle += exact_sum(p.middle, p.sums_dtype, source);
    sums.low += exact_sum(p.low, p.sums_dtype, source);
    if (!p.is_last)
        p.carried[source] = sums;
    else if (to.dtype == KILN_UINT8)
        ((uint8_t *)to.data)[target] = requantised_result(to, sums.low, channel);
    else
        ((float *)to.data)[target] = real_result(to, sums, channel);
}

void kiln_device_fold(kiln_work *work, const kiln_fold_params *p)
{
    launch_each(work, "fold", kiln_fold, p->to.geometry.out_channels * p->window.lines, *p);
}
