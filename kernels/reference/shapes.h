/* What the ops' shape rules share. kernels/ops/op.h says what `resolve` and `reference` do. */
#ifndef KILN_KERNELS_REFERENCE_SHAPES_H
#define KILN_KERNELS_REFERENCE_SHAPES_H

#include "common/error.h"
#include "kernels/ops/op.h"

/* Checks the type of input `slot`, if the variant has it. */
kiln_status kiln_expect_dtype(const kiln_op_spec *spec, const kiln_tensor *inputs, size_t slot,
                              kiln_dtype dtype, kiln_error *err);

/* Checks that input `slot`, if the variant has it, is fp32 and of shape [length]. */
kiln_status kiln_expect_vector(const kiln_op_spec *spec, const kiln_tensor *inputs, size_t slot,
                               int64_t length, kiln_error *err);

/* Fails, saying that input `slot` has a shape other than `wanted`. */
kiln_status kiln_fail_shape(const kiln_op_spec *spec, const kiln_tensor *inputs, size_t slot,
                            const char *wanted, kiln_error *err);

/* Stretches `shape` as ONNX's Add would with `other`. False if they do not broadcast. */
bool kiln_broadcast_shape(kiln_tensor *shape, const kiln_tensor *other);

/* Which element of `from` lands on element `index` of the shape `to`? */
size_t kiln_broadcast_index(const kiln_tensor *from, const kiln_tensor *to, size_t index);

/* The product of all dimensions but the last. */
size_t kiln_tensor_rows(const kiln_tensor *tensor);

#endif
