/* All of kiln_net_loops. Beside the primitives of types.h and gemm.h, an instruction set gives:
 *
 *     round_to_bytes(v[4], zero)        the bytes nearest to v + zero, in order; 0 for a NaN
 *     round_and_interleave(v[4], zero)  the same, with v[j]'s in byte j of each lane
 *     load_unsigned(from)               LANES bytes, widened
 *     store_some(to, size_bytes, v)     a vector's first bytes, or all of them
 *     larger_bytes(a, b), look_up_bytes(table, v)
 *
 * and ACCUMULATORS, the number of vectors that a tile may hold in registers. */
#ifndef KILN_KERNELS_CPU_LOOPS_NET_H
#define KILN_KERNELS_CPU_LOOPS_NET_H

#include "kernels/cpu/loops/convolve.h"
#include "kernels/cpu/loops/convolve_floats.h"
#include "kernels/cpu/loops/elementwise.h"
#include "kernels/cpu/loops/planes.h"
#include "kernels/cpu/loops/pools.h"
#include "kernels/cpu/loops/ranges.h"

#define NET_LOOPS                                                                                  \
    {.lanes = LANES,                                                                               \
     .run_step_bytes = 4 * MAX_GROUP,                                                              \
     .activation_shift = ACTIVATION_SHIFT,                                                         \
     .pack = pack,                                                                                 \
     .convolve = convolve,                                                                         \
     .convolve_depthwise = convolve_depthwise,                                                     \
     .convolve_floats = convolve_floats,                                                           \
     .convolve_floats_depthwise = convolve_floats_depthwise,                                       \
     .map = map_pixels,                                                                            \
     .look_up = look_up,                                                                           \
     .gather = gather,                                                                             \
     .find_largest = find_largest,                                                                 \
     .average = average,                                                                           \
     .find_mean = find_mean,                                                                       \
     .quantise_pixels = quantise_pixels,                                                           \
     .smooth = smooth_pixels,                                                                      \
     .quantise = quantise_image,                                                                   \
     .from_planes = from_planes,                                                                   \
     .to_planes = to_planes}

#endif
