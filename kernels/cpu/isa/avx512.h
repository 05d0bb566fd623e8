/* The primitives of loops/types.h in AVX-512, but for the GEMM. */
#ifndef KILN_KERNELS_CPU_ISA_AVX512_H
#define KILN_KERNELS_CPU_ISA_AVX512_H

#include <immintrin.h>

#define LANES 16
#include "kernels/cpu/loops/types.h"

INLINE floats multiply_add(floats a, floats b, floats c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE floats larger(floats a, floats b)
{
    return _mm512_max_ps(a, b);
}

INLINE floats smaller(floats a, floats b)
{
    return _mm512_min_ps(a, b);
}

INLINE floats load_first(const float *from, size_t count)
{
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}

INLINE void store_first(float *to, size_t count, floats v)
{
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), v);
}

INLINE ints widen(bytes v)
{
    return (ints)_mm512_cvtepi8_epi32((__m128i)v);
}

INLINE bytes narrow(ints v)
{
    return (bytes)_mm512_cvtepi32_epi8((__m512i)v);
}

#endif
