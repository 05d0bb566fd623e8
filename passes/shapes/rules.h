/* What shapes.c asks of each node. */
#ifndef KILN_PASSES_SHAPES_RULES_H
#define KILN_PASSES_SHAPES_RULES_H

#include "passes/shapes/shapes.h"

struct kiln_shapes {
    kiln_symbols symbols;
    kiln_map by_name;
};

/* A node's output that is being worked out. Its arrays have room for KILN_MAX_RANK entries. */
typedef struct {
    kiln_shapes *shapes;
    const kiln_node *node;
    size_t slot;
    kiln_shape out;
} kiln_shape_step;

static inline const kiln_shape *kiln_step_input(const kiln_shape_step *step, size_t slot)
{
    return kiln_shape_of(step->shapes, kiln_node_input(step->node, slot));
}

/* Sets rank and dimensions, some perhaps unknown. False if there is no rule for the node. */
bool kiln_step_find_dims(kiln_shape_step *step);

/* Sets the elements, whose count is already known. False if there is no rule for the node. */
bool kiln_step_find_elements(kiln_shape_step *step);

/* The first axis that a Shape node reports of a tensor of that rank, and the one past its last. */
void kiln_shape_node_range(const kiln_node *node, int rank, int *first, int *end);

#endif
