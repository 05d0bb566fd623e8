/* Flat Q/DQ: a layer stays a standard op, between static pairs that other runtimes fuse. */
#ifndef KILN_PASSES_QDQ_FLAT_H
#define KILN_PASSES_QDQ_FLAT_H

#include "passes/lower.h"

/* Puts pairs on both operands of each int8 layer, and on the shortcut of a residual Add.
 * Activations become symmetric KILN_INT8, or KILN_UINT8 with a zero point. Weights are symmetric
 * int8 either way. */
void kiln_flat_lower(const kiln_lowering *lowering, kiln_dtype activations);

/* Spells each Linear that is left in standard ops, in its own type. */
void kiln_flat_spell(const kiln_lowering *lowering);

void kiln_flat_request_stats(const kiln_model *model, kiln_stats *stats);

/* A Q and a DQ to KILN_INT8 or KILN_UINT8 that cover `range`. Returns the DQ's output. */
kiln_value *kiln_flat_emit_pair(kiln_node *before, kiln_value *x, kiln_dtype dtype,
                                kiln_range range);

#endif
