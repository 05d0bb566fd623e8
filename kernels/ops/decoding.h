/* The ops of a decoder's attention. Both are fp32.
 *
 * Rotary:  y = x · cos + turn(x) · sin
 *
 * y is [batch, heads, length, size], and x holds its heads as `layout` says. cos and sin broadcast
 * with it. turn gives (−b, a) for each pair (a, b), which is elements i and i + size / 2 of a head,
 * or if `interleaved` elements 2i and 2i + 1.
 *
 * CachedAttention is Attention on past keys and values followed by new ones. It has that op's spec,
 * whose layouts and offsets are those of the new ones. Masks are cut to the number of keys.
 *
 * The past is [batch, kv_heads, room, size]. The last axis of `span` has the length of the whole
 * text. If `room` is more than that leaves for the past, only so much of it is in use, and the new
 * keys and values are written after that part. With room for them all, the present then has the
 * past's shape, and the two may be one buffer. A span of 1 says nothing, since it broadcasts. */
#ifndef KILN_KERNELS_OPS_DECODING_H
#define KILN_KERNELS_OPS_DECODING_H

#include "kernels/ops/attention.h"

enum { KILN_ROTARY_X, KILN_ROTARY_COS, KILN_ROTARY_SIN, KILN_ROTARY_INPUT_COUNT };

typedef struct {
    int heads, size;
    kiln_layout layout;
    int offset;
    bool interleaved;
} kiln_rotary_spec;

/* These follow Attention's. */
enum {
    KILN_CACHED_PAST_K = KILN_ATTENTION_INPUT_COUNT,
    KILN_CACHED_PAST_V,
    KILN_CACHED_SPAN,
    KILN_CACHED_INPUT_COUNT
};

enum { KILN_CACHED_Y, KILN_CACHED_PRESENT_K, KILN_CACHED_PRESENT_V, KILN_CACHED_OUTPUT_COUNT };

#endif
