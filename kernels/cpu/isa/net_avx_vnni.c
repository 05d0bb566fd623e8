/* A net's loops in AVX-VNNI. */
#include "kernels/cpu/isa/bytes_avx2.h"

enum { ACCUMULATORS = 12, STRIPS = 2, MAX_GROUP = 1, ACTIVATION_SHIFT = 0 };

INLINE ints add_products(ints sum, const ints *a, const ints *b, int group)
{
    (void)group;
    return (ints)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)*a, (__m256i)*b);
}

#include "kernels/cpu/loops/net.h"

const kiln_net_loops kiln_avx_vnni_net = NET_LOOPS;
