#include "kernels/reference/rotary.h"

static kiln_heads_operand operand_of(const kiln_rotary_spec *s)
{
    return (kiln_heads_operand){s->layout, s->heads, s->size, s->offset};
}

kiln_status kiln_rotary_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                kiln_tensor *outputs, kiln_error *err)
{
    for (size_t slot = 0; slot < KILN_ROTARY_INPUT_COUNT; slot++)
        KILN_TRY(kiln_expect_dtype(spec, inputs, slot, KILN_FLOAT32, err));
    if (!kiln_heads_shape(&inputs[KILN_ROTARY_X], operand_of(&spec->rotary), outputs))
        return kiln_fail_shape(spec, inputs, KILN_ROTARY_X, "its heads", err);
    for (size_t slot = KILN_ROTARY_COS; slot <= KILN_ROTARY_SIN; slot++)
        if (!kiln_broadcast_shape(outputs, &inputs[slot]) || outputs->rank != 4)
            return kiln_fail_shape(spec, inputs, slot, "the heads", err);
    return KILN_OK;
}

void kiln_rotary_strides(const kiln_op_spec *spec, const kiln_tensor *inputs,
                         kiln_attention_strides strides[KILN_ROTARY_INPUT_COUNT])
{
    strides[KILN_ROTARY_X] = kiln_heads_strides(&inputs[KILN_ROTARY_X], operand_of(&spec->rotary));
    for (size_t slot = KILN_ROTARY_COS; slot <= KILN_ROTARY_SIN; slot++)
        strides[slot] = kiln_broadcast_strides(&inputs[slot]);
}

void kiln_rotary_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                           kiln_tensor *outputs)
{
    kiln_attention_strides strides[KILN_ROTARY_INPUT_COUNT];
    kiln_rotary_strides(spec, inputs, strides);
    size_t heads = (size_t)outputs->dims[1], length = (size_t)outputs->dims[2];
    size_t size = (size_t)spec->rotary.size, gap = spec->rotary.interleaved ? 1 : size / 2;
    for (size_t i = 0, count = kiln_tensor_count(outputs); i < count; i++) {
        size_t column = i % size, row = i / size, at[KILN_ROTARY_INPUT_COUNT];
        for (size_t slot = 0; slot < KILN_ROTARY_INPUT_COUNT; slot++)
            at[slot] = kiln_attention_index(&strides[slot], row / length / heads,
                                            row / length % heads, row % length, column);
        const float *x = (const float *)inputs[KILN_ROTARY_X].data + at[KILN_ROTARY_X];
        double turned = column / gap % 2 ? *(x - gap) : -x[gap];
        kiln_tensor_set(outputs, i,
                        *x * kiln_tensor_get(&inputs[KILN_ROTARY_COS], at[KILN_ROTARY_COS]) +
                            turned *
                                kiln_tensor_get(&inputs[KILN_ROTARY_SIN], at[KILN_ROTARY_SIN]));
    }
}
