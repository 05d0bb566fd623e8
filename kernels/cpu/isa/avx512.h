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

#if defined(__AVX512DQ__) /* Not under emulation. */
#define HAS_EXPONENT_OPS

/* x − ⌊x⌋ */
INLINE floats fraction_of(floats x)
{
    return _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

/* v · 2^⌊x⌋, or 0 where x is below `least`. */
INLINE floats times_power_of_floor(floats v, floats x, float least)
{
    if (least == -__builtin_inff())
        return _mm512_scalef_ps(v, x);
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, _mm512_set1_ps(least), _CMP_NLT_UQ), v, x);
}
#endif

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
