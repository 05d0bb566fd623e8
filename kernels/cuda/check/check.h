/* The GPU's kernels against the scalar references: a worker's check at start, and the tests' too.
 */
#ifndef KILN_KERNELS_CUDA_CHECK_CHECK_H
#define KILN_KERNELS_CUDA_CHECK_CHECK_H

#include "common/error.h"

/* Cases go through the variants in turn, and so many reach each kernel and each kind of product. */
enum { KILN_CUDA_CHECK_ROUND = 36 };

/* Runs `count` seeded cases of each kind on GPU `index`, and names the first difference. */
kiln_status kiln_cuda_check(int index, int count, kiln_error *err);

#endif
