/* AVX2 with FMA. */
#include "kernels/cpu/isa/avx2.h"

enum { TILE_ROWS = 4, STRIPS = 2, MAX_GROUP = 4, ACTIVATION_SHIFT = 0, QUERY_VECTORS = 2 };

#define FEW_REGISTERS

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

#include "kernels/cpu/loops/attention.h"
#include "kernels/cpu/loops/cells.h"
#include "kernels/cpu/loops/decode.h"
#include "kernels/cpu/loops/gemm.h"
#include "kernels/cpu/loops/rows.h"

const kiln_int8_loops kiln_avx2_int8 = INT8_LOOPS;
const kiln_float_loops kiln_avx2_floats = {step_cell,         quantise, normalise,     gather_rows,
                                           largest_magnitude, attend,   BLOCK_QUERIES, decode};
