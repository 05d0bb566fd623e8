/* The GPU's kernels against the scalar references: a worker's check at start, and the tests' too.
 */
#ifndef KILN_KERNELS_CUDA_CHECK_CHECK_H
#define KILN_KERNELS_CUDA_CHECK_CHECK_H

#include "common/buffer.h"
#include "common/error.h"

/* Cases go through the variants in turn, and so many reach each kernel and each kind of GEMM. */
enum { KILN_CUDA_CHECK_ROUND = 36 };

typedef void kiln_check_listener(const kiln_error *failure);

/* Runs `count` seeded cases of each kind on GPU `index`, and names the first difference. With
 * `on_failure`, it tells that of each kind's first and goes on. It also fails if cuBLASLt took no
 * GEMM of a type that the card has. If it passes, it appends to `paths` where the GEMMs ran. */
kiln_status kiln_cuda_check(int index, int count, kiln_check_listener *on_failure,
                            kiln_buffer *paths, kiln_error *err);

#endif
