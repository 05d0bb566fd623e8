#include "passes/decoder/decoder.h"

#include <string.h>

#include "passes/onnx.h"
#include "passes/repair/steps.h"

kiln_heads kiln_heads_as_rows(const kiln_match *m, kiln_value *value)
{
    kiln_heads traced = kiln_heads_trace(m, value, 0, 0);
    if (!traced.in_rows)
        traced.value = value;
    return traced;
}

static bool has_block_linear(const kiln_model *model)
{
    KILN_EACH_NODE (node, model)
        if (kiln_node_is_fused(node, KILN_FAMILY_BLOCK_LINEAR))
            return true;
    return false;
}

kiln_status kiln_fuse_decoder(kiln_model *model, kiln_error *err)
{
    if (!has_block_linear(model))
        return KILN_OK;
    kiln_shapes *shapes = kiln_shapes_create(model);
    size_t count = 0;
    bool failed = kiln_rule_apply(&kiln_fuse_cache, model, shapes, &count, err) ||
                  kiln_rule_apply(&kiln_fuse_rotary, model, shapes, NULL, err);
    kiln_shapes_destroy(shapes);
    if (!failed && count) { /* The layers now compute their masks alike. */
        kiln_merge_duplicates(model);
        kiln_model_prune(model);
    }
    return failed ? err->status : KILN_OK;
}

bool kiln_model_shares_cache(const kiln_model *model)
{
    size_t caches = 0, fused = 0;
    KILN_EACH (input, model->graph->inputs)
        caches += strncmp((*input)->name, "past_key_values", strlen("past_key_values")) == 0;
    KILN_EACH_NODE (node, model)
        fused += kiln_node_is_fused(node, KILN_FAMILY_CACHED_ATTENTION) ||
                 (strcmp(node->domain, KILN_CONTRIB_DOMAIN) == 0 &&
                  strcmp(node->op_type, "GroupQueryAttention") == 0);
    return fused && 2 * fused == caches;
}
