#include "passes/fuse/fuse.h"

#include "passes/fuse/rules.h"
#include "passes/linear/linear.h"

static kiln_status fuse(kiln_model *model, const kiln_rule *const rules[], kiln_error *err)
{
    if (model->opset < KILN_OP_MIN_OPSET)
        return KILN_OK;
    kiln_shapes *shapes = kiln_shapes_create(model);
    kiln_status status = KILN_OK;
    for (; *rules && status == KILN_OK; rules++)
        status = kiln_rule_apply(*rules, model, shapes, NULL, err);
    kiln_shapes_destroy(shapes);
    return status;
}

/* A residual Add goes to the Linear before it if it can, and only otherwise to the Norm after. */
kiln_status kiln_fuse(kiln_model *model, kiln_error *err)
{
    static const kiln_rule *const rules[] = {&kiln_fuse_gelu,          &kiln_fuse_norm,
                                             &kiln_fuse_attention,     &kiln_fuse_attention_op,
                                             &kiln_fuse_linear,        &kiln_merge_projections,
                                             &kiln_fuse_norm_residual, NULL};
    return fuse(model, rules, err);
}

kiln_status kiln_fuse_for_flat_qdq(kiln_model *model, kiln_error *err)
{
    static const kiln_rule *const rules[] = {&kiln_fuse_gelu, &kiln_fuse_linear_without_residual,
                                             NULL};
    return fuse(model, rules, err);
}
