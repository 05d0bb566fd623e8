/* Repair: puts a model from any exporter into the one form that the other passes expect. */
#ifndef KILN_PASSES_REPAIR_REPAIR_H
#define KILN_PASSES_REPAIR_REPAIR_H

#include "passes/graph.h"

/* Takes one output of an evaluation. The tensor is borrowed for the length of the call. */
typedef void kiln_evaluation_sink(void *sink_context, size_t output, const kiln_tensor *tensor);

/* Runs the model at `path`, a sketch without inputs, on an unoptimising runtime, and hands each of
 * its outputs to `sink`, leaving out those that a kiln_tensor cannot hold. A failure is not fatal
 * to the repair: the nodes in question stay as they are. */
typedef kiln_status kiln_evaluator(const char *path, kiln_evaluation_sink *sink, void *sink_context,
                                   kiln_error *err);

/* Inlines functions, raises the opset to KILN_OP_MIN_OPSET if it can, names every node, and folds
 * what is constant. Graph inputs and outputs stay as they are, but for weights listed among the
 * inputs: call kiln_input_unfreeze first on those that will be fed. Values have their inferred
 * types afterwards, and earlier pointers into the graph are stale. */
kiln_status kiln_repair(kiln_model *model, kiln_evaluator *evaluate, kiln_error *err);

#endif
