/* Weight-only storage: the weight is narrow in the file, and the arithmetic stays fp32. The step
 * itself is in passes/lower.h. */
#ifndef KILN_PASSES_WEIGHTS_WEIGHTS_H
#define KILN_PASSES_WEIGHTS_WEIGHTS_H

#include "kernels/quantise/qparams.h"
#include "passes/lower.h"

/* The grid that `layer`'s weight would be stored on; see kiln_qparams_choose. */
bool kiln_weight_choose_coding(const kiln_layer *layer, kiln_dtype dtype, kiln_qparams *qparams);

/* The relative L2 error that storing `layer`'s weight as `choice` says would leave in it, which is
 * also what to expect at the layer's output. Infinite if the weight cannot be stored so. */
double kiln_weight_only_estimate_error(const kiln_layer *layer, const kiln_choice *choice);

/* The type that weights of that precision are stored in, or KILN_DTYPE_UNKNOWN. */
kiln_dtype kiln_storage_dtype(kiln_precision precision);

/* Stores narrow the fp32 weights that the plan's fp16 and bf16 layers still have, and prunes. */
void kiln_weights_store_halves(const kiln_lowering *lowering);

/* Records a layer that was only rounded, with the bias correction that came before, if any. */
void kiln_record_rounded(const kiln_lowering *lowering, const kiln_node *node,
                         kiln_precision precision, bool weight_only);

/* drift.c: which layers can have their bias corrected, and the means that it needs. */
bool kiln_drift_can_correct(const kiln_layer *layer);
void kiln_drift_request_stats(const kiln_model *model, kiln_stats *stats);

#endif
