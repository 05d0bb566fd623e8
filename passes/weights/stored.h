/* A weight's narrow form in the graph, and the standard ops that read it.
 *
 * Widening is Cast and Mul, which ONNX Runtime folds as it loads the model. It would run a
 * DequantizeLinear on every call, or fuse it with its reader into an op of another meaning. */
#ifndef KILN_PASSES_WEIGHTS_STORED_H
#define KILN_PASSES_WEIGHTS_STORED_H

#include "passes/graph.h"

#define KILN_WEIGHTS_PASS "weight-only"

typedef struct {
    kiln_value *values; /* In the main graph, where every subgraph sees it. */
    kiln_value *scales; /* Or NULL. Shaped to broadcast against the quantised values. */
    int axis;           /* That the scales run along, or KILN_WHOLE_TENSOR. */
} kiln_stored;

typedef KILN_VECTOR(kiln_stored) kiln_stored_list;

/* Lists the weights of the linear layers that are already narrow, for others to share. */
void kiln_stored_find(const kiln_model *model, kiln_stored_list *known);

/* Makes all readers of the fp32 constant `weight` read it from values of type `dtype`. Those are
 * new, and join `known`, unless `known` holds the same matrix already, transposed or not. Nodes
 * that read only constants go before `front`, in the main graph. False if the weight cannot be
 * quantised. */
bool kiln_stored_replace(kiln_value *weight, kiln_dtype dtype, int axis, kiln_node *front,
                         kiln_stored_list *known);

/* The same for a runtime on which only DequantizeLinear may read 8 bits: `dtype` is int8 or e4m3.
 */
bool kiln_stored_dequantise(kiln_value *weight, kiln_dtype dtype, int axis, kiln_node *front);

#endif
