/* Explicit quantisation, as TensorRT documents it. */
#include "passes/fuse/fuse.h"
#include "passes/targets/target.h"

extern const kiln_scheme kiln_scheme_flat_qdq, kiln_scheme_weight_only;

static const kiln_scheme *const schemes[] = {&kiln_scheme_flat_qdq, &kiln_scheme_weight_only, NULL};

const kiln_dialect kiln_dialect_tensorrt = {
    .fuse = kiln_fuse_for_flat_qdq,
    .schemes = schemes,
    .rewrites = (const kiln_rule *const[]){NULL},
    .refused_precisions = ~(KILN_BIT(KILN_PRECISION_FP32) | KILN_BIT(KILN_PRECISION_INT8)),
    .has_static_scales = true,
};
