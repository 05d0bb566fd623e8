/* The primitives of loops/types.h in AVX2, but for the GEMM. */
#ifndef KILN_KERNELS_CPU_ISA_AVX2_H
#define KILN_KERNELS_CPU_ISA_AVX2_H

#include <immintrin.h>

#define LANES 8
#include "kernels/cpu/loops/types.h"

INLINE floats multiply_add(floats a, floats b, floats c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE floats larger(floats a, floats b)
{
    return _mm256_max_ps(a, b);
}

INLINE floats smaller(floats a, floats b)
{
    return _mm256_min_ps(a, b);
}

INLINE __m256i first_lanes(size_t count)
{
    return (__m256i)((ints){0, 1, 2, 3, 4, 5, 6, 7} < (int)count);
}

INLINE floats load_first(const float *from, size_t count)
{
    return _mm256_maskload_ps(from, first_lanes(count));
}

INLINE void store_first(float *to, size_t count, floats v)
{
    _mm256_maskstore_ps(to, first_lanes(count), v);
}

INLINE ints widen(bytes v)
{
    return (ints)_mm256_cvtepi8_epi32(_mm_cvtsi64_si128((int64_t)v));
}

INLINE bytes narrow(ints v)
{
    __m256i halves = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0C080400));
    return (bytes)_mm_cvtsi128_si64(
        _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
}

#endif
