/* Norm, written to be believed. */
#ifndef KILN_KERNELS_REFERENCE_NORM_H
#define KILN_KERNELS_REFERENCE_NORM_H

#include "kernels/reference/shapes.h"

typedef struct {
    size_t rows, columns; /* Of y. */
    bool broadcasts;      /* x or the residual is smaller than y: see kiln_broadcast_index. */
} kiln_norm_shape;

kiln_status kiln_norm_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                              kiln_tensor *outputs, kiln_error *err);
kiln_norm_shape kiln_norm_shape_of(const kiln_op_spec *spec, const kiln_tensor *inputs);
void kiln_norm_reference(const kiln_op_spec *spec, const kiln_tensor *inputs, kiln_tensor *outputs);

#endif
