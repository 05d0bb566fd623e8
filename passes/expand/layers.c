/* ONNX Runtime's GEMMs and convolutions with something fused in, its GELUs, and a bias by head. */
#include <string.h>

#include "passes/expand/ops.h"

static const char *const activations[] = {"Relu",      "Sigmoid", "Softplus",    "Softsign", "Tanh",
                                          "LeakyRelu", "Elu",     "HardSigmoid", "Clip",     NULL};
static const size_t parameter_counts[] = {0, 0, 0, 0, 0, 1, 1, 2, 2};

/* Is there no activation, or a known one with all its parameters? */
static bool knows_activation(const kiln_node *node, size_t parameter_count)
{
    const char *name = kiln_node_string(node, "activation", "");
    int index = kiln_name_index(activations, name);
    return !*name || (index >= 0 && parameter_count >= parameter_counts[index]);
}

static kiln_value *activate(kiln_node *node, kiln_value *x, const float *parameters)
{
    int index = kiln_name_index(activations, kiln_node_string(node, "activation", ""));
    if (index < 0)
        return x;
    if (strcmp(activations[index], "Clip") == 0)
        return KILN_EMIT_FP32(node, "Clip", x,
                              kiln_constant_float(node->graph, "low", parameters[0]),
                              kiln_constant_float(node->graph, "high", parameters[1]));
    kiln_value *y = KILN_EMIT_FP32(node, activations[index], x);
    for (size_t i = 0; i < parameter_counts[index]; i++)
        kiln_node_set_float(y->producer, i ? "beta" : "alpha", parameters[i]);
    return y;
}

/* The standard op on the node's first three inputs, with all its attributes but the activation's.
 */
static kiln_value *emit_layer(kiln_node *node, const char *op_type)
{
    kiln_value *y = kiln_node_emit(node->graph, node, op_type, KILN_FLOAT32,
                                   kiln_node_input(node, 2) ? 3 : 2, node->inputs.items);
    KILN_EACH (attribute, node->attributes)
        if (strncmp(attribute->name, "activation", strlen("activation")) != 0)
            kiln_node_copy_attribute(y->producer, attribute);
    return y;
}

kiln_value *kiln_expand_fused_gemm(kiln_node *node)
{
    const kiln_attribute *alpha = kiln_node_attribute(node, "activation_alpha");
    const kiln_attribute *beta = kiln_node_attribute(node, "activation_beta");
    if (!knows_activation(node, !alpha ? 0 : beta ? 2 : 1))
        return NULL;
    return activate(node, emit_layer(node, "Gemm"),
                    (float[]){alpha ? alpha->f : 0, beta ? beta->f : 0});
}

kiln_value *kiln_expand_fused_conv(kiln_node *node)
{
    const kiln_attribute *given = kiln_node_attribute(node, "activation_params");
    size_t count = given && given->kind == KILN_ATTRIBUTE_FLOATS ? given->count : 0;
    if (!knows_activation(node, count))
        return NULL;
    kiln_value *sum = kiln_emit_add(node, emit_layer(node, "Conv"), kiln_node_input(node, 3));
    return activate(node, sum,
                    (float[]){count > 0 ? given->floats[0] : 0, count > 1 ? given->floats[1] : 0});
}

/* `transBatch` moves the first axis to the last but one, and `trans` then swaps the last two. */
static kiln_value *arrange(kiln_node *node, kiln_value *x, bool batches, bool swaps)
{
    int rank = x->type.rank;
    if (!batches && !swaps)
        return x;
    int64_t perm[KILN_MAX_RANK];
    for (int axis = 0; axis < rank - 2; axis++)
        perm[axis] = axis + batches;
    perm[rank - 2 + swaps] = batches ? 0 : rank - 2;
    perm[rank - 1 - swaps] = rank - 1;
    return kiln_emit_transpose(node, x, rank, perm);
}

kiln_value *kiln_expand_fused_matmul(kiln_node *node)
{
    static const char *const flags[][2] = {{"transBatchA", "transA"}, {"transBatchB", "transB"}};
    bool batches[2], swaps[2];
    for (size_t i = 0; i < 2; i++) {
        int rank = kiln_node_input(node, i)->type.rank;
        batches[i] = kiln_node_int(node, flags[i][0], 0);
        swaps[i] = kiln_node_int(node, flags[i][1], 0);
        if ((batches[i] || swaps[i]) && (rank < 2 || rank > KILN_MAX_RANK))
            return NULL;
    }
    kiln_value *a = arrange(node, kiln_node_input(node, 0), batches[0], swaps[0]);
    kiln_value *b = arrange(node, kiln_node_input(node, 1), batches[1], swaps[1]);
    return kiln_emit_scale(node, KILN_EMIT_FP32(node, "MatMul", a, b),
                           kiln_node_float(node, "alpha", 1));
}

kiln_value *kiln_expand_gelu(kiln_node *node)
{
    kiln_value *x = kiln_emit_add(node, kiln_node_input(node, 0), kiln_node_input(node, 1));
    kiln_value *y = KILN_EMIT_FP32(node, "Gelu", x);
    if (strcmp(node->op_type, "FastGelu") == 0)
        kiln_node_set_string(y->producer, "approximate", "tanh");
    return y;
}

kiln_value *kiln_expand_quick_gelu(kiln_node *node)
{
    kiln_value *x = kiln_node_input(node, 0);
    kiln_value *scaled = kiln_emit_scale(node, x, kiln_node_float(node, "alpha", 1.702F));
    return KILN_EMIT_FP32(node, "Mul", x, KILN_EMIT_FP32(node, "Sigmoid", scaled));
}

/* Keras adds a bias of [heads, size] after the projection is split, where no layer can take it. */
kiln_value *kiln_expand_head_bias(kiln_node *node)
{
    size_t slot = kiln_is_float_constant(kiln_node_input(node, 0));
    kiln_value *heads = kiln_node_input(node, slot), *bias = kiln_node_input(node, !slot);
    kiln_node *split = kiln_produced_by(heads, "Reshape");
    if (!split || !kiln_is_float_constant(bias) || kiln_read_only_by(heads, "Add") != node ||
        bias->constant->rank < 2 || bias->constant->rank > heads->type.rank)
        return NULL;
    kiln_value *rows = kiln_node_input(split, 0);
    int64_t width = kiln_value_dim(rows, -1), covered = 1;
    for (int axis = -1; axis >= -bias->constant->rank && covered < width; axis--) {
        if (kiln_value_dim(bias, axis) != kiln_value_dim(heads, axis))
            return NULL;
        covered *= kiln_value_dim(bias, axis);
    }
    if (!kiln_produced_by(rows, "MatMul") || covered != width ||
        kiln_tensor_count(bias->constant) != (size_t)width)
        return NULL;
    kiln_value *row = kiln_constant_derive(
        bias, "row", kiln_vector_of(KILN_FLOAT32, (size_t)width, bias->constant->data));
    kiln_value *y =
        KILN_EMIT_FP32(node, "Reshape", kiln_emit_add(node, rows, row), kiln_node_input(split, 1));
    kiln_node_set_int(y->producer, "allowzero", kiln_node_int(split, "allowzero", 0));
    return y;
}
