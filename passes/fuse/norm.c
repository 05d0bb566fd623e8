/* LayerNorm and RMSNorm, as standard ops or spelled out, become Norm. */
#include <math.h>

#include "passes/fuse/rules.h"

typedef struct {
    kiln_op_spec spec;
    kiln_value *x, *gain, *bias;
    kiln_node *last;
} norm;

/* Is it one number, or one for each position along the last axis of x? */
static bool is_row_constant(const kiln_match *m, const kiln_value *value, const kiln_value *x)
{
    if (!kiln_is_float_constant(value))
        return false;
    const kiln_tensor *tensor = value->constant;
    const kiln_shape *shape = kiln_match_shape(m, x);
    int64_t count = (int64_t)kiln_tensor_count(tensor), width = kiln_shape_size(shape, -1);
    return tensor->rank <= KILN_MAX(shape->rank, 1) &&
           (count == 1 || (count > 1 && count == tensor->dims[tensor->rank - 1] &&
                           (width < 0 || width == count)));
}

static int64_t find_width(const kiln_match *m, const norm *n)
{
    int64_t width = kiln_shape_size(kiln_match_shape(m, n->x), -1);
    int64_t gains = n->gain ? (int64_t)kiln_tensor_count(n->gain->constant) : 1;
    return width < 0 && gains > 1 ? gains : width;
}

/* `value` as a vector of that width. NULL stands for ones. */
static kiln_value *as_vector(kiln_graph *graph, kiln_value *value, int64_t width)
{
    const kiln_tensor *given = value ? value->constant : NULL;
    if (given && given->rank == 1 && given->dims[0] == width)
        return value;
    kiln_value *vector =
        kiln_constant_create(graph, value ? value->name : "gain", KILN_FLOAT32, 1, &width, NULL);
    float *data = vector->constant->data;
    for (int64_t i = 0; i < width; i++)
        data[i] = given ? (float)kiln_tensor_get(given, i % kiln_tensor_count(given)) : 1;
    return vector;
}

static bool rewrite(kiln_match *m, norm *n)
{
    enum { MAX_WIDTH = 1 << 24 };
    int64_t width = find_width(m, n);
    if (n->x->type.dtype != KILN_FLOAT32)
        return KILN_DECLINE(m, "'%s' is not fp32", n->x->name);
    if (width < 1 || width > MAX_WIDTH)
        return KILN_DECLINE(m, "the last axis of '%s' has no fixed, usable size", n->x->name);
    n->spec.family = KILN_FAMILY_NORM;
    n->spec.norm.dtype = KILN_FLOAT32;
    n->spec.norm.has_bias = n->bias != NULL;
    if (!kiln_op_family_of(KILN_FAMILY_NORM)->is_valid(&n->spec))
        return KILN_DECLINE(m, "epsilon is %g", n->spec.norm.epsilon);

    kiln_value *inputs[KILN_NORM_INPUT_COUNT] = {
        [KILN_NORM_X] = n->x,
        [KILN_NORM_GAIN] = as_vector(n->last->graph, n->gain, width),
        [KILN_NORM_BIAS] = n->bias ? as_vector(n->last->graph, n->bias, width) : NULL,
    };
    for (size_t i = 1; i < n->last->outputs.count; i++)
        kiln_node_set_output(n->last, i, NULL);
    n->last->outputs.count = 1;
    kiln_node_become_fused(n->last, &n->spec, inputs);
    return true;
}

static bool is_last_axis(const kiln_match *m, const kiln_value *x, int64_t axis)
{
    return axis == -1 || (axis >= 0 && axis == kiln_match_shape(m, x)->rank - 1);
}

static bool fuse_standard(kiln_match *m, kiln_node *node)
{
    norm n = {.spec.norm = {.epsilon = kiln_node_float(node, "epsilon", 1e-5F),
                            .rms = kiln_node_is(node, "RMSNormalization")},
              .x = kiln_node_input(node, 0),
              .gain = kiln_node_input(node, 1),
              .bias = kiln_node_input(node, 2),
              .last = node};
    if (!is_last_axis(m, n.x, kiln_node_int(node, "axis", -1)))
        return KILN_DECLINE(m, "it normalises more than the last axis");
    for (size_t i = 1; i < node->outputs.count; i++)
        if (kiln_value_is_read(node->outputs.items[i]))
            return KILN_DECLINE(m, "its statistic '%s' is used", node->outputs.items[i]->name);
    if (!is_row_constant(m, n.gain, n.x) || (n.bias && !is_row_constant(m, n.bias, n.x)))
        return KILN_DECLINE(m, "its gain and bias are not constant fp32 vectors");
    return rewrite(m, &n);
}

static bool spans_last_axis(const kiln_match *m, const kiln_node *mean)
{
    double axis;
    return kiln_node_int(mean, "keepdims", 1) && kiln_is_scalar(kiln_node_input(mean, 1), &axis) &&
           is_last_axis(m, kiln_node_input(mean, 0), (int64_t)axis);
}

/* The base, if `value` is something to that power. */
static kiln_value *base_of(const kiln_match *m, const kiln_value *value, double power)
{
    const kiln_node *node = value ? value->producer : NULL;
    if (!node)
        return NULL;
    kiln_value *a = kiln_node_input(node, 0), *b = kiln_node_input(node, 1);
    double scalar;
    if (kiln_node_is(node, "Pow"))
        return kiln_match_scalar(m, b, a, &scalar) && scalar == power ? a : NULL;
    if (power == 2)
        return kiln_node_is(node, "Mul") && a == b ? a : NULL;
    if (power == 0.5)
        return kiln_node_is(node, "Sqrt") ? a : NULL;
    if (kiln_node_is(node, "Reciprocal"))
        return base_of(m, a, -power);
    bool inverts = kiln_node_is(node, "Div") && kiln_match_scalar(m, a, b, &scalar) && scalar == 1;
    return inverts ? base_of(m, b, -power) : NULL;
}

/* If `factor` is (mean(d²) + epsilon) to that power: the ReduceMean. */
static kiln_node *match_spread(const kiln_match *m, const kiln_value *factor, double power,
                               const kiln_value *d, norm *n)
{
    kiln_node *add = kiln_produced_by(base_of(m, factor, power), "Add");
    for (size_t slot = 0; add && slot < 2; slot++) {
        kiln_node *mean = kiln_produced_by(kiln_node_input(add, slot), "ReduceMean");
        double epsilon;
        if (mean && base_of(m, kiln_node_input(mean, 0), 2) == d &&
            kiln_match_scalar(m, kiln_node_input(add, !slot), d, &epsilon)) {
            n->spec.norm.epsilon = (float)epsilon;
            return mean;
        }
    }
    return NULL;
}

/* Extends the match over a following Mul or Add by a constant, and returns that. */
static kiln_value *take_constant(const kiln_match *m, norm *n, const char *op_type)
{
    kiln_value *y = kiln_node_output(n->last, 0);
    kiln_node *next = kiln_read_only_by(y, op_type);
    /* A last axis of unknown size may be 1, and the constant would then stretch it. */
    if (!next || kiln_shape_size(kiln_match_shape(m, n->x), -1) < 0 ||
        !is_row_constant(m, kiln_other_operand(next, y), n->x))
        return NULL;
    n->last = next;
    return kiln_other_operand(next, y);
}

/* `node` divides by the spread, or multiplies by its inverse. */
static bool fuse_spelled_out(kiln_match *m, kiln_node *node)
{
    bool divides = kiln_node_is(node, "Div");
    norm n = {.last = node};
    kiln_node *spread = NULL;
    for (size_t slot = 0; !spread && slot < (divides ? 1U : 2U); slot++) {
        n.x = kiln_node_input(node, slot);
        spread = match_spread(m, kiln_node_input(node, !slot), divides ? 0.5 : -0.5, n.x, &n);
    }
    if (!spread)
        return false;
    if (!spans_last_axis(m, spread))
        return KILN_DECLINE(m, "'%s' is no mean over the last axis alone", spread->name);

    kiln_node *centre = kiln_produced_by(n.x, "Sub");
    kiln_node *mean = centre ? kiln_produced_by(kiln_node_input(centre, 1), "ReduceMean") : NULL;
    n.spec.norm.rms = !mean || kiln_node_input(mean, 0) != kiln_node_input(centre, 0) ||
                      !spans_last_axis(m, mean);
    if (!n.spec.norm.rms)
        n.x = kiln_node_input(centre, 0);
    n.gain = take_constant(m, &n, "Mul");
    n.bias = take_constant(m, &n, "Add");
    return rewrite(m, &n);
}

static bool fuse_norm(kiln_match *m, kiln_node *root)
{
    if (kiln_node_is_among(root, "LayerNormalization RMSNormalization"))
        return fuse_standard(m, root);
    return kiln_node_is_among(root, "Div Mul") && fuse_spelled_out(m, root);
}

const kiln_rule kiln_fuse_norm = {"fuse-norm", NULL, fuse_norm};

static bool fuse_residual(kiln_match *m, kiln_node *root)
{
    kiln_value *sum = kiln_node_input(root, KILN_NORM_X);
    kiln_node *add = kiln_produced_by(sum, "Add");
    if (!add || !root->fused || root->fused->norm.has_residual || !kiln_value_only_user(sum) ||
        add->graph != root->graph)
        return false;
    /* The op allows any broadcast. x is the operand that seems to need none. */
    for (size_t slot = 0; slot < 2; slot++) {
        kiln_value *x = kiln_node_input(add, slot);
        const kiln_shape *shape = kiln_match_shape(m, x), *whole = kiln_match_shape(m, sum);
        bool is_whole = shape->rank >= 0 && shape->rank == whole->rank;
        for (int axis = 0; is_whole && axis < shape->rank; axis++)
            is_whole = kiln_shape_size(shape, axis) != 1 || kiln_shape_size(whole, axis) == 1;
        if (is_whole) {
            root->fused->norm.has_residual = true;
            kiln_node_set_input(root, KILN_NORM_X, x);
            kiln_node_set_input(root, KILN_NORM_RESIDUAL, kiln_node_input(add, !slot));
            return true;
        }
    }
    return false;
}

const kiln_rule kiln_fuse_norm_residual = {"fuse-norm", "Norm", fuse_residual};
