/* The nodes that find, in each run, which tokens of a stack matter. */
#ifndef KILN_PASSES_ROWS_KEPT_H
#define KILN_PASSES_ROWS_KEPT_H

#include "passes/rows/stack.h"

typedef struct {
    kiln_value *kept; /* [batch, length] */
    kiln_value *grid; /* The batch and length that the stack gave before. `kept` may have more. */
} kiln_kept_tokens;

/* The attentions' masks must have four axes, which are unnamed. */
kiln_kept_tokens kiln_emit_kept_tokens(kiln_node *before, const kiln_stack *stack,
                                       const kiln_model *fused);

kiln_value *kiln_emit_integer(kiln_node *before, int64_t value);

kiln_value *kiln_emit_reshape(kiln_node *before, kiln_value *x, kiln_value *shape);

/* `value`, with sizes that inference cannot follow. The runtime would otherwise let tensors from
 * the mask and from the tokens share memory, since their axes have the same names but may differ.
 */
kiln_value *kiln_emit_unnamed(kiln_node *before, kiln_value *value);

/* Dimensions [start, end) of `value`. */
kiln_value *kiln_emit_dims(kiln_node *before, kiln_value *value, int64_t start, int64_t end);

#endif
