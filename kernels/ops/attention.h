/* Attention:  y = softmax(scores)·v, for each batch entry and head, where
 *
 *     scores = scale · q·kᵀ
 *     scores = fill where `keep` is false, or where causal and key > query + (keys − queries)
 *     scores = scores + mask
 *
 * q, k, v and y have the type `dtype`; the mask and all arithmetic are fp32. `keep` and `mask` have
 * rank 4 at most. They and q·kᵀ broadcast with one another to [batch, heads, queries, keys].
 * Query head h reads key and value head h / (heads / kv_heads). Past keys and values are
 * joined to the new ones outside the op, since the model must hand the result out anyway. */
#ifndef KILN_KERNELS_OPS_ATTENTION_H
#define KILN_KERNELS_OPS_ATTENTION_H

#include "common/tensor.h"

enum { KILN_ATTENTION_MAX_HEADS = 4096, KILN_ROUNDED_SIZE_STEP = 16 };

/* A score this far below its row's highest has the weight 0 in fp32. */
#define KILN_ATTENTION_VANISHING_GAP 105.0F

/* Far more than fp32 loses, of its size, in finding a score. */
#define KILN_ATTENTION_ROUNDING 0x1p-10F

enum {
    KILN_ATTENTION_Q,
    KILN_ATTENTION_K,
    KILN_ATTENTION_V,
    KILN_ATTENTION_KEEP,
    KILN_ATTENTION_MASK,
    KILN_ATTENTION_INPUT_COUNT
};

typedef enum {
    /* [batch, length, width], whose heads lie side by side from column `offset` on. One packed
     * projection can so serve as q, k and v. */
    KILN_LAYOUT_ROWS,
    KILN_LAYOUT_HEADS, /* [batch, heads, length, head size] */
} kiln_layout;

typedef struct {
    kiln_dtype dtype;
    int heads, kv_heads;
    int head_size, value_size;
    kiln_layout q_layout, k_layout, v_layout, y_layout;
    int q_offset, k_offset, v_offset;
    float scale;
    float fill; /* May be −infinity. */
    bool has_keep, has_mask, causal;
    bool zero_empty_rows; /* A row whose scores are all −infinity gives 0, not NaN. */

    /* Attention only: a kernel may round q, k, v and the weights to 12 bits or more. Both sizes are
     * then multiples of KILN_ROUNDED_SIZE_STEP. */
    bool may_round;
} kiln_attention_spec;

extern const char *const kiln_layout_names[];

#endif
