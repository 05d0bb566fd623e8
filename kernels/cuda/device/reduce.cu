/* Reductions, softmax and pooling. */
#include "kernels/cuda/device/common.cuh"

/* A block for each result. Inner axes are read with a stride: it is the last that is common. */
__global__ void kiln_reduce(const __grid_constant__ kiln_reduce_params p)
{
    int64_t outer = blockIdx.x, inner = split_off(outer, p.inner);
    int64_t start = outer * p.size * p.inner + inner;
    auto at = [&](int64_t i) { return load_float(p.x, p.x_dtype, start + i * p.inner); };
    bool is_sum = p.op == KILN_REDUCE_SUM || p.op == KILN_REDUCE_MEAN;
    float sign = p.op == KILN_REDUCE_MIN ? -1 : 1;

    float result = is_sum ? 0 : -INFINITY;
    for (int64_t i = threadIdx.x; i < p.size; i += blockDim.x)
        result = is_sum ? result + at(i) : larger(result, sign * at(i));
    result = is_sum ? block_reduce<plus>(result) : sign * block_reduce<larger>(result);
    if (p.op < KILN_REDUCE_SOFTMAX) {
        if (threadIdx.x == 0)
            store_float(p.y, p.y_dtype, blockIdx.x,
                        p.op == KILN_REDUCE_MEAN ? result / (float)p.size : result);
        return;
    }

    float total = 0;
    for (int64_t i = threadIdx.x; i < p.size; i += blockDim.x)
        total += expf(at(i) - result);
    total = block_reduce<plus>(total);
    for (int64_t i = threadIdx.x; i < p.size; i += blockDim.x)
        store_float(p.y, p.y_dtype, start + i * p.inner,
                    p.op == KILN_REDUCE_SOFTMAX ? expf(at(i) - result) / total
                                                : at(i) - result - logf(total));
}

void kiln_device_reduce(kiln_work *work, const kiln_reduce_params *p)
{
    launch(work, "reduce", kiln_reduce, p->outer * p->inner, threads_for_row(p->size), REDUCE_BYTES,
           *p);
}

struct absmax_params {
    const void *x;
    kiln_dtype dtype;
    int64_t count, width;
    const float *smooth;
    unsigned *result;
};

__global__ void kiln_absmax(const __grid_constant__ absmax_params p)
{
    float found = KILN_LEAST_RANGE;
    for (int64_t i = 4 * thread_index(); i < p.count; i += 4 * (int64_t)gridDim.x * blockDim.x) {
        quad x = load_quad(p.x, p.dtype, i, p.count - i);
        EACH_OF_FOUR (j) {
            int64_t row = i + j;
            if (p.smooth && row < p.count)
                x.at[j] *= p.smooth[split_off(row, p.width)];
            found = larger(found, fabsf(x.at[j]));
        }
    }
    /* Magnitudes are ordered as their bits are, with NaN last. */
    found = block_reduce<larger>(found);
    if (threadIdx.x == 0)
        atomicMax(p.result, __float_as_uint(found));
}

const float *kiln_device_absmax(kiln_work *work, const void *x, kiln_dtype dtype, int64_t count,
                                const float *smooth, int64_t width)
{
    void *result = kiln_work_scratch(work, sizeof(float));
    kiln_work_clear(work, result, sizeof(float));
    int64_t blocks = KILN_MIN(count / (16 * BLOCK_THREADS) + 1, 2048);
    launch(work, "absmax", kiln_absmax, blocks, BLOCK_THREADS, REDUCE_BYTES,
           absmax_params{x, dtype, count, width, smooth, (unsigned *)result});
    return (const float *)result;
}

struct row_sums_params {
    const int8_t *matrix;
    int64_t width;
    int32_t *sums;
};

__global__ void kiln_row_sums(const __grid_constant__ row_sums_params p)
{
    int sum = 0;
    for (int64_t i = threadIdx.x; i < p.width; i += WARP)
        sum += p.matrix[blockIdx.x * p.width + i];
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    if (threadIdx.x == 0)
        p.sums[blockIdx.x] = sum;
}

void kiln_device_row_sums(kiln_work *work, const int8_t *matrix, int64_t rows, int64_t width,
                          int32_t *sums)
{
    launch(work, "row_sums", kiln_row_sums, rows, WARP, 0, row_sums_params{matrix, width, sums});
}

__global__ void kiln_pool(const __grid_constant__ kiln_pool_params p)
{
    const kiln_conv_geometry &g = p.geometry;
    int64_t plane = thread_index(), first[KILN_CONV_MAX_RANK], taps = 1;
#pragma unroll
    for (int axis = KILN_CONV_MAX_RANK - 1; axis >= 0; axis--) {
        first[axis] = split_off(plane, g.out[axis]) * g.stride[axis] - g.pad[axis];
        taps *= g.kernel[axis];
    }
    if (plane >= g.batch * g.in_channels)
        return;

    float result = p.average ? 0 : -INFINITY, count = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t rest = tap, source = 0, pitch = 1;
        bool is_inside = true;
#pragma unroll
        for (int axis = KILN_CONV_MAX_RANK - 1; axis >= 0; axis--) {
            int64_t i = first[axis] + split_off(rest, g.kernel[axis]) * g.dilation[axis];
            is_inside = is_inside && i >= 0 && i < g.in[axis];
            source += i * pitch;
            pitch *= g.in[axis];
        }
        count += is_inside || p.counts_padding;
        if (!is_inside)
            continue;
        source += plane * pitch;
        float x = is_float(p.dtype) ? load_float(p.x, p.dtype, source)
                                    : (float)((const uint8_t *)p.x)[source];
        result = p.average ? result + x : larger(result, x);
    }
    if (is_float(p.dtype))
        store_float(p.y, p.dtype, thread_index(), p.average ? result / count : result);
    else
        ((uint8_t *)p.y)[thread_index()] = (uint8_t)fmaxf(result, 0);
}

void kiln_device_pool(kiln_work *work, const kiln_pool_params *params)
{
    launch_each(work, "pool", kiln_pool, kiln_conv_y_count(&params->geometry), *params);
}
