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

/* Is its weight also a table's? */
bool kiln_block_linear_is_tied(const kiln_node *node);

/* That table, if only lookups of rows read it; or NULL. It gets the layer's int4 values. */
kiln_value *kiln_block_linear_table(const kiln_node *node);

bool kiln_block_linear_can_rotate(const kiln_node *node);

void kiln_lower_block_linears(const kiln_lowering *lowering);

/* The product of two layers' outputs, as in a gated MLP, moves into the later one. */
extern const kiln_rule kiln_fuse_gate;

/* table.c */

/* Is it a matrix that only lookups of rows read? */
bool kiln_is_table_of_rows(const kiln_value *table);

/* False unless the layer reads such a table, and that is tied to no linear layer. */
bool kiln_block_table_prepare(const kiln_layer *layer, kiln_blocked_setup *setup);

void kiln_lower_block_tables(const kiln_lowering *lowering);

/* Each column of that int4 weight becomes a row of the table. */
void kiln_lower_table_to(const kiln_lowering *lowering, kiln_value *table,
                         const kiln_blocked_weight *columns);

/* An int4 weight as uint8 [columns, blocks, 16], each byte two neighbours plus 8, the first in the
 * low nibble; and its scales as [columns, blocks]. */
kiln_blocked_weight kiln_blocked_by_column(const kiln_tensor *values, const kiln_tensor *scales,
                                           kiln_arena *arena);

#endif
