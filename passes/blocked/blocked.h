/* Lowering to BlockLinear, and tables in int4. The schemes in schemes/blocked.c share it. */
#ifndef KILN_PASSES_BLOCKED_BLOCKED_H
#define KILN_PASSES_BLOCKED_BLOCKED_H

#include "passes/lower.h"
#include "passes/match.h"
#include "passes/quant/blocked.h"

#define KILN_BLOCKED_PASS "lower-blocks"

/* linear.c */

/* How the Linear `node` would be quantised; or why it cannot be. */
const char *kiln_block_linear_prepare(const kiln_node *node, const kiln_choice *choice,
                                      const kiln_stats *stats, kiln_blocked_setup *setup);

/* Is its weight also a table's? It then serves both only in int8, since Gather takes no int4. */
bool kiln_block_linear_is_tied(const kiln_node *node);

void kiln_lower_block_linears(const kiln_lowering *lowering);

/* The product of two layers' outputs, as in a gated MLP, moves into the later one. */
extern const kiln_rule kiln_fuse_gate;

/* table.c */

/* False unless the layer is a lookup of rows in a matrix that only such lookups read. */
bool kiln_block_table_prepare(const kiln_layer *layer, kiln_blocked_setup *setup);

void kiln_lower_block_tables(const kiln_lowering *lowering);

#endif
