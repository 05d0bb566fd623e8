/* A layer's Hessian as GPTQ needs it: the order of rounding, and how rows make up for each other.
 *
 * With H = L·Lᵀ and e the errors of one column of weights, the output's error is |Lᵀ·e|², whose
 * k-th term is L_kk² · (e_k + Σ_{j>k} e_j · L_jk / L_kk)². So rows are rounded from the last to the
 * first, each with that sum added to it. This gives GPTQ's result with one factorisation and no
 * inverse. The most important rows come last, which leaves the most others to make up for them. */
#ifndef KILN_PASSES_QUANT_HESSIAN_H
#define KILN_PASSES_QUANT_HESSIAN_H

#include "passes/stats.h"

typedef struct {
    size_t depth;
    float independent_rows;
    float *sums; /* Σ x·xᵀ, [depth, depth]; NULL if there is none. */

    size_t rotation; /* Of x, as in kernels/ops/linear.h, after the sums were taken. */
    bool stays_near; /* Hold the weights' own error to about twice that of rounding to nearest. */
} kiln_hessian;

/* The one that was observed, if it has that depth. */
kiln_hessian kiln_hessian_observed(const kiln_tensor_stats *input, size_t depth);
kiln_hessian kiln_hessian_of_rows(const float *rows, size_t row_count, size_t depth);

/* All but `order` go by position. A block of KILN_BLOCK_SIZE rows stays together, so that its
 * scales can be chosen once the blocks before it are rounded. */
typedef struct {
    size_t depth;
    size_t *order;  /* The row at each position. */
    float *weights; /* L_kk² */
    float *gains;   /* L_jk / L_kk, at [k · depth + j], for j > k. NULL to round to nearest. */
} kiln_hessian_factor;

/* Frees the sums. Without any, or if they cannot be factored, the factor is the identity's. */
kiln_hessian_factor kiln_hessian_factorise(kiln_hessian hessian);
void kiln_hessian_factor_free(kiln_hessian_factor *factor);

#endif
