/* The CPU kernels against the references: a worker's check at start, and the tests' too. */
#ifndef KILN_KERNELS_CPU_CHECK_H
#define KILN_KERNELS_CPU_CHECK_H

#include "kernels/cpu/isa.h"

/* Runs a fused op that has a `reference` on `inputs` both ways, and names the first difference. A
 * QuantLinear whose arithmetic is all integers must match exactly. */
kiln_status kiln_cpu_compare(const kiln_cpu_isa *isa, const kiln_op_spec *spec,
                             const kiln_tensor *inputs, kiln_error *err);

/* Compares `count` seeded cases of each family, of all variants and of sizes around the tiles'. */
kiln_status kiln_cpu_check(const kiln_cpu_isa *isa, uint64_t count, kiln_error *err);

#endif
