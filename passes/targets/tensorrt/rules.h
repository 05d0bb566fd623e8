/* TensorRT's rules for explicit quantisation. docs/targets.md lists them. */
#ifndef KILN_PASSES_TARGETS_TENSORRT_RULES_H
#define KILN_PASSES_TARGETS_TENSORRT_RULES_H

#include "passes/match.h"

/* KILN_ERR_INPUT names the first node that breaks one, and the rule. */
kiln_status kiln_tensorrt_check(const kiln_model *model, kiln_error *err);

/* Makes the Q/DQ that a source brought with it symmetric int8, which may round it anew. */
extern const kiln_rule kiln_make_symmetric;

#endif
