/* Linear layers: their fusions, before and after lowering, and what their schemes share. */
#ifndef KILN_PASSES_LINEAR_LINEAR_H
#define KILN_PASSES_LINEAR_LINEAR_H

#include "passes/match.h"
#include "passes/stats.h"

/* MatMul or Gemm with a constant weight, and the bias, activation and residual after it, become a
 * Linear. Its weight is always an fp32 constant of shape [K, N]: a weight's Q/DQ is folded. */
extern const kiln_rule kiln_fuse_linear;

/* The same, for the flat Q/DQ format, which has no use for the residual. */
extern const kiln_rule kiln_fuse_linear_without_residual;

/* Linears of one input that feed one Attention become one, named as they were, joined by '+'. */
extern const kiln_rule kiln_merge_projections;

/* Moves the per-row quantisation of a QuantLinear's input into the Norm that computes it. */
extern const kiln_rule kiln_fuse_norm_quantise;

/* Moves an activation between two fp8 layers with 16-bit tensors into the second. */
extern const kiln_rule kiln_delay_activations;

/* Stores a tied weight once, if fusion's transposed copy and its original are both still fp32. */
void kiln_retie_weights(kiln_model *model);

/* Adds to the QuantLinear `node` what those channels of `x` give with the fp32 `weight`. */
void kiln_linear_add_outliers(kiln_node *node, kiln_value *x, const kiln_value *weight,
                              size_t count, const int64_t *channels);

void kiln_linear_request_stats(const kiln_model *model, kiln_stats *stats);

/* Is the weight of the Linear `node` read by others in one run, transposed or not? One copy can
 * then not be smoothed, rotated or rounded by GPTQ, since those depend on one layer's input. */
bool kiln_linear_shares_weight(const kiln_node *node);

/* After lowering, with the kiln_lowering as its context. */
extern const kiln_rule kiln_round_attention;

#endif
