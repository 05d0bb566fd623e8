/* The identity of a graph, which retraining leaves alone. */
#ifndef KILN_PASSES_GRAPH_HASH_H
#define KILN_PASSES_GRAPH_HASH_H

#include "common/sha256.h"
#include "passes/graph.h"

/* Covers the ops, their attributes and edges, the inputs and outputs, each constant's type and
 * shape, and the values of the short int64 constants that spell shapes and axes. It leaves out all
 * other values, inner names and metadata. Recipes and stores keep it, so it must not change. */
kiln_digest kiln_model_graph_digest(const kiln_model *model);

#endif
