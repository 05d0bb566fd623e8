/* A net's loops for Arm with the dot-product extension. */
#include "kernels/cpu/isa/neon_dot.h"

enum { ACCUMULATORS = 24, STRIPS = 4 };

#include "kernels/cpu/isa/bytes_plain.h"
#include "kernels/cpu/loops/net.h"

const kiln_net_loops kiln_neon_dot_net = NET_LOOPS;
