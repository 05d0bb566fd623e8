/* A net's loops in AVX-512 VNNI. */
#include "kernels/cpu/isa/bytes_avx512.h"

enum { ACCUMULATORS = 24, STRIPS = 4, MAX_GROUP = 1, ACTIVATION_SHIFT = 0 };

INLINE ints add_products(ints sum, const ints *a, const ints *b, int group)
{
    (void)group;
    return (ints)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)*a, (__m512i)*b);
}

#include "kernels/cpu/loops/net.h"

const kiln_net_loops kiln_avx512_vnni_net = NET_LOOPS;
