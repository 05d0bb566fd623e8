/* Models that compute in fp16 or bf16. The passes lower fp32 alone. */
#ifndef KILN_PASSES_REPAIR_WIDEN_H
#define KILN_PASSES_REPAIR_WIDEN_H

#include "passes/graph.h"

/* If the model computes in `dtype`, makes it compute in fp32 between casts at its inputs and
 * outputs, which keep their types. Earlier pointers into the graph may be stale afterwards. */
kiln_status kiln_model_widen(kiln_model *model, kiln_dtype dtype, bool *is_widened,
                             kiln_error *err);

/* Stores in `dtype` again the fp32 weights that it holds exactly, behind a Cast. */
void kiln_model_narrow_exact_weights(kiln_model *model, kiln_dtype dtype);

#endif
