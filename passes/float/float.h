/* What mixed precision may do with each op, and the casts at the edges of nodes that it changes. */
#ifndef KILN_PASSES_FLOAT_FLOAT_H
#define KILN_PASSES_FLOAT_FLOAT_H

#include "passes/match.h"

/* Is the op on the default block list, of those that lose too much in 16 bits? */
bool kiln_mixed_is_blocked(const kiln_node *node);

/* Can the node compute in `dtype`, fp16 or bf16, and still load on a stock CPU runtime? */
bool kiln_mixed_supports(const kiln_node *node, kiln_dtype dtype);

/* Of a node that can: is that slot fp32 now, and of the narrow type then? */
bool kiln_mixed_narrows_input(const kiln_node *node, size_t slot);
bool kiln_mixed_narrows_output(const kiln_node *node, size_t slot);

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
