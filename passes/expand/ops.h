/* The rows of the table of expansions, and what they share. */
#ifndef KILN_PASSES_EXPAND_OPS_H
#define KILN_PASSES_EXPAND_OPS_H

#include "passes/emit.h"
#include "passes/match.h"

/* Adds nodes before `node`, and returns what is to become its first output; or NULL if it cannot.
 * The node has its row's inputs, and one of them is fp32. */
typedef kiln_value *kiln_expansion(kiln_node *node);

kiln_expansion kiln_expand_fused_gemm, kiln_expand_fused_conv, kiln_expand_fused_matmul;
kiln_expansion kiln_expand_gelu, kiln_expand_quick_gelu;
kiln_expansion kiln_expand_skip_norm, kiln_expand_embed_norm, kiln_expand_simplified_norm;
kiln_expansion kiln_expand_rotary;
kiln_expansion kiln_expand_attention, kiln_expand_multi_head_attention;
kiln_expansion kiln_expand_einsum, kiln_expand_matmul, kiln_expand_head_bias;

#define KILN_EMIT_FP32(before, op_type, ...) KILN_EMIT(before, op_type, KILN_FLOAT32, __VA_ARGS__)

/* `x` itself if `addend` is NULL. */
kiln_value *kiln_emit_add(kiln_node *before, kiln_value *x, kiln_value *addend);

/* `x` itself if `factor` is 1. */
kiln_value *kiln_emit_scale(kiln_node *before, kiln_value *x, float factor);

/* `x` itself if no axis moves. */
kiln_value *kiln_emit_transpose(kiln_node *before, kiln_value *x, int rank, const int64_t *perm);

/* 0, 1, 2 and so on, as many as that axis of `x` is long. */
kiln_value *kiln_emit_positions(kiln_node *before, kiln_value *x, int64_t axis);

kiln_value *kiln_emit_concat(kiln_node *before, kiln_value *first, kiln_value *second,
                             int64_t axis);

/* Makes the new `value` the node's output in that slot, if it has one there, and returns that. */
kiln_value *kiln_hand_over(kiln_node *node, size_t slot, kiln_value *value);

/* Has it an input from `slot` on? */
bool kiln_has_inputs_from(const kiln_node *node, size_t slot);

/* Is an output from `slot` on read? */
bool kiln_reads_outputs_from(const kiln_node *node, size_t slot);

#endif
