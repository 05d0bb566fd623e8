/* int8 products in AVX-512 without VNNI: a group is summed in 16 bits, and widened once. */
#ifndef KILN_KERNELS_CPU_ISA_PRODUCTS_AVX512_H
#define KILN_KERNELS_CPU_ISA_PRODUCTS_AVX512_H

#include "kernels/cpu/isa/avx512.h"

INLINE ints add_products(ints sum, const ints *a, const ints *b, int group)
{
    __m512i pairs = _mm512_maddubs_epi16((__m512i)a[0], (__m512i)b[0]);
    UNROLLED_FOR (int g = 1; g < group; g++)
        pairs = _mm512_add_epi16(pairs, _mm512_maddubs_epi16((__m512i)a[g], (__m512i)b[g]));
    sum = (ints)_mm512_add_epi32((__m512i)sum, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)));
#if defined(__AVX512F__) /* Not under emulation. */
    /* Left to itself, the compiler puts off the additions and runs out of registers. */
    __asm__ volatile("" : "+v"(sum));
#endif
    return sum;
}

#endif
