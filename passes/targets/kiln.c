/* Fused ops stay functions, which Kiln's providers take and any other runtime inlines. */
#include "passes/blocked/blocked.h"
#include "passes/decoder/decoder.h"
#include "passes/fuse/fuse.h"
#include "passes/linear/linear.h"
#include "passes/targets/target.h"

extern const kiln_scheme kiln_scheme_int4, kiln_scheme_block_int8, kiln_scheme_int8_linear,
    kiln_scheme_fp8_linear, kiln_scheme_int_conv, kiln_scheme_conv_chain, kiln_scheme_patch_conv,
    kiln_scheme_int8_recurrent, kiln_scheme_weight_only, kiln_scheme_fp16, kiln_scheme_bf16;

static const kiln_scheme *const schemes[] = {
    &kiln_scheme_int4,       &kiln_scheme_block_int8,     &kiln_scheme_int8_linear,
    &kiln_scheme_fp8_linear, &kiln_scheme_int_conv,       &kiln_scheme_conv_chain,
    &kiln_scheme_patch_conv, &kiln_scheme_int8_recurrent, &kiln_scheme_weight_only,
    &kiln_scheme_fp16,       &kiln_scheme_bf16,           NULL,
};

static const kiln_rule *const rewrites[] = {&kiln_fuse_norm_quantise, &kiln_delay_activations,
                                            &kiln_round_attention, &kiln_fuse_gate, NULL};

const kiln_dialect kiln_dialect_kiln = {kiln_fuse, schemes, rewrites,
                                        .fuse_lowered = kiln_fuse_decoder, .keeps_functions = true};
