/* Weights that a model holds twice. */
#ifndef KILN_PASSES_WEIGHTS_MERGE_H
#define KILN_PASSES_WEIGHTS_MERGE_H

#include "passes/graph.h"

/* Makes equal weights one, whichever graphs hold them, and prunes. */
void kiln_merge_weights(kiln_model *model);

/* Spells a transposed copy of an embedding table as a Transpose of it, and prunes. */
void kiln_tie_transposed_weights(kiln_model *model);

#endif
