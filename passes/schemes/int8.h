/* What the int8 schemes share: picking a layer's methods by their estimated error. */
#ifndef KILN_PASSES_SCHEMES_INT8_H
#define KILN_PASSES_SCHEMES_INT8_H

#include "passes/schemes/scheme.h"

enum { KILN_INT8_METHODS = KILN_METHOD_SMOOTH | KILN_METHOD_CORRECT_BIAS | KILN_METHOD_GPTQ };

double kiln_integer_estimate(const kiln_layer *layer, const kiln_choice *choice,
                             const kiln_stats *stats);

/* Adds the best choice with that scaling, and the same in full range if the scheme can. */
void kiln_int8_candidates(const kiln_query *query, kiln_scaling scaling,
                          kiln_candidates *candidates);

/* Adds the candidate, and the same in full range if the scheme can. */
void kiln_int8_add_both_ranges(const kiln_query *query, kiln_candidate best,
                               kiln_candidates *candidates);

size_t kiln_int8_alternatives(const kiln_query *query, const kiln_choice *choice,
                              kiln_choice *others);
void kiln_int8_use_full_range(kiln_choice *choice);

/* int8_linear.c: returns NULL, or why the Linear `node` cannot be lowered. */
const char *kiln_linear_prepare(kiln_arena *arena, const kiln_node *node, kiln_choice choice,
                                const kiln_stats *stats, bool is_estimate, kiln_int8 *q);

/* int8_linear.c: its estimate, which reads the weight and runs nothing. */
double kiln_linear_estimate_error(const kiln_node *node, const kiln_choice *choice,
                                  const kiln_stats *stats);

/* int8_linear.c: its step. QuantLinear has no KILN_SCALING_TENSOR in int8, so such a layer gets
 * ROW_AFFINE, which its target then spells otherwise. */
void kiln_lower_int8_linears(const kiln_lowering *lowering);

#endif
