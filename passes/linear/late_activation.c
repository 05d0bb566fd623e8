/* Between two fp8 layers with a 16-bit tensor, the activation moves from the first to the second.
 *
 * A GPU's library cannot apply it inside a GEMM that has row scales, so it would cost a pass
 * over the widest tensor of the model. The second layer reads it anyway, to quantise it. */
#include "passes/linear/linear.h"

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
    if (!is_narrow_fp8_layer(node) || !is_narrow_fp8_layer(x->producer) || !kiln_value_only_user(x))
        return false;
    kiln_linear_spec *first = &x->producer->fused->linear, *second = &node->fused->linear;
    if (!first->activation || first->has_residual || second->scaling != KILN_SCALING_ROW ||
        second->x_activation)
        return false;
    second->x_activation = first->activation;
    first->activation = KILN_ACTIVATION_NONE;
    return true;
}

const kiln_rule kiln_delay_activations = {"delay-activations", "QuantLinear", move};
