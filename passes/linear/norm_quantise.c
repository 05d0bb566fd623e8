/* QuantLinear(Norm(x)) -> a Norm that also quantises, while each row is still in cache. */
#include "passes/linear/linear.h"

static kiln_value *add_output(kiln_node *norm, size_t slot, const char *suffix, kiln_dtype dtype)
{
    const char *name = kiln_node_output(norm, KILN_NORM_Y)->name;
    kiln_value *value = kiln_value_create(
        norm->graph, kiln_arena_format(norm->graph->model->arena, "%s_%s", name, suffix));
    value->type.dtype = dtype;
    kiln_node_set_output(norm, slot, value);
    return value;
}

static bool fuse(kiln_match *m, kiln_node *node)
{
    (void)m;
    kiln_linear_spec *spec = &node->fused->linear;
    kiln_node *norm = kiln_node_input(node, KILN_LINEAR_X)->producer;
    if (spec->scaling != KILN_SCALING_ROW || spec->rotation ||
        !kiln_node_is_fused(norm, KILN_FAMILY_NORM) || norm->graph != node->graph)
        return false;

    kiln_dtype dtype = spec->weight_dtype == KILN_INT8 ? KILN_UINT8 : KILN_FLOAT8_E4M3;
    kiln_value *smooth = kiln_node_input(node, KILN_LINEAR_SMOOTH);
    kiln_norm_spec *norm_spec = &norm->fused->norm;
    if (!norm_spec->quantised_dtype) {
        norm_spec->quantised_dtype = dtype;
        norm_spec->has_smooth = smooth != NULL;
        kiln_node_set_input(norm, KILN_NORM_SMOOTH, smooth);
        add_output(norm, KILN_NORM_Q, "codes", dtype);
        add_output(norm, KILN_NORM_Q_SCALE, "step", KILN_FLOAT32);
    } else if (norm_spec->quantised_dtype != dtype ||
               kiln_node_input(norm, KILN_NORM_SMOOTH) != smooth) {
        return false;
    }
    spec->scaling = KILN_SCALING_GIVEN;
    spec->keeps_nan = false; /* The Norm spreads a NaN over its row, scale included. */
    spec->has_smooth = false;
    kiln_node_set_input(node, KILN_LINEAR_X, kiln_node_output(norm, KILN_NORM_Q));
    kiln_node_set_input(node, KILN_LINEAR_X_SCALE, kiln_node_output(norm, KILN_NORM_Q_SCALE));
    kiln_node_set_input(node, KILN_LINEAR_SMOOTH, NULL);
    return true;
}

const kiln_rule kiln_fuse_norm_quantise = {"fuse-norm-quantise", "QuantLinear", fuse};
