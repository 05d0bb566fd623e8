/* What the int8 schemes share: picking a layer's methods by their estimated error. */
#ifndef KILN_PASSES_SCHEMES_INT8_H
#define KILN_PASSES_SCHEMES_INT8_H

#include "passes/schemes/scheme.h"

enum { KILN_INT8_METHODS = KILN_METHOD_SMOOTH | KILN_METHOD_CORRECT_BIAS | KILN_METHOD_COMPENSATE };

double kiln_int8_estimate(const kiln_layer *layer, const kiln_choice *choice,
                          const kiln_stats *stats);

/* Adds the best choice with that scaling, and the same widened if the scheme can. */
void kiln_int8_candidates(const kiln_query *query, kiln_scaling scaling,
                          kiln_candidates *candidates);

size_t kiln_int8_alternatives(const kiln_query *query, const kiln_choice *choice,
                              kiln_choice *others);
void kiln_int8_widen(kiln_choice *choice);

#endif
