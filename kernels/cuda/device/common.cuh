/* What the kernels share: launching, typed loads and stores, and reductions.
 *
 * A kernel takes one struct. Element types are chosen at run time unless that costs speed, since
 * most kernels wait for memory, and each template instance is compiled for three cards. */
#ifndef KILN_KERNELS_CUDA_DEVICE_COMMON_CUH
#define KILN_KERNELS_CUDA_DEVICE_COMMON_CUH

#include <math.h>
#include <string.h>

#include <cuda_fp8.h>

#ifdef __CUDACC__
#include "kernels/cuda/device/hardware.cuh"
#endif

extern "C" {
#include "kernels/cuda/device/kernels.h"
#include "kernels/cuda/runtime/profile.h"
}

#define DEVICE static __device__ __forceinline__

/* An array stays in registers only if every index into it is known when it is compiled. */
#define EACH_UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define EACH_OF_FOUR(i) EACH_UNROLLED (i, 4)

constexpr int WARP = 32, BLOCK_THREADS = 256;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;

/* `name` is for the profile. */
template <typename Params>
void launch(kiln_work *work, const char *name, void (*kernel)(Params), int64_t blocks, int threads,
            size_t shared_bytes, const Params &params)
{
    if (blocks > INT32_MAX)
        kiln_work_fail(work, KILN_ERR_LIMIT, "a tensor is too large for one GPU kernel");
    if (blocks <= 0 || !kiln_work_ok(work))
        return;
    kiln_profile_start(work);
    kiln_work_check(work,
                    start_kernel(kernel, dim3((unsigned)blocks), (unsigned)threads, shared_bytes,
                                 work->stream, params),
                    "start a kernel");
    kiln_profile_stop(work, name, "kernel");
}

/* One thread for each of `count` items, and some to spare. */
template <typename Params>
void launch_each(kiln_work *work, const char *name, void (*kernel)(Params), int64_t count,
                 const Params &params)
{
    launch(work, name, kernel, KILN_CEIL_DIV(count, BLOCK_THREADS), BLOCK_THREADS, 0, params);
}

DEVICE int64_t thread_index()
{
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

/* Divides `index` by `size` and returns the remainder. 64-bit division is a slow subroutine. */
DEVICE int64_t split_off(int64_t &index, int64_t size)
{
    int64_t whole = index;
    index = (index | size) >> 32 ? index / size : (uint32_t)index / (uint32_t)size;
    return whole - index * size;
}

template <typename T, int Count> struct alignas(sizeof(T) * Count) packed {
    T at[Count];
};
using quad = packed<float, 4>;

template <typename T> DEVICE bool is_aligned_for(const void *address)
{
    return (uintptr_t)address % alignof(T) == 0;
}

DEVICE float widen(uint16_t code, bool bf16)
{
    return bf16 ? __uint_as_float((uint32_t)code << 16) : __half2float(__ushort_as_half(code));
}

DEVICE uint16_t narrow(float value, bool bf16)
{
    return bf16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                : __half_as_ushort(__float2half_rn(value));
}

template <bool Bf16> DEVICE uint32_t narrow_pair(float first, float second)
{
    if (Bf16) {
        __nv_bfloat162_raw pair = __floats2bfloat162_rn(first, second);
        return pair.x | (uint32_t)pair.y << 16;
    }
    __half2_raw pair = __floats2half2_rn(first, second);
    return pair.x | (uint32_t)pair.y << 16;
}

/* Two quantised values, the first in the low byte. They saturate. */
DEVICE uint32_t e4m3_pair(float first, float second)
{
    return __nv_cvt_float2_to_fp8x2(make_float2(first, second), __NV_SATFINITE, __NV_E4M3);
}

DEVICE float e4m3_value(uint8_t code)
{
    return __half2float(__half(__nv_cvt_fp8_to_halfraw(code, __NV_E4M3)));
}

/* For fp32, fp16 and bf16, as are store_float and the quads. */
DEVICE float load_float(const void *data, kiln_dtype dtype, int64_t index)
{
    return dtype == KILN_FLOAT32 ? ((const float *)data)[index]
                                 : widen(((const uint16_t *)data)[index], dtype == KILN_BFLOAT16);
}

DEVICE void store_float(void *data, kiln_dtype dtype, int64_t index, float value)
{
    if (dtype == KILN_FLOAT32)
        ((float *)data)[index] = value;
    else
        ((uint16_t *)data)[index] = narrow(value, dtype == KILN_BFLOAT16);
}

static __host__ __device__ inline bool is_float(kiln_dtype dtype)
{
    return dtype == KILN_FLOAT32 || dtype == KILN_FLOAT16 || dtype == KILN_BFLOAT16;
}

/* For bool and the signed types, and uint8. */
DEVICE int64_t load_integer(const void *data, kiln_dtype dtype, int64_t index)
{
    switch (dtype) {
    case KILN_INT64:
        return ((const int64_t *)data)[index];
    case KILN_INT32:
        return ((const int32_t *)data)[index];
    case KILN_INT16:
        return ((const int16_t *)data)[index];
    case KILN_INT8:
        return ((const int8_t *)data)[index];
    default:
        return ((const uint8_t *)data)[index];
    }
}

/* Up to `available` elements and then zeros, in one access where the address allows. */
template <typename T, int Count>
DEVICE packed<T, Count> load_packed(const T *from, int64_t available)
{
    if (available >= Count && is_aligned_for<packed<T, Count>>(from))
        return *(const packed<T, Count> *)from;
    packed<T, Count> result;
    EACH_UNROLLED (i, Count)
        result.at[i] = i < available ? from[i] : T(0);
    return result;
}

template <typename T, int Count>
DEVICE void store_packed(T *to, int64_t available, const packed<T, Count> &values)
{
    if (available >= Count && is_aligned_for<packed<T, Count>>(to)) {
        *(packed<T, Count> *)to = values;
        return;
    }
    EACH_UNROLLED (i, Count)
        if (i < available)
            to[i] = values.at[i];
}

DEVICE quad load_quad(const void *data, kiln_dtype dtype, int64_t index, int64_t available)
{
    if (dtype == KILN_FLOAT32)
        return load_packed<float, 4>((const float *)data + index, available);
    auto bits = load_packed<uint16_t, 4>((const uint16_t *)data + index, available);
    quad values;
    EACH_OF_FOUR (i)
        values.at[i] = widen(bits.at[i], dtype == KILN_BFLOAT16);
    return values;
}

DEVICE void store_quad(void *data, kiln_dtype dtype, int64_t index, int64_t available, quad values)
{
    if (dtype == KILN_FLOAT32)
        return store_packed((float *)data + index, available, values);
    packed<uint16_t, 4> bits;
    EACH_OF_FOUR (i)
        bits.at[i] = narrow(values.at[i], dtype == KILN_BFLOAT16);
    store_packed((uint16_t *)data + index, available, bits);
}

DEVICE float plus(float a, float b)
{
    return a + b;
}

/* Combines each aligned group of `Lanes` lanes. All get the result. */
template <float (*Combine)(float, float), int Lanes = WARP> DEVICE float warp_reduce(float value)
{
#pragma unroll
    for (int distance = Lanes / 2; distance > 0; distance /= 2)
        value = Combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* It uses the start of shared memory. */
constexpr size_t REDUCE_BYTES = WARP * sizeof(float);

template <float (*Combine)(float, float)> DEVICE float block_reduce(float value)
{
    value = warp_reduce<Combine>(value);
    if (blockDim.x == WARP)
        return value;
    float *partial = (float *)shared_memory();
    if (threadIdx.x % WARP == 0)
        partial[threadIdx.x / WARP] = value;
    __syncthreads();
    value = partial[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
        value = Combine(value, partial[warp]);
    __syncthreads();
    return value;
}

/* Whole warps for a block that works through one row, about eight elements a thread. */
static inline int threads_for_row(int64_t width)
{
    return (int)KILN_MIN(KILN_CEIL_DIV(KILN_MAX(width, 1), 8 * WARP) * WARP, BLOCK_THREADS);
}

DEVICE float sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

DEVICE float activate(float x, kiln_activation activation)
{
    switch (activation) {
    case KILN_ACTIVATION_RELU:
        return larger(x, 0);
    case KILN_ACTIVATION_GELU:
        return 0.5F * x * (1 + erff(x * 0.70710678F));
    case KILN_ACTIVATION_GELU_TANH:
        return 0.5F * x * (1 + tanhf(0.79788456F * (x + 0.044715F * x * x * x)));
    case KILN_ACTIVATION_SILU:
        return x * sigmoid(x);
    default:
        return x;
    }
}

#endif
