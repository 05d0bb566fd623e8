/* A net's loops in plain C. */
#include "kernels/cpu/isa/portable.h"

enum { ACCUMULATORS = 8, STRIPS = 2 };

#include "kernels/cpu/isa/bytes_plain.h"
#include "kernels/cpu/loops/net.h"

const kiln_net_loops kiln_portable_net = NET_LOOPS;
