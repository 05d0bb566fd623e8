/* The model of verification's rounded run.
 *
 * On a CPU, ONNX Runtime computes most fp16 ops in fp32 and drops the casts between them, so an
 * overflow that a GPU would suffer goes unseen. */
#ifndef KILN_PASSES_FLOAT_ROUNDING_H
#define KILN_PASSES_FLOAT_ROUNDING_H

#include "passes/graph.h"

/* Rewrites any tool's model so that each fp16 or bf16 tensor is computed in fp32 and then really
 * rounded. Inputs and outputs keep their types. Functions are inlined, fused ops too, so pointers
 * to nodes and values are stale afterwards.
 *
 * `*needed` says whether the model computes any such tensor. If not, there is nothing to run, and
 * the model may or may not have been inlined. One that cannot be rounded in full is an error. */
kiln_status kiln_model_make_rounding_explicit(kiln_model *model, bool *needed, kiln_error *err);

#endif
