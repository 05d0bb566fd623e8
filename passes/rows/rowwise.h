/* Ops that treat each row of their inputs alone, and readers that take only some rows. A row is a
 * vector along the last axis. */
#ifndef KILN_PASSES_ROWS_ROWWISE_H
#define KILN_PASSES_ROWS_ROWWISE_H

#include "passes/match.h"
#include "passes/schemes/policy.h"
#include "passes/shapes/shapes.h"

/* As bits, the inputs whose rows give the same rows of the outputs, with broadcasting. 0 for an op
 * that is not like that. */
unsigned kiln_row_slots(const kiln_node *node);

/* Ranks and widths in the main graph, followed through the fused ops. */
typedef struct {
    kiln_shapes *shapes;
    kiln_arena *arena;
    kiln_map by_name;
} kiln_row_facts;

kiln_row_facts kiln_row_facts_find(const kiln_model *model);
void kiln_row_facts_free(kiln_row_facts *facts);

/* Both are negative if unknown. The width is the last dimension. */
int kiln_rank_of(const kiln_row_facts *facts, const kiln_value *value);
int64_t kiln_width_of(const kiln_row_facts *facts, const kiln_value *value);

/* Input `slot`, if it is among `slots` and may have an axis of rows. Otherwise NULL. */
kiln_value *kiln_rows_in(const kiln_row_facts *facts, const kiln_node *node, unsigned slots,
                         size_t slot);

/* What all the readers of a value take from it, apart from its shape. */
typedef struct {
    kiln_value *value;
    kiln_queries rows; /* Along the last axis but one. */

    /* With KILN_QUERIES_ALL, the rows are multiplied by a tensor that is 0 wherever this one is, as
     * in a mean over the tokens that a mask keeps. It has three axes. */
    kiln_value *weights;
} kiln_reading;

/* False if they may take all of it. */
bool kiln_reading_of(const kiln_row_facts *facts, kiln_value *value, kiln_reading *reading);

/* The first or last entry of `value` along `axis`, which stays. */
kiln_value *kiln_emit_end(kiln_node *before, kiln_value *value, int64_t axis, kiln_queries end);

/* Moves the choice of a first or last row up to the last attention, or as far as it can go. */
void kiln_skip_unread_rows(const kiln_row_facts *facts, const kiln_reading *reading);

#endif
