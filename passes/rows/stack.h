/* A stack of encoder layers whose padded tokens reach nothing but one another. */
#ifndef KILN_PASSES_ROWS_STACK_H
#define KILN_PASSES_ROWS_STACK_H

#include "passes/rows/rowwise.h"

/* Its nodes are masked self-attention, ops that treat rows alone, and Reshapes that should change
 * nothing. Rows enter it from `entry`, or from its fellow outputs, and leave by `reading` alone. */
typedef struct {
    kiln_reading reading;
    kiln_value *entry;              /* fp32, of [batch, length, width]. */
    KILN_VECTOR(kiln_node *) nodes; /* The latest first. */
} kiln_stack;

/* The longest that ends in `reading`. False, with nothing to free, if there is none. */
bool kiln_stack_find(const kiln_row_facts *facts, const kiln_reading *reading, kiln_stack *stack);
void kiln_stack_free(kiln_stack *stack);

/* As kiln_row_slots, for a node of a stack. */
unsigned kiln_stack_slots(const kiln_node *node);

/* Makes the stack run on the tokens that matter. It leaves dead nodes, and new ones out of order.
 */
void kiln_pack_tokens(const kiln_row_facts *facts, const kiln_stack *stack,
                      const kiln_model *fused);

/* On the size of the scaled q·kᵀ of a self-attention in an fp32 model, whatever its inputs.
 * Infinite unless a Norm and a Linear come before it. */
double kiln_score_bound(const kiln_node *attention);

#endif
