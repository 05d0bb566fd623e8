/* A net's loops in AVX2. */
#include "kernels/cpu/isa/bytes_avx2.h"

enum { ACCUMULATORS = 8, STRIPS = 2, MAX_GROUP = 2, ACTIVATION_SHIFT = 0 };

INLINE ints add_products(ints sum, const ints *a, const ints *b, int group)
{
    __m256i pairs = _mm256_maddubs_epi16((__m256i)a[0], (__m256i)b[0]);
    UNROLLED_FOR (int g = 1; g < group; g++)
        pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16((__m256i)a[g], (__m256i)b[g]));
    sum = (ints)_mm256_add_epi32((__m256i)sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    /* Left to itself, the compiler puts off the additions and runs out of registers. */
    __asm__ volatile("" : "+v"(sum));
    return sum;
}

#include "kernels/cpu/loops/net.h"

const kiln_net_loops kiln_avx2_net = NET_LOOPS;
