/* The GEMM in AVX-VNNI. */
#include "kernels/cpu/isa/avx2.h"

enum { TILE_ROWS = 6, STRIPS = 2, MAX_GROUP = 1, ACTIVATION_SHIFT = 0 };

INLINE ints add_products(ints sum, const ints *a, const ints *b, int group)
{
    (void)group;
    return (ints)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)*a, (__m256i)*b);
}

#include "kernels/cpu/loops/gemm.h"

const kiln_int8_loops kiln_avx_vnni_int8 = INT8_LOOPS;
