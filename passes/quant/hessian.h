/* GPTQ on a layer's full Hessian: the order of rounding, and how rows make up for each other.
 *
 * With H = L·Lᵀ and e the errors of one column of weights, the output's error is |Lᵀ·e|², whose
 * k-th term is L_kk² · (e_k + Σ_{j>k} e_j · L_jk / L_kk)². So rows are rounded from the last to the
 * first, each with that sum added to it. This gives GPTQ's result with one factorisation and no
 * inverse. The most important rows come last, which leaves the most others to make up for them. */
#ifndef KILN_PASSES_QUANT_HESSIAN_H
#define KILN_PASSES_QUANT_HESSIAN_H

#include "passes/stats.h"

/* All but `order` go by position. A block of KILN_BLOCK_SIZE rows stays together, so that its
 * scales can be chosen once the blocks before it are rounded. */
typedef struct {
    size_t depth;
    size_t *order;  /* The row at each position. */
    float *weights; /* L_kk² */
    float *gains;   /* L_jk / L_kk, at [k · depth + j], for j > k. */
} kiln_hessian_factor;

/* False if there is no Hessian of that depth, or it cannot be factored. With `stays_near`, the
 * weights' own error is held to about twice that of rounding to nearest. Free the factor either
 * way.
 */
bool kiln_hessian_factorise(const kiln_tensor_stats *input, size_t depth, bool stays_near,
                            kiln_hessian_factor *factor);
void kiln_hessian_factor_free(kiln_hessian_factor *factor);

/* What the errors of the positions from `end` on add to those in [begin, end). Both matrices have
 * rows of `width`; `errors` starts at position 0, and `shifts` at `begin`. */
void kiln_hessian_shifts(const kiln_hessian_factor *factor, const float *errors, size_t width,
                         size_t begin, size_t end, float *shifts);

#endif
