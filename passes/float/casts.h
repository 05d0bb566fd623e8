/* Casts at the edges of nodes whose type changes. */
#ifndef KILN_PASSES_FLOAT_CASTS_H
#define KILN_PASSES_FLOAT_CASTS_H

#include "passes/graph.h"

static inline bool kiln_dtype_is_half(kiln_dtype dtype)
{
    return dtype == KILN_FLOAT16 || dtype == KILN_BFLOAT16;
}

/* Returns `value` cast to `dtype` by a new node in `graph`, before `before` or at the end. */
kiln_value *kiln_cast_value(kiln_graph *graph, kiln_node *before, kiln_value *value,
                            kiln_dtype dtype);

/* Gives `node` a new output of type `dtype` in `slot`, and casts that back into the old one, whose
 * name, type and readers so stay as they were. */
void kiln_cast_output(kiln_node *node, size_t slot, kiln_dtype dtype);

/* Lets casts to or from a 16-bit type skip a stop in fp32 where that changes no value. */
void kiln_casts_merge(kiln_model *model);

#endif
