/* Linear, QuantLinear and BlockLinear, written to be believed. */
#ifndef KILN_KERNELS_REFERENCE_LINEAR_H
#define KILN_KERNELS_REFERENCE_LINEAR_H

#include "kernels/reference/shapes.h"

typedef struct {
    size_t rows, depth, columns; /* x is [rows, depth] and W is [depth, columns]. */

    /* The residual and the GEMM differ in shape by more than leading ones, so one of them must
     * be read through kiln_broadcast_index, and y may be larger than the GEMM. */
    bool broadcasts;
} kiln_linear_shape;

kiln_status kiln_linear_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                kiln_tensor *outputs, kiln_error *err);
kiln_linear_shape kiln_linear_shape_of(const kiln_op_spec *spec, const kiln_tensor *inputs);

/* The shape of x·W, as an fp32 tensor with no data. */
kiln_tensor kiln_linear_gemm_shape(const kiln_tensor *inputs);

/* Quantises in fp32, as the body does, and sums in double. */
void kiln_linear_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                           kiln_tensor *outputs);

/* KILN_SCALING_ROW on one row, to e4m3 or to uint8 with 128 added. Returns the scale, which is not
 * finite if the row is not. */
float kiln_quantise_row(const float *v, size_t count, kiln_dtype dtype, uint8_t *q);

#endif
