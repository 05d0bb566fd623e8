/* The two walks of kiln_sensitive_find, and what they share. */
#ifndef KILN_PASSES_SENSITIVE_WALKS_H
#define KILN_PASSES_SENSITIVE_WALKS_H

#include "passes/match.h"
#include "passes/sensitive/sensitive.h"

#define KILN_MOVING_OPS                                                                            \
    "Cast CastLike Concat Expand Flatten Gather GatherElements GatherND Identity Pad Reshape "     \
    "ScatterElements ScatterND Slice Split Squeeze Tile Transpose Trilu Unsqueeze Where"

#define KILN_ARITHMETIC_OPS                                                                        \
    "Abs Add Ceil Clip CumSum Div Floor Max Min Mod Mul Neg Pow Reciprocal ReduceMax ReduceMean "  \
    "ReduceMin ReduceSum Round Sqrt Sub Sum"

/* Marks nodes by where their inputs come from, and by what their outputs feed. */
void kiln_sensitive_by_origin(const kiln_model *model, const kiln_stats *stats, kiln_map *nodes);
void kiln_sensitive_by_use(const kiln_model *model, kiln_map *nodes);

/* Keeps the greater need. */
void kiln_sensitive_mark(kiln_map *nodes, const kiln_node *node, const kiln_sensitivity *why);

/* Does the node only move its inputs' elements, or combine a few of them? A GEMM of positions and
 * frequencies does. */
bool kiln_is_plain_arithmetic(const kiln_node *node);

#endif
