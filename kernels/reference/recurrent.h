/* QuantRecurrent's shape rule and scalar reference. */
#ifndef KILN_KERNELS_REFERENCE_RECURRENT_H
#define KILN_KERNELS_REFERENCE_RECURRENT_H

#include "kernels/reference/shapes.h"

typedef struct {
    size_t steps, batch, depth; /* Of x. */
    size_t directions, units;
    size_t columns; /* Of all the gates. */
} kiln_recurrent_shape;

kiln_status kiln_recurrent_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                   kiln_tensor *outputs, kiln_error *err);
kiln_recurrent_shape kiln_recurrent_shape_of(const kiln_op_spec *spec, const kiln_tensor *inputs);
void kiln_recurrent_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                              kiln_tensor *outputs);

/* The steps of one item of the batch. Only the data can say whether that is within x. */
static inline int64_t kiln_recurrent_length(const kiln_tensor *inputs, size_t item)
{
    const int32_t *lengths = inputs[KILN_RECURRENT_LENGTHS].data;
    return lengths ? lengths[item] : inputs[KILN_RECURRENT_X].dims[0];
}

static inline bool kiln_recurrent_runs_backwards(const kiln_recurrent_spec *spec, size_t direction)
{
    return direction == 1 || spec->direction == KILN_REVERSE;
}

#endif
