/* MatMul or Gemm [+ bias] [+ activation] [+ residual] -> Linear. */
#include <string.h>

#include "passes/linear/linear.h"
#include "passes/qdq/trained.h"

typedef struct {
    kiln_linear_spec spec;
    kiln_operand weight, bias;
    float weight_factor, bias_factor;
    int64_t width;
    kiln_value *residual;
    kiln_value *result; /* Of the last node taken so far. */

    /* An activation behind a Reshape commutes with it, and is taken from there. */
    kiln_value *reshaped, *reshaped_active;
} layer;

/* Is `value` a constant row or scalar, whose sum with the GEMM keeps the GEMM's shape? */
static bool match_bias(kiln_value *value, int gemm_rank, layer *l)
{
    if (!kiln_operand_match(value, &l->bias) || l->bias.transposed)
        return false;
    const kiln_tensor *bias = l->bias.source;
    size_t count = kiln_tensor_count(bias);
    return bias->rank <= KILN_MAX(gemm_rank, 1) &&
           (count == 1 || (count == (size_t)l->width && bias->dims[bias->rank - 1] == l->width));
}

static bool match_gemm(kiln_match *m, kiln_node *node, layer *l)
{
    bool is_gemm = kiln_node_is(node, "Gemm");
    kiln_value *weight = kiln_node_input(node, 1), *addend = kiln_node_input(node, 2);
    if (!weight || !kiln_node_input(node, 0) || !kiln_node_output(node, 0))
        return false;
    bool is_operand = kiln_operand_match(weight, &l->weight);
    if (!is_operand && !weight->constant)
        return false;
    if (!is_operand || l->weight.source->rank != 2)
        return KILN_DECLINE(m, "the weight '%s' is not an fp32 matrix", weight->name);
    if (is_gemm && kiln_node_int(node, "transA", 0))
        return KILN_DECLINE(m, "its input is transposed");

    l->weight.transposed ^= is_gemm && kiln_node_int(node, "transB", 0);
    l->weight_factor = kiln_node_float(node, "alpha", 1);
    l->bias_factor = kiln_node_float(node, "beta", 1);
    l->width = l->weight.source->dims[!l->weight.transposed];
    l->result = kiln_node_output(node, 0);
    if (!addend || l->bias_factor == 0)
        return true;
    l->spec.has_bias = match_bias(addend, 2, l);
    return l->spec.has_bias ||
           KILN_DECLINE(m, "its addend '%s' is not a constant row", addend->name);
}

static void take_bias(layer *l)
{
    kiln_node *add = kiln_read_only_by(l->result, "Add");
    if (l->spec.has_bias || !add ||
        !match_bias(kiln_other_operand(add, l->result), l->result->type.rank, l))
        return;
    l->spec.has_bias = true;
    l->bias_factor = 1;
    l->result = kiln_node_output(add, 0);
}

/* Mul(value, Sigmoid(value)), with no other reader of either. */
static kiln_node *match_silu(const kiln_value *value)
{
    if (value->uses.count != 2 || value->is_graph_output)
        return NULL;
    for (size_t i = 0; i < 2; i++) {
        kiln_node *gate = value->uses.items[i].node, *mul = value->uses.items[1 - i].node;
        if (kiln_node_is(gate, "Sigmoid") && gate->graph == value->graph &&
            kiln_read_only_by(kiln_node_output(gate, 0), "Mul") == mul)
            return mul;
    }
    return NULL;
}

/* Returns the activated value, or NULL. */
static kiln_value *match_activation(const kiln_value *value, kiln_activation *activation)
{
    kiln_node *node;
    if ((node = kiln_read_only_by(value, "Relu")))
        *activation = KILN_ACTIVATION_RELU;
    else if ((node = kiln_read_only_by(value, "Gelu")))
        *activation = strcmp(kiln_node_string(node, "approximate", "none"), "tanh") == 0
                          ? KILN_ACTIVATION_GELU_TANH
                          : KILN_ACTIVATION_GELU;
    else if ((node = match_silu(value)))
        *activation = KILN_ACTIVATION_SILU;
    return node ? kiln_node_output(node, 0) : NULL;
}

static void take_activation(layer *l)
{
    kiln_node *reshape = kiln_read_only_by(l->result, "Reshape");
    if (reshape) {
        l->reshaped = kiln_node_output(reshape, 0);
        l->reshaped_active = match_activation(l->reshaped, &l->spec.activation);
        return;
    }
    kiln_value *active = match_activation(l->result, &l->spec.activation);
    if (active)
        l->result = active;
}

/* The op allows any broadcast, but its kernels are fast only without one. */
static void take_residual(layer *l)
{
    kiln_node *add = kiln_read_only_by(l->result, "Add");
    kiln_value *other = add ? kiln_other_operand(add, l->result) : NULL;
    if (!other || other->constant || other->type.rank != l->result->type.rank)
        return;
    for (int axis = 0; axis < other->type.rank; axis++)
        if ((kiln_value_dim(other, axis) == 1) != (kiln_value_dim(l->result, axis) == 1))
            return;
    l->spec.has_residual = true;
    l->residual = other;
    l->result = kiln_node_output(add, 0);
}

static kiln_value *make_bias(const layer *l, kiln_graph *graph)
{
    kiln_value *source = l->bias.value;
    size_t count = kiln_tensor_count(l->bias.source);
    if (source->constant && l->bias_factor == 1 && source->constant->rank == 1 &&
        count == (size_t)l->width)
        return source;
    kiln_value *bias = kiln_constant_create(graph, source->name, KILN_FLOAT32, 1, &l->width, NULL);
    for (size_t j = 0; j < (size_t)l->width; j++)
        ((float *)bias->constant->data)[j] = l->bias_factor * kiln_operand_get(&l->bias, j % count);
    return bias;
}

/* Gives `node` the output `value`, at the place of its producer, and removes what is bypassed. */
static void take_over(kiln_node *node, kiln_value *value)
{
    kiln_node *last = value->producer;
    if (last == node)
        return;
    kiln_node_move(node, last);
    kiln_node_set_output(node, 0, value);
    kiln_node_remove(last);
}

static bool fuse(kiln_match *m, kiln_node *node)
{
    layer l = {.spec = {.dtype = KILN_FLOAT32, .weight_dtype = KILN_FLOAT32}};
    if (!kiln_node_is_among(node, "Gemm MatMul") || !match_gemm(m, node, &l))
        return false;
    take_bias(&l);
    take_activation(&l);
    if (m->rule == &kiln_fuse_linear)
        take_residual(&l);

    kiln_value *inputs[KILN_LINEAR_INPUT_COUNT] = {
        [KILN_LINEAR_X] = kiln_node_input(node, 0),
        [KILN_LINEAR_WEIGHT] = kiln_operand_weight(&l.weight, l.weight_factor),
        [KILN_LINEAR_BIAS] = l.spec.has_bias ? make_bias(&l, node->graph) : NULL,
        [KILN_LINEAR_RESIDUAL] = l.residual,
    };
    kiln_node_become_fused(node, &(kiln_op_spec){KILN_FAMILY_LINEAR, .linear = l.spec}, inputs);
    take_over(node, l.result);
    if (l.reshaped_active)
        take_over(l.reshaped->producer, l.reshaped_active);
    return true;
}

const kiln_rule kiln_fuse_linear = {"fuse-linear", NULL, fuse};
const kiln_rule kiln_fuse_linear_without_residual = {"fuse-linear", NULL, fuse};
