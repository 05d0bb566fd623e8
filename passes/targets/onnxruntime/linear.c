/* Linear layers on the runtime's integer GEMM. */
#include "passes/targets/onnxruntime/spell.h"

bool kiln_ort_is_dynamic(const kiln_speller *s, const kiln_node *node)
{
    if (!kiln_node_is_fused(node, KILN_FAMILY_QUANT_LINEAR))
        return false;
    const kiln_linear_spec *spec = &node->fused->linear;
    const kiln_choice *choice = kiln_lowering_choice(s->lowering, node, KILN_PRECISION_INT8);
    return choice && choice->scaling == KILN_SCALING_TENSOR && spec->dtype == KILN_FLOAT32 &&
           spec->scaling == KILN_SCALING_ROW_AFFINE && !spec->rotation;
}

/* uint8 times full-range int8 saturates on AVX2, and uint8 times uint8 does not. The runtime folds
 * the shift when it loads the model. */
static kiln_value *emit_unsigned(kiln_node *before, kiln_value *weight)
{
    kiln_value *shift =
        kiln_constant_create(before->graph, "shift", KILN_INT32, 0, NULL, &(int32_t){128});
    kiln_value *wide = kiln_emit_cast(before, weight, KILN_INT32);
    return kiln_emit_cast(before, KILN_EMIT(before, "Add", KILN_INT32, wide, shift), KILN_UINT8);
}

kiln_ort_operands kiln_ort_emit_operands(kiln_node *node)
{
    kiln_ort_operands o = {.x = kiln_node_input(node, KILN_LINEAR_X),
                           .weight = kiln_node_input(node, KILN_LINEAR_WEIGHT),
                           .scale = kiln_node_input(node, KILN_LINEAR_WEIGHT_SCALE),
                           .bias = kiln_node_input(node, KILN_LINEAR_BIAS)};
    kiln_value *smooth = kiln_node_input(node, KILN_LINEAR_SMOOTH);
    if (smooth)
        o.x = KILN_EMIT(node, "Mul", KILN_FLOAT32, o.x, smooth);
    o.zero = kiln_constant_derive(o.weight, "zero",
                                  kiln_tensor_like(o.scale->constant, KILN_INT8, NULL));
    if (node->fused->linear.full_range) {
        o.weight = emit_unsigned(node, o.weight);
        o.zero = emit_unsigned(node, o.zero);
    }
    return o;
}

/* FastGelu takes half the time of Gelu in ONNX Runtime 1.24, and is within 0.0005 of it, which is
 * far less than a step of int8. */
static kiln_value *emit_activation(kiln_node *before, kiln_activation activation, kiln_value *x)
{
    if (activation != KILN_ACTIVATION_GELU && activation != KILN_ACTIVATION_GELU_TANH)
        return kiln_emit_activation(before, activation, x);
    kiln_value *y = KILN_EMIT(before, "FastGelu", KILN_FLOAT32, x);
    y->producer->domain = KILN_CONTRIB_DOMAIN;
    return y;
}

void kiln_ort_spell_linear(const kiln_speller *s, kiln_node *node)
{
    if (!kiln_ort_is_dynamic(s, node))
        return;
    kiln_activation activation = node->fused->linear.activation;
    kiln_value *residual = kiln_node_input(node, KILN_LINEAR_RESIDUAL);
    kiln_ort_operands o = kiln_ort_emit_operands(node);
    kiln_value *inputs[] = {o.x, o.weight, o.scale, o.zero, o.bias};
    kiln_node_become(node, "DynamicQuantizeMatMul", KILN_COUNT(inputs) - !o.bias, inputs);
    node->domain = KILN_CONTRIB_DOMAIN;
    kiln_ort_emit_epilogue(node, activation, residual);
}

void kiln_ort_emit_epilogue(kiln_node *node, kiln_activation activation, kiln_value *residual)
{
    kiln_value *y = kiln_node_output(node, 0), *last = kiln_value_create(node->graph, "product");
    last->type.dtype = KILN_FLOAT32;
    kiln_node_set_output(node, 0, last);

    kiln_node *mark = kiln_node_mark_after(node);
    last = emit_activation(mark, activation, last);
    /* The runtime would merge an Add and the norm after it into a SkipLayerNormalization, which in
     * 1.32 takes several times as long as the two. */
    const kiln_node *terms = kiln_produced_by(residual, "Sum");
    if (terms && terms->inputs.count == 2 && !residual->uses.count && !residual->is_graph_output)
        last = KILN_EMIT(mark, "Sum", KILN_FLOAT32, last, kiln_node_input(terms, 0),
                         kiln_node_input(terms, 1));
    else if (residual)
        last = KILN_EMIT(mark, "Sum", KILN_FLOAT32, last, residual);
    kiln_node_set_output(last->producer, 0, y);
    kiln_node_remove(mark);
}
