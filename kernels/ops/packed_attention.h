/* PackedAttention: self-attention in fp32 over a batch whose padding has been taken out.
 *
 * `kept` is [batch, length]. x is [tokens, width], with a row for each token that is kept, in
 * order; its columns are q, k and v, with their heads side by side. The op is Attention on those
 * tokens alone. `keep` and `mask` are as there, but have four axes, which broadcast to
 * [batch, heads, length, length]. Every sequence must keep its first token. */
#ifndef KILN_KERNELS_OPS_PACKED_ATTENTION_H
#define KILN_KERNELS_OPS_PACKED_ATTENTION_H

#include "kernels/ops/attention.h"

enum {
    KILN_PACKED_X,
    KILN_PACKED_KEPT,
    KILN_PACKED_KEEP,
    KILN_PACKED_MASK,
    KILN_PACKED_INPUT_COUNT
};

/* Which tokens get a row of y. */
typedef enum {
    KILN_QUERIES_ALL,   /* y is [tokens, heads · head_size]. */
    KILN_QUERIES_FIRST, /* y is [batch, 1, heads · head_size]. */
    KILN_QUERIES_LAST,  /* The same. It has the last kept token's q, and the masks' last row. */
} kiln_queries;

typedef struct {
    int heads, kv_heads, head_size;
    float scale, fill;
    bool has_keep, has_mask, zero_empty_rows;
    kiln_queries queries;
} kiln_packed_attention_spec;

/* It leaves out the layouts and all else that PackedAttention cannot vary. */
static inline kiln_packed_attention_spec kiln_packed_from_attention(const kiln_attention_spec *s)
{
    return (kiln_packed_attention_spec){
        s->heads,    s->kv_heads, s->head_size,       s->scale,        s->fill,
        s->has_keep, s->has_mask, s->zero_empty_rows, KILN_QUERIES_ALL};
}

/* The Attention that each sequence goes through. */
kiln_attention_spec kiln_packed_as_attention(const kiln_packed_attention_spec *s);

#endif
