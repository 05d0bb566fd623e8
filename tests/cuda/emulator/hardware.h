/* CUDA C++'s built-ins, and kernels/cuda/device/hardware.cuh, for a host compiler. The build puts
 * this before the kernels' sources. The fragment layouts are those of the PTX manual. */
#ifndef KILN_TESTS_CUDA_EMULATOR_HARDWARE_H
#define KILN_TESTS_CUDA_EMULATOR_HARDWARE_H

#include <math.h>
#include <string.h>

#include <cuda_runtime_api.h>
#include <vector_functions.h>

extern "C" {
#include "common/numbers.h"
#include "cuda/emulator/threads.h"
}

#undef __forceinline__
#define __forceinline__ inline
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __grid_constant__
#define __grid_constant__

#define __float_as_uint kiln_float_to_bits
#define __uint_as_float kiln_float_from_bits
#define __syncthreads emulator_sync_block
#define shared_memory emulator_shared_memory
#define await_copies emulator_await_copies

template <typename Params>
cudaError_t start_kernel(void (*kernel)(Params), dim3 grid, unsigned threads, size_t shared_bytes,
                         cudaStream_t, Params params)
{
    struct launch {
        Params params;
        void (*kernel)(Params);
    } call = {params, kernel};
#if __has_builtin(__builtin_clear_padding)
    /* What is left in the padding could look like a host pointer. */
    __builtin_clear_padding(&call);
#endif
    auto run = [](const void *data) {
        const launch *self = (const launch *)data;
        self->kernel(self->params);
    };
    return emulator_launch(run, &call, sizeof params, grid.x, threads, shared_bytes);
}

inline unsigned lane_index()
{
    return threadIdx.x % 32;
}

template <typename T> T __shfl_xor_sync(unsigned mask, T value, int distance)
{
    if (mask != 0xFFFFFFFF)
        emulator_abort("only whole warps can shuffle here");
    emulated_offer offer = {};
    memcpy(offer.words, &value, sizeof value);
    memcpy(&value, emulator_exchange(offer)[lane_index() ^ distance].words, sizeof value);
    return value;
}

inline void atomicMax(unsigned *address, unsigned value)
{
    *address = value > *address ? value : *address;
}

inline float fast_exp(float x)
{
    return exp2f(x * 1.44269504F);
}

inline float fast_reciprocal(float x)
{
    return 1 / x;
}

inline float larger(float a, float b)
{
    return isnan(a) || isnan(b) ? NAN : fmaxf(a, b);
}

inline float smaller(float a, float b)
{
    return isnan(a) || isnan(b) ? NAN : fminf(a, b);
}

inline void copy_async(void *to, const void *from, bool is_inside)
{
    emulator_copy_async(to, is_inside ? from : nullptr, 16);
}

inline void copy_word_async(void *to, const void *from)
{
    emulator_copy_async(to, from, 4);
}

template <bool Transpose> void load_matrices(uint32_t (&to)[4], const void *row)
{
    if ((uintptr_t)row % 16)
        emulator_abort("ldmatrix needs rows aligned to 16 bytes");
    emulated_offer offer = {};
    memcpy(offer.words, row, 16);
    const emulated_offer *rows = emulator_exchange(offer);
    auto element = [&](unsigned matrix, unsigned r, unsigned c) {
        return rows[8 * matrix + r].words[c / 2] >> 16 * (c % 2) & 0xFFFF;
    };
    unsigned group = lane_index() / 4, pair = lane_index() % 4 * 2;
    for (unsigned i = 0; i < 4; i++)
        to[i] = Transpose ? element(i, pair, group) | element(i, pair + 1, group) << 16
                          : element(i, group, pair) | element(i, group, pair + 1) << 16;
}

template <bool Bf16>
__attribute__((noinline)) void multiply_tiles(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0,
                                              uint32_t b1)
{
    const emulated_offer *lanes = emulator_exchange({{a[0], a[1], a[2], a[3], b0, b1}});
    auto element = [&](unsigned group, unsigned word, unsigned k) {
        auto code = (uint16_t)(lanes[4 * group + k % 8 / 2].words[word] >> 16 * (k % 2));
        return Bf16 ? kiln_bf16_to_float(code) : kiln_fp16_to_float(code);
    };
    for (unsigned k = 0; k < 16; k++) {
        for (unsigned half = 0; half < 2; half++) {
            float left = element(lane_index() / 4, half + k / 8 * 2, k);
            for (unsigned next = 0; next < 2 && left != 0; next++)
                sum[2 * half + next] += left * element(lane_index() % 4 * 2 + next, 4 + k / 8, k);
        }
    }
}

#endif
