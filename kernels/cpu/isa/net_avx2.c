/* A net's loops in AVX2. */
#include "kernels/cpu/isa/bytes_avx2.h"

enum { ACCUMULATORS = 8, STRIPS = 2, MAX_GROUP = 2, ACTIVATION_SHIFT = 0 };

#include "kernels/cpu/isa/products_avx2.h"

#include "kernels/cpu/loops/net.h"

const kiln_net_loops kiln_avx2_net = NET_LOOPS;
