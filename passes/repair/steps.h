/* The steps of a repair. Those with `count` add to it the number of changes that they made. */
#ifndef KILN_PASSES_REPAIR_STEPS_H
#define KILN_PASSES_REPAIR_STEPS_H

#include "passes/match.h"
#include "passes/repair/repair.h"

/* Raises the model to KILN_OP_MIN_OPSET, or notes why it cannot. */
void kiln_raise_opset(kiln_model *model);

/* Makes a raised model mean what its graph did `before`, at `opset`. Needs types, and returns
 * whether they must be inferred again. */
bool kiln_restore_meaning(kiln_model *model, const kiln_graph *before, int64_t opset);

/* Types the outputs of other domains' ops that are read as fp32, and returns how many. */
size_t kiln_type_foreign_outputs(kiln_model *model);

/* Replaces nodes that compute constants with initialisers. Needs types. */
kiln_status kiln_fold_constants(kiln_model *model, kiln_evaluator *evaluate, size_t *count,
                                kiln_error *err);

/* Folds known dimensions, and drops the reshaping that they show to be needless. Needs types. */
kiln_status kiln_simplify_shapes(kiln_model *model, size_t *count, kiln_error *err);

/* Makes equal constants, and nodes that compute the same, one within each graph. */
void kiln_merge_duplicates(kiln_model *model);

/* Folds BatchNormalization and other maps by channel into the layer before them. */
extern const kiln_rule kiln_fold_channel_maps;

/* Moves a Relu or Clip ahead of a trained Q/DQ pair, and drops a pair that changes nothing. */
kiln_status kiln_tidy_trained_pairs(kiln_model *model, kiln_error *err);

/* Keeps the runtime from taking two inputs' axes to be equal because their names are. */
void kiln_separate_streams(kiln_model *model);

/* Makes the readers of a node's first output read its first input. False for a graph output. */
bool kiln_node_bypass(kiln_node *node);

/* Is it a standard op, other than Q/DQ, whose outputs follow from its inputs and attributes? */
bool kiln_node_is_plain(const kiln_node *node);

/* Calls `visit` on the main graph and then on each subgraph. */
void kiln_model_each_graph(kiln_model *model, void (*visit)(kiln_graph *graph));

#endif
