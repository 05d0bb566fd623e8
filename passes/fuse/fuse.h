/* Fusion, in fp32: one list of passes for every precision. */
#ifndef KILN_PASSES_FUSE_FUSE_H
#define KILN_PASSES_FUSE_FUSE_H

#include "passes/graph.h"

/* Fuses a repaired model, whose values keep their inferred types. Near misses go into its notes.
 * A model below KILN_OP_MIN_OPSET is left as it is. */
kiln_status kiln_fuse(kiln_model *model, kiln_error *err);

/* Only Gelu, which is a standard op, and the Linear that the flat format spells out again. */
kiln_status kiln_fuse_for_flat_qdq(kiln_model *model, kiln_error *err);

#endif
