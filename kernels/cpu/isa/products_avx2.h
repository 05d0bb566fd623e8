/* int8 products in AVX2: a group is summed in 16 bits, and widened once. */
#ifndef KILN_KERNELS_CPU_ISA_PRODUCTS_AVX2_H
#define KILN_KERNELS_CPU_ISA_PRODUCTS_AVX2_H

#include "kernels/cpu/isa/avx2.h"

INLINE shorts pair_products(ints a, ints b)
{
    return (shorts)_mm256_maddubs_epi16((__m256i)a, (__m256i)b);
}

/* Left to itself, the compiler puts off additions and runs out of registers. */
#define SETTLE(v) __asm__ volatile("" : "+v"(v))

INLINE ints add_pairs(ints sum, shorts pairs)
{
    sum = (ints)_mm256_add_epi32((__m256i)sum,
                                 _mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi16(1)));
    SETTLE(sum);
    return sum;
}

INLINE ints add_products(ints sum, const ints *a, const ints *b, int group)
{
    __m256i pairs = (__m256i)pair_products(a[0], b[0]);
    UNROLLED_FOR (int g = 1; g < group; g++)
        pairs = _mm256_add_epi16(pairs, (__m256i)pair_products(a[g], b[g]));
    return add_pairs(sum, (shorts)pairs);
}

#endif
