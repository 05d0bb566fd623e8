/* The CPU provider's kernels, one file each. Their session is a kiln_cpu_session. */
#ifndef KILN_KERNELS_CPU_KERNELS_H
#define KILN_KERNELS_CPU_KERNELS_H

#include "kernels/cpu/session.h"

extern const kiln_kernel kiln_cpu_quant_linear;
extern const kiln_kernel kiln_cpu_block_linear;
extern const kiln_kernel kiln_cpu_attention;
extern const kiln_kernel kiln_cpu_rotary;
extern const kiln_kernel kiln_cpu_cached_attention;
extern const kiln_kernel kiln_cpu_packed_attention;
extern const kiln_kernel kiln_cpu_norm;
extern const kiln_kernel kiln_cpu_quant_recurrent;
extern const kiln_kernel kiln_cpu_int_conv;
extern const kiln_kernel kiln_cpu_lone_conv;

/* NULL for a family that has none. */
const kiln_kernel *kiln_cpu_kernel_for(kiln_family family);

/* Work on rows is handed to threads in pieces of about this many elements. */
enum { KILN_TASK_ELEMENTS = 16384 };

/* sum = a + b in fp32, broadcasting to the shape of `sum`. */
void kiln_cpu_broadcast_add(const kiln_tensor *a, const kiln_tensor *b, const kiln_tensor *sum);

#endif
