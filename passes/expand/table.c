/* The table of expansions. */
#include <string.h>

#include "passes/expand/expand.h"
#include "passes/expand/ops.h"

#define CONTRIB "com.microsoft"

static const struct {
    const char *domain, *op_type;
    size_t required_inputs;
    kiln_expansion *expand;
} expansions[] = {
    {"", "Add", 2, kiln_expand_head_bias},
    {"", "Einsum", 2, kiln_expand_einsum},
    {"", "MatMul", 2, kiln_expand_matmul},
    {"", "SimplifiedLayerNormalization", 2, kiln_expand_simplified_norm},
    {CONTRIB, "Attention", 2, kiln_expand_attention},
    {CONTRIB, "BiasGelu", 2, kiln_expand_gelu},
    {CONTRIB, "EmbedLayerNormalization", 1, kiln_expand_embed_norm},
    {CONTRIB, "FastGelu", 1, kiln_expand_gelu},
    {CONTRIB, "FusedConv", 2, kiln_expand_fused_conv},
    {CONTRIB, "FusedGemm", 2, kiln_expand_fused_gemm},
    {CONTRIB, "FusedMatMul", 2, kiln_expand_fused_matmul},
    {CONTRIB, "Gelu", 1, kiln_expand_gelu},
    {CONTRIB, "MultiHeadAttention", 3, kiln_expand_multi_head_attention},
    {CONTRIB, "QuickGelu", 1, kiln_expand_quick_gelu},
    {CONTRIB, "RotaryEmbedding", 4, kiln_expand_rotary},
    {CONTRIB, "SkipLayerNormalization", 3, kiln_expand_skip_norm},
    {CONTRIB, "SkipSimplifiedLayerNormalization", 3, kiln_expand_skip_norm},
};

static kiln_expansion *expansion_for(const kiln_node *node)
{
    size_t given = 0;
    while (kiln_node_input(node, given))
        given++;
    for (size_t i = 0; i < KILN_COUNT(expansions); i++)
        if (strcmp(node->op_type, expansions[i].op_type) == 0 &&
            strcmp(node->domain, expansions[i].domain) == 0 &&
            given >= expansions[i].required_inputs)
            return expansions[i].expand;
    return NULL;
}

static bool is_plain_fp32(const kiln_node *node)
{
    bool has_fp32 = false;
    KILN_EACH (input, node->inputs) {
        kiln_dtype dtype = *input ? (*input)->type.dtype : KILN_DTYPE_UNKNOWN;
        if (kiln_dtype_is_float(dtype) && dtype != KILN_FLOAT32)
            return false;
        has_fp32 |= dtype == KILN_FLOAT32;
    }
    KILN_EACH (attribute, node->attributes)
        if (attribute->graph)
            return false;
    return has_fp32;
}

/* The first new layer takes the node's name, by which users and recipes know it. */
static bool expand(kiln_match *m, kiln_node *node)
{
    (void)m;
    kiln_expansion *expansion = expansion_for(node);
    if (!expansion || !kiln_node_output(node, 0) || !is_plain_fp32(node))
        return false;
    const kiln_node *previous = node->previous;
    kiln_value *result = expansion(node);
    if (!result)
        return false;
    kiln_node *heir = previous ? previous->next : node->graph->first;
    while (heir->next != node && !kiln_node_is_among(heir, "Conv Gemm MatMul"))
        heir = heir->next;
    kiln_node_set_output(result->producer, 0, kiln_node_output(node, 0));
    kiln_node_remove(node);
    kiln_node_rename(heir, node->name);
    return true;
}

const kiln_rule kiln_expand_ops = {"repair", NULL, expand};

void kiln_note_unexpanded(kiln_model *model)
{
    kiln_map noted = {0};
    KILN_EACH_NODE (node, model) {
        bool is_opaque = kiln_node_is(node, "Einsum") || (node->domain[0] && !node->fused);
        if (is_opaque && !kiln_map_get(&noted, node->op_type)) {
            kiln_map_put(&noted, node->op_type, node);
            kiln_model_note(model, "repair", node, "%s stays as it is", node->op_type);
        }
    }
    kiln_map_free(&noted);
}
