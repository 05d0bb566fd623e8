/* Every tensor keeps its type, and each op that touches a 16-bit one runs in fp32 between casts.
 * The runtime then has no fp16 op to upcast, and it leaves a written pair of casts alone. */
#include "passes/float/rounding.h"

#include "common/precision.h"
#include "passes/float/float.h"
#include "passes/onnx.h"

/* Ops that hand tensors on, inside sequences or through subgraphs, and compute nothing. */
static const char carriers[] =
    "If Loop Scan SequenceMap SequenceAt SequenceConstruct SequenceEmpty SequenceErase "
    "SequenceInsert SequenceLength SplitToSequence ConcatFromSequence Optional OptionalGetElement "
    "OptionalHasElement";

/* For outputs whose type libonnx does not know, because an op of another domain came first. */
static const char *const no_half_output[] = {
    "Shape", "Size", "ArgMax",      "ArgMin",         "NonZero", "IsNaN",          "IsInf",
    "Equal", "Less", "LessOrEqual", "GreaterOrEqual", "Greater", "QuantizeLinear", NULL,
};
static const char *const no_half_second_output[] = {
    "TopK", "MaxPool", "Dropout", "Unique", "LayerNormalization", "EmbedLayerNormalization", NULL,
};

static const char *const type_attributes[] = {"dtype", "output_dtype", "output_datatype"};

static bool is_among(const kiln_node *node, const char *const *ops)
{
    return kiln_name_index(ops, node->op_type) >= 0;
}

static bool is_half(const kiln_value *value)
{
    return value && kiln_dtype_is_half(value->type.dtype);
}

static bool is_untyped(const kiln_value *value)
{
    return value && value->type.dtype == KILN_DTYPE_UNKNOWN;
}

static bool is_carrier(const kiln_node *node)
{
    return kiln_node_is_among(node, carriers) ||
           (kiln_node_is(node, "Identity") && is_untyped(kiln_node_input(node, 0)));
}

/* The type of the node's first 16-bit input, or KILN_DTYPE_UNKNOWN. */
static kiln_dtype half_input_dtype(const kiln_node *node)
{
    KILN_EACH (input, node->inputs)
        if (is_half(*input))
            return (*input)->type.dtype;
    return KILN_DTYPE_UNKNOWN;
}

/* What an op is taken to give where inference could not say. If this errs towards 16 bits, the
 * model fails to load, so it cannot make a check pass. */
static kiln_dtype presumed_dtype(const kiln_node *node, size_t slot)
{
    if (kiln_node_is(node, "Cast"))
        return (kiln_dtype)kiln_node_int(node, "to", 0);
    if (kiln_node_is(node, "CastLike") && kiln_node_input(node, 1))
        return kiln_node_input(node, 1)->type.dtype;
    const kiln_attribute *fill = kiln_node_attribute(node, "value");
    if (fill && fill->tensor)
        return fill->tensor->dtype;
    for (size_t i = 0; i < KILN_COUNT(type_attributes); i++)
        if (kiln_node_int(node, type_attributes[i], 0))
            return (kiln_dtype)kiln_node_int(node, type_attributes[i], 0);
    if (is_among(node, no_half_output) || (slot == 1 && is_among(node, no_half_second_output)))
        return KILN_DTYPE_UNKNOWN;
    return half_input_dtype(node);
}

/* Returns whether any node gives a 16-bit tensor, other than by looking it up. */
static bool complete_types(kiln_model *model)
{
    bool found = false;
    KILN_EACH_NODE (node, model)
        for (size_t slot = 0; slot < node->outputs.count; slot++) {
            kiln_value *output = node->outputs.items[slot];
            if (is_untyped(output) && !is_carrier(node) &&
                kiln_dtype_is_half(presumed_dtype(node, slot)))
                kiln_value_set_type(output, presumed_dtype(node, slot), -1, NULL);
            found |= is_half(output) &&
                     !(kiln_node_is(node, "Gather") && kiln_node_input(node, 0)->constant);
        }
    return found;
}

/* A tensor that comes out of a carrier without a type could be anything. */
static kiln_status check_inputs_are_typed(const kiln_node *node, kiln_error *err)
{
    KILN_EACH (input, node->inputs) {
        const kiln_value *value = *input;
        if (is_untyped(value) && (value->producer ? is_carrier(value->producer)
                                                  : value->is_graph_input && value->graph->owner))
            return kiln_fail(err, KILN_ERR_INPUT,
                             "cannot tell whether '%s' is a 16-bit tensor: declare its type",
                             value->name);
    }
    return KILN_OK;
}

static void compute_in_fp32(kiln_node *node)
{
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        kiln_value *input = node->inputs.items[slot];
        if (is_half(input))
            kiln_node_set_input(node, slot,
                                kiln_cast_value(node->graph, node, input, KILN_FLOAT32));
    }
    for (size_t i = 0; i < KILN_COUNT(type_attributes); i++)
        if (kiln_dtype_is_half((kiln_dtype)kiln_node_int(node, type_attributes[i], 0)))
            kiln_node_set_int(node, type_attributes[i], KILN_FLOAT32);
    for (size_t slot = 0; slot < node->outputs.count; slot++)
        if (is_half(node->outputs.items[slot]))
            kiln_cast_output(node, slot, KILN_FLOAT32);
}

kiln_status kiln_model_make_rounding_explicit(kiln_model *model, bool *needed, kiln_error *err)
{
    KILN_TRY(kiln_model_inline_functions(model, err));
    KILN_TRY(kiln_model_infer_shapes(model, err));
    *needed = complete_types(model);
    if (!*needed)
        return KILN_OK;

    KILN_EACH_NODE (node, model) {
        if (is_carrier(node) || kiln_node_is(node, "Cast"))
            continue;
        KILN_TRY(check_inputs_are_typed(node, err));
        if (half_input_dtype(node) != KILN_DTYPE_UNKNOWN)
            compute_in_fp32(node);
    }
    return kiln_model_check(model, err);
}
