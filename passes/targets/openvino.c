/* Standard ops between Q/DQ pairs, which OpenVINO turns into int8 kernels as it compiles them. A
 * kernel does the Q that follows it, so the rules here put one where it saves a pass in fp32. */
#include "passes/fuse/fuse.h"
#include "passes/qdq/flat.h"
#include "passes/targets/target.h"

extern const kiln_scheme kiln_scheme_flat_unsigned, kiln_scheme_weight_only;

static const kiln_scheme *const schemes[] = {&kiln_scheme_flat_unsigned, &kiln_scheme_weight_only,
                                             NULL};

/* With a larger peak over its root mean square, a tensor is too coarse in 8 bits. */
static const double greatest_crest = 16;

static bool is_dequantised(const kiln_value *value)
{
    return kiln_produced_by(value, "DequantizeLinear") != NULL;
}

static bool is_int8(const kiln_node *node, const char *op_type)
{
    return kiln_node_is(node, op_type) && is_dequantised(kiln_node_input(node, 0)) &&
           is_dequantised(kiln_node_input(node, 1));
}

static const kiln_tensor_stats *range_of(const kiln_match *m, const kiln_value *value)
{
    const kiln_lowering *lowering = m->context;
    const kiln_tensor_stats *seen = kiln_stats_find(lowering->stats, value->name);
    return seen && !seen->has_non_finite && !seen->has_open_range ? seen : NULL;
}

/* Smoothing's factors are positive and by channel, so they can as well come before a MaxPool. */
static bool smooth_before_pool(kiln_match *m, kiln_node *pool)
{
    (void)m;
    kiln_node *mul = kiln_read_only_by(kiln_node_output(pool, 0), "Mul");
    kiln_value *x = kiln_node_input(pool, 0), *factors = mul ? kiln_node_input(mul, 1) : NULL;
    if (!factors || kiln_node_output(pool, 1) || kiln_value_dim(x, 1) < 0 ||
        !kiln_is_channel_constant(factors, x->type.rank, (size_t)kiln_value_dim(x, 1)))
        return false;
    for (size_t c = 0; c < kiln_tensor_count(factors->constant); c++)
        if (!(kiln_tensor_get(factors->constant, c) > 0))
            return false;
    kiln_node_set_input(pool, 0, KILN_EMIT(pool, "Mul", KILN_FLOAT32, x, factors));
    kiln_node_set_output(pool, 0, kiln_node_output(mul, 0));
    kiln_node_remove(mul);
    return true;
}

/* So can rounding, which keeps the order of numbers. */
static bool round_before_pool(kiln_match *m, kiln_node *pool)
{
    (void)m;
    kiln_node *down = kiln_read_only_by(kiln_node_output(pool, 0), "QuantizeLinear");
    kiln_value *scale = down ? kiln_node_input(down, 1) : NULL;
    if (!kiln_is_scalar(scale, &(double){0}) || !kiln_node_input(down, 2) ||
        !kiln_node_input(down, 2)->constant || kiln_node_output(pool, 1) ||
        is_dequantised(kiln_node_input(pool, 0)))
        return false;
    kiln_value *zero = kiln_node_input(down, 2);
    kiln_value *quantised = KILN_EMIT(pool, "QuantizeLinear", zero->constant->dtype,
                                      kiln_node_input(pool, 0), scale, zero);
    kiln_node_set_input(pool, 0,
                        KILN_EMIT(pool, "DequantizeLinear", KILN_FLOAT32, quantised, scale, zero));
    return true;
}

static bool is_branch(const kiln_match *m, const kiln_value *value)
{
    return is_int8(value->producer, "Conv") && kiln_value_only_user(value) && range_of(m, value);
}

/* A convolution does the residual Add after it only if both of its operands have 8 bits. */
static bool round_branches(kiln_match *m, kiln_node *add)
{
    bool is_rounded[2];
    for (size_t slot = 0; slot < 2; slot++) {
        is_rounded[slot] = is_dequantised(kiln_node_input(add, slot));
        if (!is_rounded[slot] && !is_branch(m, kiln_node_input(add, slot)))
            return false;
    }
    if (kiln_plan_keeps(((const kiln_lowering *)m->context)->plan, add->name))
        return false;
    for (size_t slot = 0; slot < 2; slot++) {
        kiln_value *branch = kiln_node_input(add, slot);
        if (!is_rounded[slot])
            kiln_node_set_input(
                add, slot,
                kiln_flat_emit_pair(add, branch, KILN_INT8,
                                    range_of(m, branch)->ranges[KILN_CALIBRATION_MSE]));
    }
    return !is_rounded[0] || !is_rounded[1];
}

/* The output of the int8 linear layer of which `value` is only a rearrangement, or NULL. */
static kiln_value *projection_behind(const kiln_match *m, kiln_value *value)
{
    while (kiln_node_is_among(value->producer, "Reshape Transpose") ||
           (kiln_node_is_among(value->producer, "Div Mul") &&
            kiln_is_scalar(kiln_node_input(value->producer, 1), &(double){0})))
        value = kiln_node_input(value->producer, 0);
    const kiln_node *bias = kiln_produced_by(value, "Add");
    if (bias && !kiln_is_float_constant(kiln_node_input(bias, 1)))
        return NULL;
    const kiln_tensor_stats *seen = range_of(m, value);
    if (!is_int8(bias ? kiln_node_input(bias, 0)->producer : value->producer, "MatMul") || !seen ||
        value->is_graph_output)
        return NULL;
    size_t readers = 0;
    KILN_EACH (use, value->uses)
        readers += !kiln_node_is(use->node, "Shape");
    kiln_range range = seen->ranges[KILN_CALIBRATION_MINMAX];
    return readers == 1 && fmaxf(-range.min, range.max) <= greatest_crest * seen->rms ? value
                                                                                      : NULL;
}

static void round_for_reader(const kiln_match *m, kiln_value *value)
{
    kiln_use use = {0};
    KILN_EACH (each, value->uses)
        if (!kiln_node_is(each->node, "Shape"))
            use = *each;
    kiln_range range = range_of(m, value)->ranges[KILN_CALIBRATION_MINMAX];
    kiln_node_set_input(use.node, use.slot, kiln_flat_emit_pair(use.node, value, KILN_INT8, range));
}

/* Attention's scores are an int8 product too, where queries and keys both come from int8 layers. */
static bool round_queries_and_keys(kiln_match *m, kiln_node *product)
{
    kiln_value *q = projection_behind(m, kiln_node_input(product, 0));
    kiln_value *k = projection_behind(m, kiln_node_input(product, 1));
    if (!q || !k || q == k ||
        kiln_plan_keeps(((const kiln_lowering *)m->context)->plan, product->name))
        return false;
    round_for_reader(m, q);
    round_for_reader(m, k);
    return true;
}

static const kiln_rule *const rewrites[] = {
    &(kiln_rule){"smooth-before-pool", "MaxPool", smooth_before_pool},
    &(kiln_rule){"round-before-pool", "MaxPool", round_before_pool},
    &(kiln_rule){"round-branches", "Add", round_branches},
    &(kiln_rule){"round-queries-and-keys", "MatMul", round_queries_and_keys},
    NULL,
};

const kiln_dialect kiln_dialect_openvino = {
    .fuse = kiln_fuse_for_flat_qdq,
    .schemes = schemes,
    .rewrites = rewrites,
    .spell = kiln_flat_spell,
    .refused_precisions = ~(KILN_BIT(KILN_PRECISION_FP32) | KILN_BIT(KILN_PRECISION_INT8) |
                            KILN_BIT(KILN_PRECISION_FP16)),
    .refused_layer_kinds = KILN_BIT(KILN_LAYER_RECURRENT), /* Their weights must be constants. */
    .has_static_scales = true,
};
