/* Which dimensions of a model are equal, and what its shape arithmetic computes.
 *
 * ONNX's inference loses a dynamic dimension at each −1 of a Reshape and at each broadcast, and so
 * cannot tell that a Reshape only splits heads. This follows the common ops symbolically, and falls
 * back on the inferred types for the rest. It expects a model at KILN_OP_MIN_OPSET or later. */
#ifndef KILN_PASSES_SHAPES_SHAPES_H
#define KILN_PASSES_SHAPES_SHAPES_H

#include "passes/graph.h"
#include "passes/shapes/terms.h"

typedef struct {
    int rank;        /* Negative if unknown. */
    kiln_term *dims; /* Each is a number or has symbols; none is unknown. */

    /* Of a short integer or boolean vector or scalar; otherwise NULL. Some may be unknown. */
    kiln_term *elements;
    int element_count;
} kiln_shape;

typedef struct kiln_shapes kiln_shapes;

/* The names of the inputs' axes count for nothing: the runtime lets two of one name differ. */
kiln_shapes *kiln_shapes_create(const kiln_model *model);
void kiln_shapes_destroy(kiln_shapes *shapes);

/* Never NULL. It stays true through any rewriting that keeps the value's meaning. `value` may be
 * NULL, or newer than `shapes`. */
const kiln_shape *kiln_shape_of(kiln_shapes *shapes, const kiln_value *value);

/* `axis` may count from the end. Unknown if there is no such axis. */
kiln_term kiln_shape_dim(const kiln_shape *shape, int axis);

/* The same as a number, or −1. */
int64_t kiln_shape_size(const kiln_shape *shape, int axis);

/* Or else a guess: what a Reshape's −1 comes to if the dynamic axes on its two sides are equal. */
int64_t kiln_shape_likely_size(const kiln_shapes *shapes, const kiln_shape *shape, int axis);

/* Is axis `i` of `a` sure to equal axis `j` of `b`? */
static inline bool kiln_same_dim(const kiln_shape *a, int i, const kiln_shape *b, int j)
{
    return kiln_term_equal(kiln_shape_dim(a, i), kiln_shape_dim(b, j));
}

/* Are both sure to have the same first `count` dimensions? */
bool kiln_shapes_start_alike(const kiln_shape *a, const kiln_shape *b, int count);
bool kiln_shapes_equal(const kiln_shape *a, const kiln_shape *b);

/* Makes `axis` count from the start. False if it is out of range. */
bool kiln_axis_resolve(int64_t *axis, int rank);

/* Fills `perm` for a Transpose of that rank. False if its attribute is no such permutation. */
bool kiln_transpose_perm(const kiln_node *node, int rank, int perm[]);

/* What a Slice takes along one axis. */
typedef struct {
    int64_t axis;
    kiln_term start, end, step;
} kiln_slice;

/* Reads cut `index` of a Slice. False if it has no such cut, or the axis is unknown. */
bool kiln_slice_read(kiln_shapes *shapes, const kiln_node *node, int index, kiln_slice *slice);

/* For a cut of numbers with step 1 along an axis of `size`: where it starts, and how long it is. */
bool kiln_slice_range(const kiln_slice *slice, int64_t size, int64_t *first, int64_t *count);

#endif
