/* Weight-only storage: the weight is narrow in the file, and the arithmetic stays fp32. The step
 * itself is in passes/lower.h. */
#ifndef KILN_PASSES_WEIGHTS_WEIGHTS_H
#define KILN_PASSES_WEIGHTS_WEIGHTS_H

#include "passes/plan.h"

/* The relative L2 error that storing `layer`'s weight as `choice` says would leave in it, which is
 * also what to expect at the layer's output. Infinite if the weight cannot be stored so. */
double kiln_weight_only_estimate_error(const kiln_layer *layer, const kiln_choice *choice);

/* The type that weights of that precision are stored in, or KILN_DTYPE_UNKNOWN. */
kiln_dtype kiln_storage_dtype(kiln_precision precision);

/* Stores narrow the fp32 weights that the plan's fp16 and bf16 layers still have, and prunes. */
void kiln_weights_store_halves(kiln_model *model, const kiln_plan *plan);

#endif
