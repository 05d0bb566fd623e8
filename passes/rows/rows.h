/* Rewrites that leave out the rows of a transformer on which no output depends. */
#ifndef KILN_PASSES_ROWS_ROWS_H
#define KILN_PASSES_ROWS_ROWS_H

#include "passes/graph.h"

/* `model` is the lowered form of `fused`, whose weights the proofs read. */
kiln_status kiln_skip_rows(kiln_model *model, const kiln_model *fused, kiln_error *err);

#endif
