/* The nodes after a convolution that a PatchConv can take in. */
#ifndef KILN_PASSES_CONV_TAIL_H
#define KILN_PASSES_CONV_TAIL_H

#include "passes/plan.h"

/* Its arrays are the model's arena's. */
typedef struct {
    const kiln_plan *plan;
    size_t channels;
    int rank;
    kiln_value *result; /* The last value taken in. */
    KILN_VECTOR(kiln_node *) nodes;

    kiln_activation activation;
    float *gain, *shift; /* Both or neither. */
} kiln_tail;

/* The other operand of the Add that alone reads the result, or NULL. */
kiln_value *kiln_tail_addend(const kiln_tail *tail);
void kiln_tail_take_addend(kiln_tail *tail);

/* Takes an activation, in any spelling, and then the Muls and Adds by constants. */
void kiln_tail_take_the_rest(kiln_tail *tail);

#endif
