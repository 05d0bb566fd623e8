/* Rotary, written to be believed. */
#ifndef KILN_KERNELS_REFERENCE_ROTARY_H
#define KILN_KERNELS_REFERENCE_ROTARY_H

#include "kernels/reference/attention.h"

kiln_status kiln_rotary_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                kiln_tensor *outputs, kiln_error *err);

/* For each input, as it broadcasts to y. */
void kiln_rotary_strides(const kiln_op_spec *spec, const kiln_tensor *inputs,
                         kiln_attention_strides strides[KILN_ROTARY_INPUT_COUNT]);

void kiln_rotary_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                           kiln_tensor *outputs);

#endif
