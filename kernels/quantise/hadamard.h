/* The rotation that QuantLinear may apply to its input, and the passes then to its weight. */
#ifndef KILN_KERNELS_QUANTISE_HADAMARD_H
#define KILN_KERNELS_QUANTISE_HADAMARD_H

#include <stddef.h>

/* Replaces the row-major [count, width] `matrix` by H·matrix, with H Sylvester's matrix of ±1 and
 * `count` a power of two. Rows 1 apart are paired first, then 2, and so on: a kernel that keeps
 * that order gives the same bits. */
void kiln_hadamard(float *matrix, size_t count, size_t width);

#endif
