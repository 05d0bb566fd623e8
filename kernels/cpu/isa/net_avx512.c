/* A net's loops in AVX-512 without VNNI. */
#include "kernels/cpu/isa/bytes_avx512.h"

enum { ACCUMULATORS = 16, STRIPS = 4, MAX_GROUP = 2, ACTIVATION_SHIFT = 0 };

#include "kernels/cpu/isa/products_avx512.h"

#include "kernels/cpu/loops/net.h"

const kiln_net_loops kiln_avx512_net = NET_LOOPS;
