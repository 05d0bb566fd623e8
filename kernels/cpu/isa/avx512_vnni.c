/* The GEMM in AVX-512 VNNI. */
#include "kernels/cpu/isa/avx512.h"

enum { TILE_ROWS = 8, STRIPS = 3, MAX_GROUP = 1, ACTIVATION_SHIFT = 0 };

INLINE ints add_products(ints sum, const ints *a, const ints *b, int group)
{
    (void)group;
#if defined(__AVX512VNNI__) /* Given the intrinsic, GCC moves the sums between registers. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(*a), "v"(*b));
    return sum;
#else
    return (ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)*a, (__m512i)*b);
#endif
}

#include "kernels/cpu/loops/gemm.h"

enum { QUERY_VECTORS = 4 };

INLINE ints add_pair_products(ints sum, ints a, ints b)
{
#if defined(__AVX512VNNI__)
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return (ints)_mm512_add_epi32((__m512i)sum, _mm512_madd_epi16((__m512i)a, (__m512i)b));
#endif
}

#include "kernels/cpu/loops/rounded_attention.h"

const kiln_int8_loops kiln_avx512_vnni_int8 = INT8_LOOPS;
const kiln_rounded_loops kiln_avx512_vnni_rounded = {round_head, attend_rounded};
