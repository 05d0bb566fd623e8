/* Linear layers: their fusion, and what planning needs to know of them in int8. */
#ifndef KILN_PASSES_LINEAR_LINEAR_H
#define KILN_PASSES_LINEAR_LINEAR_H

#include "passes/plan.h"

/* MatMul or Gemm with a constant weight, and the bias, activation and residual after it, become a
 * Linear. Its weight is always an fp32 constant of shape [K, N]: a weight's Q/DQ is folded. */
kiln_status kiln_fuse_linear(kiln_model *model, kiln_error *err);

/* The same, for the flat Q/DQ format, which has no use for the residual. */
kiln_status kiln_fuse_linear_without_residual(kiln_model *model, kiln_error *err);

/* Linears of one input that feed one Attention become one, named as they were, joined by '+'. */
kiln_status kiln_merge_projections(kiln_model *model, kiln_error *err);

/* Moves the per-row quantisation of a QuantLinear's input into the Norm that computes it. */
kiln_status kiln_fuse_norm_quantise(kiln_model *model, kiln_error *err);

/* Stores a tied weight once, if fusion's transposed copy and its original are both still fp32. */
void kiln_retie_weights(kiln_model *model);

void kiln_linear_request_stats(const kiln_model *model, kiln_stats *stats);

/* Is the weight of the Linear `node` read by others too, transposed or not? It can then not be
 * smoothed, rotated or rounded by GPTQ, since those depend on one layer's input. */
bool kiln_linear_shares_weight(const kiln_node *node);

/* The relative L2 error that an int8 `choice` is expected to add at the layer's own output. It
 * reads the weight and runs nothing. Infinite if the layer cannot be lowered that way. */
double kiln_linear_estimate_error(const kiln_node *node, const kiln_choice *choice,
                                  const kiln_stats *stats);

#endif
