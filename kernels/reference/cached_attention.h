/* CachedAttention, written to be believed. */
#ifndef KILN_KERNELS_REFERENCE_CACHED_ATTENTION_H
#define KILN_KERNELS_REFERENCE_CACHED_ATTENTION_H

#include "kernels/reference/attention.h"

/* The Attention that it does on the joined keys and values. */
kiln_op_spec kiln_cached_attention_inner(const kiln_op_spec *spec);

kiln_status kiln_cached_attention_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                          kiln_tensor *outputs, kiln_error *err);

/* Fills the part of the present that is for one of the batch's heads. Where the present is the
 * past's own buffer, that is only the new keys and values. */
void kiln_cached_attention_append(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                  const kiln_tensor *outputs, size_t batch, size_t kv_head);

/* What kernels follow for the inner Attention, with k and v in the present. */
void kiln_cached_attention_view(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                const kiln_tensor *outputs, kiln_attention_spec *inner,
                                kiln_attention_shape *shape);

void kiln_cached_attention_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                     kiln_tensor *outputs);

#endif
