/* What mixed precision may do with each op. */
#ifndef KILN_PASSES_FLOAT_OP_CLASSES_H
#define KILN_PASSES_FLOAT_OP_CLASSES_H

#include "passes/graph.h"

/* Is the op on the default block list, of those that lose too much in 16 bits? */
bool kiln_mixed_is_blocked(const kiln_node *node);

/* Can the node compute in `dtype`, fp16 or bf16, and still load on a stock CPU runtime? */
bool kiln_mixed_supports(const kiln_node *node, kiln_dtype dtype);

/* Of a node that can: is that slot fp32 now, and of the narrow type then? */
bool kiln_mixed_narrows_input(const kiln_node *node, size_t slot);
bool kiln_mixed_narrows_output(const kiln_node *node, size_t slot);

#endif
