/* Weight-only storage: the weight is narrow in the file, and the arithmetic stays fp32. */
#ifndef KILN_PASSES_WEIGHTS_WEIGHTS_H
#define KILN_PASSES_WEIGHTS_WEIGHTS_H

#include "kernels/quantise/qparams.h"
#include "passes/lower.h"

/* The grid that `layer`'s weight would be stored on; see kiln_qparams_choose. */
bool kiln_weight_choose_qparams(const kiln_layer *layer, kiln_dtype dtype, kiln_qparams *qparams);

/* The type that weights of that precision are stored in, or KILN_DTYPE_UNKNOWN. */
kiln_dtype kiln_storage_dtype(kiln_precision precision);

/* Stores narrow the weights of the plan's weight-only layers, or else the fp32 weights that its
 * fp16 and bf16 layers still have, and prunes. */
void kiln_weights_store(const kiln_lowering *lowering, bool weight_only);

/* Records a layer that was only rounded, with the bias correction that came before, if any. */
void kiln_record_rounded(const kiln_lowering *lowering, const kiln_node *node,
                         kiln_precision precision, bool weight_only);

/* drift.c: which layers can have their bias corrected, and the means that it needs. */
bool kiln_drift_can_correct(const kiln_layer *layer);
void kiln_drift_request_stats(const kiln_model *model, kiln_stats *stats);

/* drift.c: prepares the weight-only and 16-bit layers that have `correct_bias`. */
void kiln_lower_correct_drift(const kiln_lowering *lowering);

#endif
