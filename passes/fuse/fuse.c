#include "passes/fuse/fuse.h"

#include "passes/fuse/rules.h"
#include "passes/linear/linear.h"

/* A residual Add goes to the Linear before it if it can, and only otherwise to the Norm after. */
static kiln_status fuse_kiln_ops(kiln_model *model, const kiln_shapes *shapes, kiln_error *err)
{
    KILN_TRY(kiln_rule_apply(&kiln_fuse_norm, model, shapes, NULL, err));
    KILN_TRY(kiln_rule_apply(&kiln_fuse_attention, model, shapes, NULL, err));
    KILN_TRY(kiln_rule_apply(&kiln_fuse_attention_op, model, shapes, NULL, err));
    KILN_TRY(kiln_fuse_linear(model, err));
    KILN_TRY(kiln_merge_projections(model, err));
    return kiln_rule_apply(&kiln_fuse_norm_residual, model, shapes, NULL, err);
}

static kiln_status fuse(kiln_model *model, bool standard_only, kiln_error *err)
{
    if (model->opset < KILN_OP_MIN_OPSET)
        return KILN_OK;
    kiln_shapes *shapes = kiln_shapes_create(model);
    kiln_status status = kiln_rule_apply(&kiln_fuse_gelu, model, shapes, NULL, err);
    if (status == KILN_OK && !standard_only)
        status = fuse_kiln_ops(model, shapes, err);
    kiln_shapes_destroy(shapes);
    return status;
}

kiln_status kiln_fuse(kiln_model *model, kiln_error *err)
{
    return fuse(model, false, err);
}

kiln_status kiln_fuse_standard(kiln_model *model, kiln_error *err)
{
    return fuse(model, true, err);
}
