/* LLM.int8()'s decomposition: a few input channels are multiplied in fp32, beside the layer. */
#include <string.h>

#include "passes/emit.h"
#include "passes/linear/linear.h"

/* Leaves the node with neither activation nor residual, and computes them after it. */
static void move_epilogue_out(kiln_node *node)
{
    kiln_linear_spec *spec = &node->fused->linear;
    kiln_value *y = kiln_node_output(node, 0), *last = kiln_value_create(node->graph, "product");
    last->type.dtype = KILN_FLOAT32;
    kiln_node_set_output(node, 0, last);
    kiln_node *mark = kiln_node_mark_after(node);
    last = kiln_emit_activation(mark, spec->activation, last);
    if (spec->has_residual)
        last =
            KILN_EMIT(mark, "Add", KILN_FLOAT32, last, kiln_node_input(node, KILN_LINEAR_RESIDUAL));
    kiln_node_set_output(last->producer, 0, y);
    kiln_node_remove(mark);
    spec->activation = KILN_ACTIVATION_NONE, spec->has_residual = false;
}

void kiln_linear_add_outliers(kiln_node *node, kiln_value *x, const kiln_value *weight,
                              size_t count, const int64_t *channels)
{
    const kiln_tensor *w = weight->constant;
    size_t width = (size_t)w->dims[1];
    kiln_value *rows = kiln_constant_derive(
        weight, "outliers", (kiln_tensor){KILN_FLOAT32, 2, {(int64_t)count, w->dims[1]}, NULL});
    for (size_t i = 0; i < count; i++)
        memcpy((float *)rows->constant->data + i * width,
               (const float *)w->data + (size_t)channels[i] * width, width * sizeof(float));
    kiln_value *columns = KILN_EMIT(node, "Gather", KILN_FLOAT32, x,
                                    kiln_constant_ints(node->graph, "channels", count, channels));
    kiln_node_set_int(columns->producer, "axis", -1);
    kiln_value *rest = KILN_EMIT(node, "MatMul", KILN_FLOAT32, columns, rows);

    kiln_linear_spec *spec = &node->fused->linear;
    if (spec->activation)
        move_epilogue_out(node);
    if (spec->has_residual)
        rest =
            KILN_EMIT(node, "Sum", KILN_FLOAT32, rest, kiln_node_input(node, KILN_LINEAR_RESIDUAL));
    spec->has_residual = true;
    kiln_node_set_input(node, KILN_LINEAR_RESIDUAL, rest);
}
