/* ONNX Runtime with nothing of Kiln's: its own fused ops where it has them, and standard ops. */
#include "passes/decoder/decoder.h"
#include "passes/fuse/fuse.h"
#include "passes/repair/steps.h"
#include "passes/targets/onnxruntime/spell.h"
#include "passes/targets/target.h"

extern const kiln_scheme kiln_scheme_int4, kiln_scheme_block_int8, kiln_scheme_dynamic_linear,
    kiln_scheme_fp8_linear, kiln_scheme_int_conv, kiln_scheme_conv_chain, kiln_scheme_int8_lstm,
    kiln_scheme_weight_only, kiln_scheme_fp16, kiln_scheme_bf16;

static const kiln_scheme *const schemes[] = {
    &kiln_scheme_int4,
    &kiln_scheme_block_int8,
    &kiln_scheme_dynamic_linear,
    &kiln_scheme_fp8_linear,
    &kiln_scheme_int_conv,
    &kiln_scheme_conv_chain,
    &kiln_scheme_int8_lstm,
    &kiln_scheme_weight_only,
    &kiln_scheme_fp16,
    &kiln_scheme_bf16,
    NULL,
};

static const kiln_rule *const rewrites[] = {&kiln_ort_spell_lstm, NULL};

static void spell_decoder(kiln_model *model)
{
    const kiln_node *first = NULL;
    KILN_EACH_NODE (node, model)
        if (kiln_node_is_fused(node, KILN_FAMILY_CACHED_ATTENTION) &&
            kiln_ort_spell_cached_attention(node) && !first)
            first = node;
    if (!first)
        return;
    kiln_model_note(model, "target", first,
                    "GroupQueryAttention needs an attention_mask as long as the whole text, and "
                    "takes one token at a time for a batch of several rows with a cache");
    kiln_ort_shorten_steps(model);
    kiln_merge_duplicates(model);
    kiln_model_prune(model);
}

static void spell(const kiln_lowering *lowering)
{
    kiln_model *model = lowering->model;
    if (model->opset < KILN_OP_MIN_OPSET)
        return;
    KILN_EACH_NODE (node, model)
        if (kiln_node_is_fused(node, KILN_FAMILY_QUANT_LINEAR))
            kiln_ort_fold_smoothing(node);

    kiln_speller s = {lowering, .shapes = kiln_shapes_create(model)};
    for (kiln_node *node = model->graph->first, *next; node; node = next) {
        next = kiln_node_walk(node);
        if (kiln_node_is_fused(node, KILN_FAMILY_ATTENTION))
            kiln_ort_spell_attention(&s, node);
    }
    KILN_EACH_NODE (node, model) {
        if (kiln_node_is_fused(node, KILN_FAMILY_BLOCK_LINEAR))
            kiln_ort_spell_blocks(&s, node);
        else
            kiln_ort_spell_linear(&s, node);
    }
    kiln_shapes_destroy(s.shapes);
    kiln_map_free(&s.packed);
    spell_decoder(model);
}

const kiln_dialect kiln_dialect_onnxruntime = {
    kiln_fuse,        schemes, rewrites, .spell = spell, .fuse_lowered = kiln_fuse_decoder,
    .ties_int4 = true};
