/* AVX2 with FMA. */
#include "kernels/cpu/isa/avx2.h"

enum { TILE_ROWS = 4, STRIPS = 2, MAX_GROUP = 4, ACTIVATION_SHIFT = 0, QUERY_VECTORS = 2 };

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

#include "kernels/cpu/loops/attention.h"
#include "kernels/cpu/loops/patches.h"
#include "kernels/cpu/loops/product.h"
#include "kernels/cpu/loops/rows.h"

const kiln_int8_loops kiln_avx2_int8 = {pack, multiply};
const kiln_float_loops kiln_avx2_floats = {quantise, normalise, attend, BLOCK_QUERIES,
                                           &patch_loops};
