#include "passes/expand/ops.h"

kiln_value *kiln_emit_add(kiln_node *before, kiln_value *x, kiln_value *addend)
{
    return addend ? KILN_EMIT_FP32(before, "Add", x, addend) : x;
}

kiln_value *kiln_emit_scale(kiln_node *before, kiln_value *x, float factor)
{
    if (factor == 1)
        return x;
    return KILN_EMIT_FP32(before, "Mul", x, kiln_constant_float(before->graph, "factor", factor));
}

kiln_value *kiln_emit_transpose(kiln_node *before, kiln_value *x, int rank, const int64_t *perm)
{
    bool moves = false;
    for (int axis = 0; axis < rank; axis++)
        moves |= perm[axis] != axis;
    if (!moves)
        return x;
    kiln_value *y = KILN_EMIT_FP32(before, "Transpose", x);
    kiln_node_set_ints(y->producer, "perm", (size_t)rank, perm);
    return y;
}

kiln_value *kiln_emit_positions(kiln_node *before, kiln_value *x, int64_t axis)
{
    kiln_value *numbers[3];
    for (int64_t i = 0; i < 3; i++)
        numbers[i] =
            kiln_constant_create(before->graph, "number", KILN_INT64, 0, NULL, i < 2 ? &i : &axis);
    kiln_value *shape = KILN_EMIT(before, "Shape", KILN_INT64, x);
    kiln_value *length = KILN_EMIT(before, "Gather", KILN_INT64, shape, numbers[2]);
    return KILN_EMIT(before, "Range", KILN_INT64, numbers[0], length, numbers[1]);
}

kiln_value *kiln_emit_concat(kiln_node *before, kiln_value *first, kiln_value *second, int64_t axis)
{
    kiln_value *joined = KILN_EMIT(before, "Concat", first->type.dtype, first, second);
    kiln_node_set_int(joined->producer, "axis", axis);
    return joined;
}

kiln_value *kiln_hand_over(kiln_node *node, size_t slot, kiln_value *value)
{
    kiln_value *output = kiln_node_output(node, slot);
    if (output)
        kiln_node_set_output(value->producer, 0, output);
    return output ? output : value;
}

bool kiln_has_inputs_from(const kiln_node *node, size_t slot)
{
    while (slot < node->inputs.count && !kiln_node_input(node, slot))
        slot++;
    return slot < node->inputs.count;
}

bool kiln_reads_outputs_from(const kiln_node *node, size_t slot)
{
    while (slot < node->outputs.count && !kiln_value_is_read(kiln_node_output(node, slot)))
        slot++;
    return slot < node->outputs.count;
}
