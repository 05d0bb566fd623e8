/* Between two fp8 layers with a 16-bit tensor, the activation moves from the first to the second.
 *
 * A GPU's library cannot apply it inside a GEMM that has row scales, so it would cost a pass
 * over the widest tensor of the model. The second layer reads that tensor anyway, to quantise it.
 */
#include "passes/float/float.h"
#include "passes/match.h"

static bool is_narrow_fp8_layer(const kiln_node *node)
{
    return kiln_node_is_fused(node, KILN_FAMILY_QUANT_LINEAR) &&
           node->fused->linear.weight_dtype == KILN_FLOAT8_E4M3 &&
           node->fused->linear.dtype != KILN_FLOAT32;
}

static bool move(kiln_match *m, kiln_node *node)
{
    (void)m;
    const kiln_value *x = kiln_node_input(node, KILN_LINEAR_X);
    if (!is_narrow_fp8_layer(node) || !is_narrow_fp8_layer(x->producer) || x->is_graph_output ||
        x->uses.count != 1)
        return false;
    kiln_linear_spec *first = &x->producer->fused->linear, *second = &node->fused->linear;
    if (!first->activation || first->has_residual || second->scaling != KILN_SCALING_ROW ||
        second->x_activation)
        return false;
    second->x_activation = first->activation;
    first->activation = KILN_ACTIVATION_NONE;
    return true;
}

kiln_status kiln_fp8_delay_activations(kiln_model *model, kiln_error *err)
{
    static const kiln_rule rule = {"delay-activations", "QuantLinear", move};
    return kiln_rule_apply(&rule, model, NULL, NULL, err);
}
