/* For tests of passes: models in ONNX's text syntax, and what to expect of them afterwards. */
#ifndef KILN_TESTS_SUPPORT_PASSES_H
#define KILN_TESTS_SUPPORT_PASSES_H

#include "passes/graph.h"
#include "support/test.h"

/* Parses a model. Without a header of its own it is at KILN_OP_MIN_OPSET. An fp32 input whose name
 * starts with "w_" becomes a seeded Gaussian weight; with "p_", a weight between 0.5 and 1.5. */
kiln_model *test_model(const char *format, ...) KILN_PRINTF(1);

/* A repaired clone, and a repaired and fused one. Destroy them before `model`. */
kiln_model *test_repaired(const kiln_model *model);
kiln_model *test_fused(const kiln_model *model);

/* A fused op's type is its family's name. These look inside subgraphs too. */
size_t test_count_ops(const kiln_model *model, const char *op_type);
kiln_node *test_first_op(const kiln_model *model, const char *op_type);

/* The model's op types in order, with spaces between, must be `op_types`. */
void expect_ops(const kiln_model *model, const char *op_types);

/* One of the model's notes must hold `reason`. */
void expect_note(const kiln_model *model, const char *reason);

/* `got` must be valid ONNX, and on stock ONNX Runtime give what `want` does, to within a relative
 * L2 of `tolerance` and with NaNs and infinities in the same places. The inputs are seeded:
 * Gaussian, or 0 and 1 for other types. Each name of a dimension has its own size, from 2 up in
 * order of use. */
void expect_same_outputs(const kiln_model *got, const kiln_model *want, double tolerance);

#endif
