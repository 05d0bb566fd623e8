/* Spells other ops with the standard ones that fusion and lowering know. */
#ifndef KILN_PASSES_EXPAND_EXPAND_H
#define KILN_PASSES_EXPAND_EXPAND_H

#include "passes/match.h"

/* Expands each node whose operands' types are known. What follows it can then be typed, so apply it
 * again after inference until nothing changes. */
extern const kiln_rule kiln_expand_ops;

/* Notes the nodes that are left, and may hide a layer. */
void kiln_note_unexpanded(kiln_model *model);

#endif
