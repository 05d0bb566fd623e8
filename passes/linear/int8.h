/* What estimating and lowering a linear layer in int8 share. */
#ifndef KILN_PASSES_LINEAR_INT8_H
#define KILN_PASSES_LINEAR_INT8_H

#include "passes/quant/int8.h"

/* Returns NULL, or why the layer cannot be lowered. */
const char *kiln_linear_prepare(kiln_arena *arena, const kiln_node *node, kiln_choice choice,
                                const kiln_stats *stats, bool is_estimate, kiln_int8 *q);

/* The grid for KILN_SCALING_STATIC, with its zero point in int8's terms. */
kiln_grid kiln_linear_static_grid(const kiln_int8 *q);

#endif
