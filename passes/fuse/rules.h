/* The fusions, and what they share. Each rule's context is the model's kiln_shapes. */
#ifndef KILN_PASSES_FUSE_RULES_H
#define KILN_PASSES_FUSE_RULES_H

#include "passes/match.h"
#include "passes/shapes/shapes.h"

extern const kiln_rule kiln_fuse_gelu, kiln_fuse_norm, kiln_fuse_norm_residual;
extern const kiln_rule kiln_fuse_attention, kiln_fuse_attention_op;

static inline const kiln_shape *kiln_match_shape(const kiln_match *m, const kiln_value *value)
{
    return kiln_shape_of((kiln_shapes *)m->context, value);
}

/* Is `value` one number that does not raise the rank of `beside` when they are broadcast? */
bool kiln_match_scalar(const kiln_match *m, const kiln_value *value, const kiln_value *beside,
                       double *scalar);

/* If `node` multiplies or divides by such a number: its other input, and the factor. Else NULL. */
kiln_value *kiln_match_scaling(const kiln_match *m, const kiln_node *node, double *factor);

#endif
