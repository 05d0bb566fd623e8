#include <math.h>

#include "passes/targets/tensorrt/rules.h"

static const char QUANTISE[] = "QuantizeLinear", DEQUANTISE[] = "DequantizeLinear";

static bool is_narrow(kiln_dtype dtype)
{
    return dtype == KILN_INT8 || dtype == KILN_UINT8 || dtype == KILN_FLOAT8_E4M3;
}

/* KILN_DTYPE_UNKNOWN for a constant of a type that Kiln only carries along. */
static kiln_dtype quantised_dtype(const kiln_node *node)
{
    const kiln_value *zero = kiln_node_input(node, 2), *x = kiln_node_input(node, 0);
    if (zero)
        return zero->constant ? zero->constant->dtype : KILN_DTYPE_UNKNOWN;
    if (kiln_node_is(node, QUANTISE)) {
        kiln_dtype stated = (kiln_dtype)kiln_node_int(node, "output_dtype", 0);
        return stated ? stated : KILN_UINT8;
    }
    return x->constant                     ? x->constant->dtype
           : kiln_produced_by(x, QUANTISE) ? quantised_dtype(x->producer)
                                           : x->type.dtype;
}

/* An initialiser's data, or a Constant node's. */
static const kiln_tensor *constant_of(const kiln_value *value)
{
    const kiln_node *node = kiln_produced_by(value, "Constant");
    const kiln_attribute *attribute = node ? kiln_node_attribute(node, "value") : NULL;
    return attribute ? attribute->tensor : value ? value->constant : NULL;
}

static bool is_positive(double number)
{
    return number > 0 && isfinite(number);
}

static bool is_zero(double number)
{
    return number == 0;
}

static bool all_are(const kiln_tensor *tensor, bool (*holds)(double))
{
    for (size_t i = 0; tensor && i < kiln_tensor_count(tensor); i++)
        if (!holds(kiln_tensor_get(tensor, i)))
            return false;
    return tensor != NULL;
}

/* Of the weight in that slot of that node; negative where no rule names one. */
static int output_axis(const kiln_use *use, int rank)
{
    if (use->slot != 1)
        return -1;
    if (kiln_node_is(use->node, "Gemm"))
        return !kiln_node_int(use->node, "transB", 0);
    if (kiln_node_is(use->node, "MatMul"))
        return rank - 1;
    return kiln_node_is(use->node, "Conv") ? 0 : kiln_node_is(use->node, "ConvTranspose") ? 1 : -1;
}

static const char *fault_of_axis(const kiln_node *node)
{
    const kiln_value *x = kiln_node_input(node, 0);
    const kiln_node *down = kiln_produced_by(x, QUANTISE);
    const kiln_tensor *weight = constant_of(down ? kiln_node_input(down, 0) : x);
    if (!weight)
        return "an activation must have one scale";
    int64_t axis = kiln_node_int(node, "axis", 1);
    KILN_EACH (use, kiln_node_output(node, 0)->uses) {
        int wanted = output_axis(use, weight->rank);
        if (wanted >= 0 && axis != wanted && axis + weight->rank != wanted)
            return "a weight's scales must lie along its output channels";
    }
    return NULL;
}

static const char *fault_of_pair(const kiln_node *node, kiln_dtype *format)
{
    const kiln_tensor *scale = constant_of(kiln_node_input(node, 1));
    const kiln_value *zero = kiln_node_input(node, 2);
    if (!kiln_node_input(node, 0) || !kiln_node_output(node, 0))
        return "it lacks an operand";
    kiln_dtype dtype = constant_of(zero) ? constant_of(zero)->dtype : quantised_dtype(node);
    int64_t block = kiln_node_int(node, "block_size", 0);
    if (kiln_node_input(node, 0)->type.dtype == KILN_INT4 && !zero &&
        !kiln_node_input(node, 0)->producer)
        return block == 64 || block == 128 ? NULL : "int4 weights must be in blocks of 64 or 128";
    if (dtype != KILN_INT8 && dtype != KILN_FLOAT8_E4M3)
        return "the quantised type must be int8 or e4m3";
    if (*format && *format != dtype)
        return "int8 and fp8 cannot be in one network";
    *format = dtype;
    if (!all_are(scale, is_positive))
        return "scales must be positive constants";
    if (zero && !all_are(constant_of(zero), is_zero))
        return "zero points must be constant zeros";
    if (block)
        return "8-bit scales cannot be in blocks";
    return kiln_tensor_count(scale) > 1 && kiln_node_is(node, DEQUANTISE) ? fault_of_axis(node)
                                                                          : NULL;
}

static const char *fault_of(const kiln_node *node, kiln_dtype *format)
{
    if (*node->domain)
        return "only standard ops need no plugin";
    if (kiln_node_is_among(node, "ConvInteger DynamicQuantizeLinear MatMulInteger QLinearConv "
                                 "QLinearMatMul"))
        return "quantisation must be by QuantizeLinear and DequantizeLinear";
    if (kiln_node_is(node, QUANTISE) || kiln_node_is(node, DEQUANTISE))
        return fault_of_pair(node, format);
    KILN_EACH (input, node->inputs)
        if (kiln_produced_by(*input, QUANTISE) ||
            (constant_of(*input) && is_narrow(constant_of(*input)->dtype)))
            return "only DequantizeLinear may read an 8-bit tensor";
    return NULL;
}

kiln_status kiln_tensorrt_check(const kiln_model *model, kiln_error *err)
{
    kiln_dtype format = KILN_DTYPE_UNKNOWN;
    KILN_EACH_NODE (node, model) {
        const char *fault = fault_of(node, &format);
        if (fault)
            return kiln_fail(err, KILN_ERR_INPUT, "%s, at %s '%s'", fault, node->op_type,
                             node->name);
    }
    return KILN_OK;
}
