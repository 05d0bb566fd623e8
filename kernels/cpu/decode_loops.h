/* One step of decoding: a single query of each of the heads that share keys and values. */
#ifndef KILN_KERNELS_CPU_DECODE_LOOPS_H
#define KILN_KERNELS_CPU_DECODE_LOOPS_H

#include <stddef.h>

enum { KILN_DECODE_KEYS = 256, KILN_DECODE_HEADS = 8 }; /* The most of one call. */

/* A head's result for a run of keys: the highest score, the sum of exp(score − that), and then the
 * values summed with those weights. */
enum { KILN_PARTIAL_HIGH, KILN_PARTIAL_TOTAL, KILN_PARTIAL_SUMS };

typedef struct {
    size_t heads, keys, head_size, value_size;
    const float *q, *mask;        /* The mask may be NULL. */
    size_t q_stride, mask_stride; /* From head to head. */
    const float *k, *v;           /* Their rows lie end to end. */
    float scale;
    float *partials;
    size_t partial_stride;
} kiln_decode_step;

#endif
