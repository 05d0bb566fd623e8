/* Fusions of a language model's attention. They have kernels on the CPU alone, and only pay beside
 * BlockLinear's, so they follow lowering. Each rule's context is the model's kiln_shapes. */
#ifndef KILN_PASSES_DECODER_DECODER_H
#define KILN_PASSES_DECODER_DECODER_H

#include "passes/fuse/attention.h"

/* Does nothing to a model without a BlockLinear. */
kiln_status kiln_fuse_decoder(kiln_model *model, kiln_error *err);

extern const kiln_rule kiln_fuse_rotary, kiln_fuse_cache;

/* Is all of its cache CachedAttention's or GroupQueryAttention's, so that each past and present can
 * be one buffer? */
bool kiln_model_shares_cache(const kiln_model *model);

/* `value` as [batch, heads, length, size], or the rows that it was split from. */
kiln_heads kiln_heads_as_rows(const kiln_match *m, kiln_value *value);

#endif
