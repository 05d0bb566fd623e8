/* Follows values forward from where they are made, until something gives them an ordinary range. */
#include <math.h>

#include "passes/conv/conv.h"
#include "passes/sensitive/walks.h"

/* A constant this small guards a division or a logarithm, and one this large masks. */
static const double greatest_guard = 1e-4, least_mask = 1e4;

enum { MAX_STEPS_TO_POLE = 4 };

typedef enum {
    ORDINARY,
    FLAG,     /* Zeros and ones. */
    POOLED,   /* A mean or sum over axes whose size varies. */
    GUARDED,  /* Holds a guard, which is all that is left of it on silence. */
    MIXED,    /* Ordinary values, with a count or a mask added. */
    COUNT,    /* Made from integers and constants alone: a position, a length or a mask. */
    UNREACHED /* May come from a branch that no sample took. */
} origin;

static const kiln_sensitivity readers[] = {
    [POOLED] = {KILN_NEEDS_DYNAMIC_SCALES, "its range depends on the input's size"},
    [GUARDED] = {KILN_NEEDS_FP32_TENSORS, "it carries a small constant that guards against zero"},
    [MIXED] = {KILN_NEEDS_FP32_TENSORS, "it carries positions, lengths or a mask"},
    [COUNT] = {KILN_NEEDS_FP32_TENSORS, "it carries positions, lengths or a mask"},
    [UNREACHED] = {KILN_NEEDS_FP32_TENSORS, "it follows a branch that no sample took"},
};
static const kiln_sensitivity counting = {KILN_NEEDS_FP32, "it computes with positions or lengths"};
static const kiln_sensitivity guarding = {KILN_NEEDS_FP32, "its bias guards against zero"};

static origin origin_of(const kiln_map *values, const kiln_value *value)
{
    const kiln_sensitivity *row = kiln_map_get(values, value->name);
    return row ? (origin)(row - readers) : ORDINARY;
}

/* Is it a computed float, of which the node's own type decides? An attention's mask is not. */
static bool is_operand(const kiln_node *node, size_t slot)
{
    const kiln_value *input = kiln_node_input(node, slot);
    return input && !input->constant &&
           (kiln_dtype_is_float(input->type.dtype) || !input->type.dtype) &&
           !(slot && kiln_node_is_fused(node, KILN_FAMILY_ATTENTION));
}

static bool has_scalar_within(const kiln_node *node, double least, double most)
{
    double scalar;
    KILN_EACH (input, node->inputs)
        if (kiln_is_float_constant(*input) && kiln_is_scalar(*input, &scalar) &&
            fabs(scalar) > least && fabs(scalar) <= most)
            return true;
    return false;
}

/* Fusion takes a guard that follows a layer for its bias. */
static bool has_guard_as_bias(const kiln_node *node)
{
    kiln_matrix w;
    if (!kiln_layer_matrix(node, &w) || !w.bias || w.outputs < 2)
        return false;
    for (size_t m = 0; m < w.outputs; m++)
        if (w.bias[m] != w.bias[0])
            return false;
    return w.bias[0] > 0 && w.bias[0] <= greatest_guard;
}

/* A small constant that meets no division or logarithm is only a small bias. */
static bool feeds_a_pole(const kiln_value *value, int steps_left)
{
    for (size_t i = 0; value && steps_left && i < value->uses.count; i++) {
        const kiln_use *use = &value->uses.items[i];
        if (kiln_node_is_among(use->node, "Log Pow Reciprocal Sqrt") ||
            (kiln_node_is(use->node, "Div") && use->slot == 1) ||
            (kiln_node_is_among(use->node, KILN_MOVING_OPS) &&
             feeds_a_pole(kiln_node_output(use->node, 0), steps_left - 1)))
            return true;
    }
    return false;
}

static bool pools_open_axes(const kiln_node *node)
{
    if (!kiln_node_is_among(node, "GlobalAveragePool ReduceMean ReduceSum"))
        return false;
    const kiln_value *x = kiln_node_input(node, 0), *y = kiln_node_output(node, 0);
    int open = 0;
    for (int axis = 1; axis < x->type.rank; axis++)
        open += kiln_value_dim(x, axis) < 0;
    for (int axis = 1; y && axis < y->type.rank; axis++)
        open -= kiln_value_dim(y, axis) < 0;
    return open > 0;
}

/* The output of a node that does more than move data, if the branch has one. */
static const kiln_value *computed_in(const kiln_graph *branch)
{
    for (const kiln_node *node = branch->first; node; node = node->next) {
        const kiln_value *y = kiln_node_output(node, 0);
        if (y && y->type.dtype == KILN_FLOAT32 && !kiln_node_is_among(node, KILN_MOVING_OPS " If"))
            return y;
    }
    return NULL;
}

void kiln_sensitive_request_stats(const kiln_model *model, kiln_stats *stats)
{
    KILN_EACH_NODE (node, model)
        KILN_EACH (attribute, node->attributes)
            if (attribute->graph && computed_in(attribute->graph))
                kiln_stats_request(stats, computed_in(attribute->graph)->name, 0, 0);
}

static bool is_reached(const kiln_graph *branch, const kiln_stats *stats)
{
    for (const kiln_node *node = branch->first; node; node = node->next)
        KILN_EACH (output, node->outputs)
            if (*output && kiln_stats_find(stats, (*output)->name))
                return true;
    return false;
}

static bool has_unreached_branch(const kiln_node *node, const kiln_stats *stats)
{
    KILN_EACH (attribute, node->attributes) {
        const kiln_graph *branch = attribute->graph;
        if (branch && computed_in(branch) && !is_reached(branch, stats))
            return true;
        for (const kiln_node *inner = branch ? branch->first : NULL; inner; inner = inner->next)
            if (has_unreached_branch(inner, stats))
                return true;
    }
    return false;
}

/* What the node brings in by itself. */
static origin source_of(const kiln_node *node, const kiln_stats *stats)
{
    const kiln_value *x = kiln_node_input(node, 0);
    const kiln_attribute *fill = kiln_node_attribute(node, "value");
    if (kiln_node_is_among(node, "Cast CastLike") && !x->constant) {
        if (x->type.dtype == KILN_INT64 || x->type.dtype == KILN_INT32)
            return COUNT;
        return x->type.dtype == KILN_BOOL ? FLAG : ORDINARY;
    }
    if (kiln_node_is(node, "Range") ||
        (kiln_node_is(node, "ConstantOfShape") && fill && fill->tensor &&
         kiln_tensor_count(fill->tensor) && fabs(kiln_tensor_get(fill->tensor, 0)) >= least_mask))
        return COUNT;
    if (stats && kiln_node_is(node, "If") && has_unreached_branch(node, stats))
        return UNREACHED;
    if (kiln_node_is_among(node, "Mul Pad Where") &&
        has_scalar_within(node, nextafter(least_mask, 0), INFINITY))
        return kiln_node_is(node, "Mul") ? COUNT : MIXED;
    bool has_guard =
        has_guard_as_bias(node) || (kiln_node_is_among(node, "Add Clip Max Sum Where") &&
                                    has_scalar_within(node, 0, greatest_guard));
    if (has_guard && feeds_a_pole(kiln_node_output(node, 0), MAX_STEPS_TO_POLE))
        return GUARDED;
    return pools_open_axes(node) ? POOLED : ORDINARY;
}

/* What is left of inputs whose origins lie from `least` to `most`. */
static origin result_of(const kiln_node *node, origin least, origin most)
{
    bool is_sum = kiln_node_is_among(node, KILN_MOVING_OPS " Add Max Min Neg Sub Sum");
    bool is_pure = least == FLAG || least == COUNT;
    bool is_bounded = kiln_node_is_among(node, "Cos HardSigmoid InstanceNormalization Sigmoid Sin "
                                               "LayerNormalization Softmax Tanh") ||
                      (kiln_node_is_fused(node, KILN_FAMILY_NORM) && !kiln_node_output(node, 1));
    switch (most) {
    case FLAG:
        return !is_pure || !kiln_is_plain_arithmetic(node)    ? ORDINARY
               : kiln_node_is_among(node, "CumSum ReduceSum") ? COUNT
                                                              : FLAG;
    case POOLED:
        return least == POOLED && !is_bounded ? POOLED : ORDINARY;
    case GUARDED:
        return kiln_node_is_among(node, KILN_MOVING_OPS " Pow Sqrt") ? GUARDED : ORDINARY;
    case MIXED:
        return is_sum ? MIXED : ORDINARY;
    case COUNT:
        if (is_pure)
            return kiln_is_plain_arithmetic(node) ? COUNT : ORDINARY;
        return is_sum || kiln_node_is_fused(node, KILN_FAMILY_LINEAR) ? MIXED : ORDINARY;
    default:
        return is_bounded ? ORDINARY : most;
    }
}

void kiln_sensitive_by_origin(const kiln_model *model, const kiln_stats *stats, kiln_map *nodes)
{
    kiln_map values = {0}; /* To rows of `readers`. */
    KILN_EACH_NODE (node, model) {
        origin least = UNREACHED, most = ORDINARY;
        for (size_t slot = 0; slot < node->inputs.count; slot++) {
            if (!is_operand(node, slot))
                continue;
            origin own = origin_of(&values, node->inputs.items[slot]);
            least = KILN_MIN(least, own), most = KILN_MAX(most, own);
        }
        origin result = result_of(node, least, most), source = source_of(node, stats);
        result = KILN_MAX(result, source);
        kiln_sensitive_mark(nodes, node, &readers[KILN_MAX(most, result)]);
        if (result == COUNT)
            kiln_sensitive_mark(nodes, node, &counting);
        if (source == GUARDED && has_guard_as_bias(node))
            kiln_sensitive_mark(nodes, node, &guarding);
        KILN_EACH (output, node->outputs)
            if (*output && result)
                kiln_map_put(&values, (*output)->name, (void *)&readers[result]);
    }
    kiln_map_free(&values);
}
