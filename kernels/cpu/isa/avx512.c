/* AVX-512 without VNNI: Skylake servers. */
#include "kernels/cpu/isa/avx512.h"

enum { TILE_ROWS = 8, STRIPS = 2, MAX_GROUP = 4, ACTIVATION_SHIFT = 0, QUERY_VECTORS = 4 };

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

#include "kernels/cpu/loops/attention.h"
#include "kernels/cpu/loops/cells.h"
#include "kernels/cpu/loops/decode.h"
#include "kernels/cpu/loops/gemm.h"
#include "kernels/cpu/loops/rows.h"

const kiln_int8_loops kiln_avx512_int8 = INT8_LOOPS;
const kiln_float_loops kiln_avx512_floats = {
    step_cell, quantise, normalise, gather_rows, largest_magnitude, attend, BLOCK_QUERIES, decode};
