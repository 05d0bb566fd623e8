/* ONNX Runtime with nothing of Kiln's: its own fused ops where it has them, and standard ops. */
#include "passes/fuse/fuse.h"
#include "passes/targets/target.h"

extern const kiln_scheme kiln_scheme_int4, kiln_scheme_int8_linear, kiln_scheme_fp8_linear,
    kiln_scheme_int_conv, kiln_scheme_conv_chain, kiln_scheme_weight_only, kiln_scheme_fp16,
    kiln_scheme_bf16;

static const kiln_scheme *const schemes[] = {
    &kiln_scheme_int4,     &kiln_scheme_int8_linear, &kiln_scheme_fp8_linear,
    &kiln_scheme_int_conv, &kiln_scheme_conv_chain,  &kiln_scheme_weight_only,
    &kiln_scheme_fp16,     &kiln_scheme_bf16,        NULL,
};

static const kiln_rule *const rewrites[] = {NULL};

const kiln_dialect kiln_dialect_onnxruntime = {kiln_fuse, schemes, .rewrites = rewrites};
