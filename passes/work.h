/* How much arithmetic a model does, and how much of it a conversion lowered. */
#ifndef KILN_PASSES_WORK_H
#define KILN_PASSES_WORK_H

#include "passes/graph.h"
#include "passes/stats.h"

void kiln_work_request_stats(const kiln_model *model, kiln_stats *stats);

/* A node's multiply-adds for one sample: those of matmuls, convolutions, attention and recurrent
 * layers. An op whose work is unknown is taken to apply its largest weight to each row or pixel of
 * its first input. */
double kiln_node_macs(const kiln_node *node, const kiln_stats *stats);
bool kiln_node_work_is_unknown(const kiln_node *node);

/* Appends the type of each such op, once. */
void kiln_list_unknown_work(const kiln_model *model, kiln_buffer *op_types);

/* Does it multiply below fp32, if it multiplies? */
bool kiln_node_is_lowered(const kiln_node *node);

/* The elements of its first input and output for one sample, where it multiplies. */
double kiln_node_elements(const kiln_node *node, const kiln_stats *stats);

/* The bytes of the model's fp32 weights, a tied one counted once. */
double kiln_model_fp32_bytes(const kiln_model *model);

/* The shares of the original's multiply-adds and weight bytes that are now below fp32. */
typedef struct {
    double macs, weight_bytes;
} kiln_shares;

/* Read off the converted model, not the plan: a pass may have left a layer alone. */
kiln_shares kiln_lowered_shares(const kiln_model *fused, const kiln_model *converted,
                                const kiln_stats *stats);

#endif
