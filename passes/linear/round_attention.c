/* An attention whose q, k and v come from int8 layers may round them again, to 12 bits or more.
 * That loses far less than those layers have. */
#include "passes/linear/linear.h"
#include "passes/lower.h"

/* With shorter heads, the softmax takes most of the time. */
enum { LEAST_HEAD_SIZE = 32 };

static bool comes_from_int8(const kiln_value *value)
{
    while (kiln_node_is_among(value->producer, "Reshape Transpose"))
        value = kiln_node_input(value->producer, 0);
    return kiln_node_is_fused(value->producer, KILN_FAMILY_QUANT_LINEAR) &&
           value->producer->fused->linear.weight_dtype == KILN_INT8;
}

static bool allow(kiln_match *m, kiln_node *node)
{
    const kiln_lowering *lowering = m->context;
    kiln_attention_spec *spec =
        kiln_node_is_fused(node, KILN_FAMILY_ATTENTION) ? &node->fused->attention : NULL;
    if (!spec || spec->dtype != KILN_FLOAT32 || spec->causal || spec->head_size < LEAST_HEAD_SIZE ||
        spec->head_size % KILN_ROUNDED_SIZE_STEP || spec->value_size % KILN_ROUNDED_SIZE_STEP ||
        kiln_plan_keeps(lowering->plan, node->name))
        return false;
    for (size_t slot = KILN_ATTENTION_Q; slot <= KILN_ATTENTION_V; slot++)
        if (!comes_from_int8(kiln_node_input(node, slot)))
            return false;
    spec->may_round = true;
    return true;
}

const kiln_rule kiln_round_attention = {"round-attention", "Attention", allow};
