/* Explicit quantisation, as TensorRT documents it. Nothing here can run TensorRT, so a file is held
 * to its rules. */
#include "passes/fuse/fuse.h"
#include "passes/qdq/flat.h"
#include "passes/targets/target.h"
#include "passes/targets/tensorrt/rules.h"

extern const kiln_scheme kiln_scheme_flat_fp8, kiln_scheme_flat_symmetric, kiln_scheme_weight_only,
    kiln_scheme_fp16;

static const kiln_scheme *const schemes[] = {&kiln_scheme_flat_fp8, &kiln_scheme_flat_symmetric,
                                             &kiln_scheme_weight_only, &kiln_scheme_fp16, NULL};

static const kiln_rule *const rewrites[] = {&kiln_make_symmetric, NULL};

const kiln_dialect kiln_dialect_tensorrt = {
    .fuse = kiln_fuse_for_flat_qdq,
    .schemes = schemes,
    .rewrites = rewrites,
    .spell = kiln_flat_spell,
    .refused_precisions = ~(KILN_BIT(KILN_PRECISION_FP32) | KILN_BIT(KILN_PRECISION_INT8) |
                            KILN_BIT(KILN_PRECISION_FP8) | KILN_BIT(KILN_PRECISION_FP16)),
    .has_static_scales = true,
    .dequantises_weights = true,
    .check = kiln_tensorrt_check,
};
