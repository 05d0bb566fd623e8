/* PackedAttention, written to be believed. */
#ifndef KILN_KERNELS_REFERENCE_PACKED_ATTENTION_H
#define KILN_KERNELS_REFERENCE_PACKED_ATTENTION_H

#include "kernels/reference/attention.h"

kiln_status kiln_packed_attention_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                          kiln_tensor *outputs, kiln_error *err);

/* `kept` must match x, which the shape rule cannot see. */
void kiln_packed_attention_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                     kiln_tensor *outputs);

#endif
