/* What the search needs to know about fp8, fp16 and bf16. The steps are in passes/lower.h. */
#ifndef KILN_PASSES_FLOAT_FLOAT_H
#define KILN_PASSES_FLOAT_FLOAT_H

#include "passes/plan.h"

/* Asks for the range of every fp32 tensor. Mixed precision narrows none that it has not seen. */
void kiln_mixed_request_stats(const kiln_model *model, kiln_stats *stats);

/* The relative L2 error to expect at the output of the Linear `node` under an fp8 `choice`. It
 * needs no statistics, but is closer if the input's rows were observed. Infinite if the choice
 * cannot be applied. */
double kiln_fp8_estimate_error(const kiln_node *node, const kiln_choice *choice,
                               const kiln_stats *stats);

/* Moves an activation between two fp8 layers with 16-bit tensors into the second. */
kiln_status kiln_fp8_delay_activations(kiln_model *model, kiln_error *err);

#endif
