/* A QuantRecurrent LSTM as ONNX Runtime's DynamicQuantizeLSTM, on the same integers and scales. */
#include "passes/emit.h"
#include "passes/onnx.h"
#include "passes/targets/onnxruntime/spell.h"

enum { WEIGHTS = 1, SCALES = 8, INPUT_COUNT = 12 };

/* Sets the weight, scales and zero points of the input's product or of the state's. */
static void spell_weight(const kiln_node *node, size_t half, kiln_value *inputs[])
{
    kiln_value *weight = kiln_node_input(node, KILN_RECURRENT_WEIGHT + half);
    const kiln_tensor *w = weight->constant;
    const float *both = kiln_node_input(node, KILN_RECURRENT_SCALES)->constant->data;
    size_t columns = (size_t)w->dims[2], count = kiln_tensor_count(w);

    /* uint8 times full-range int8 saturates on AVX2, and uint8 times uint8 does not. */
    bool is_unsigned = kiln_int8_uses_full_range(w->data, count);
    bool is_uniform = true;
    for (size_t d = 0; d < (size_t)w->dims[0]; d++)
        for (size_t j = 1, first = (2 * d + half) * columns; j < columns; j++)
            is_uniform &= both[first + j] == both[first];
    size_t kept = is_uniform ? 1 : columns;
    kiln_tensor form = {KILN_FLOAT32, is_uniform ? 1 : 2, {w->dims[0], w->dims[2]}, NULL};
    kiln_value *scales = kiln_constant_derive(weight, "scale", form);
    form.dtype = is_unsigned ? KILN_UINT8 : KILN_INT8;
    kiln_value *zeros = kiln_constant_derive(weight, "zero", form);
    for (size_t i = 0; i < kiln_tensor_count(&form); i++) {
        ((float *)scales->constant->data)[i] = both[(2 * (i / kept) + half) * columns + i % kept];
        ((uint8_t *)zeros->constant->data)[i] = is_unsigned ? 128 : 0;
    }
    if (is_unsigned) {
        weight = kiln_constant_derive(weight, "unsigned", kiln_tensor_like(w, KILN_UINT8, NULL));
        for (size_t i = 0; i < count; i++)
            ((uint8_t *)weight->constant->data)[i] = (uint8_t)(((const int8_t *)w->data)[i] + 128);
    }
    inputs[WEIGHTS + half] = weight;
    inputs[SCALES + 2 * half] = scales, inputs[SCALES + 2 * half + 1] = zeros;
}

static bool spell(kiln_match *m, kiln_node *node)
{
    (void)m;
    if (!node->fused || node->fused->recurrent.cell != KILN_CELL_LSTM)
        return false;
    kiln_recurrent_spec spec = node->fused->recurrent;
    kiln_value *inputs[INPUT_COUNT] = {kiln_node_input(node, KILN_RECURRENT_X)};
    for (size_t slot = KILN_RECURRENT_BIAS; slot < KILN_RECURRENT_INPUT_COUNT; slot++)
        inputs[slot - 1] = kiln_node_input(node, slot);
    spell_weight(node, 0, inputs);
    spell_weight(node, 1, inputs);

    kiln_value *last = kiln_node_output(node, KILN_RECURRENT_Y_H);
    kiln_node_become(node, "DynamicQuantizeLSTM", INPUT_COUNT, inputs);
    node->domain = KILN_CONTRIB_DOMAIN;
    kiln_node_set_int(node, "hidden_size", spec.hidden_size);
    kiln_node_set_string(node, "direction", kiln_direction_names[spec.direction]);
    kiln_node_set_output(node, 0, kiln_node_output(node, KILN_RECURRENT_Y));
    kiln_node_set_output(node, 1, last);
    return true;
}

const kiln_rule kiln_ort_spell_lstm = {"spell-lstm", "QuantRecurrent", spell};
