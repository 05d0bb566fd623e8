#include "passes/conv/tail.h"

#include <math.h>

#include "passes/match.h"

enum { MAX_GATE_NODES = 6 };

static bool may_take(const kiln_tail *tail, const kiln_node *node)
{
    return node && node->graph == tail->result->graph && kiln_node_output(node, 0) &&
           !kiln_plan_keeps(tail->plan, node->name);
}

static kiln_node *next_node(const kiln_tail *tail, const char *op_types)
{
    kiln_node *node = kiln_value_only_user(tail->result);
    return may_take(tail, node) && kiln_node_is_among(node, op_types) ? node : NULL;
}

static void take(kiln_tail *tail, kiln_node *node)
{
    KILN_ARENA_PUSH(node->graph->model->arena, tail->nodes, node);
    tail->result = kiln_node_output(node, 0);
}

kiln_value *kiln_tail_addend(const kiln_tail *tail)
{
    const kiln_node *add = next_node(tail, "Add");
    return add ? kiln_other_operand(add, tail->result) : NULL;
}

void kiln_tail_take_addend(kiln_tail *tail)
{
    take(tail, next_node(tail, "Add"));
}

/* What `node` does to one channel of `x`, if that is to multiply and add by constants. */
static bool read_line(const kiln_tail *tail, const kiln_node *node, const kiln_value *x,
                      size_t channel, kiln_line *l)
{
    size_t slot = kiln_node_input(node, 0) != x;
    if (!kiln_node_is_among(node, slot ? "Add Mul Sub" : "Add Div Mul Sub") ||
        !kiln_is_channel_constant(kiln_node_input(node, !slot), tail->rank, tail->channels))
        return false;
    *l = kiln_line_of(node, slot, channel);
    return isfinite(l->slope) && isfinite(l->offset);
}

/* clamp(slope · x + offset, low, high), with a positive slope. */
typedef struct {
    double slope, offset, low, high;
} ramp;

static const ramp identity = {1, 0, -INFINITY, INFINITY};

static ramp then(ramp r, kiln_line l, double low, double high)
{
    return (ramp){r.slope * l.slope, r.offset * l.slope + l.offset,
                  fmin(fmax(r.low * l.slope + l.offset, low), high),
                  fmin(fmax(r.high * l.slope + l.offset, low), high)};
}

/* Makes `r`, which gives the input `x` of `node`, give its output. */
static bool extend(const kiln_tail *tail, const kiln_node *node, const kiln_value *x, ramp *r)
{
    kiln_line l = {1, 0};
    double low = -INFINITY, high = INFINITY, scalar;
    if (kiln_node_is(node, "Relu")) {
        low = 0;
    } else if (kiln_node_is(node, "HardSigmoid")) {
        l = (kiln_line){kiln_node_float(node, "alpha", 0.2F), kiln_node_float(node, "beta", 0.5F)};
        low = 0, high = 1;
    } else if (kiln_node_is(node, "Clip")) {
        if (!kiln_clip_bounds(node, &low, &high))
            return false;
    } else if (!read_line(tail, node, x, 0, &l) ||
               !kiln_is_scalar(kiln_other_operand(node, x), &scalar)) {
        return false;
    }
    *r = then(*r, l, low, high);
    return l.slope > 0 && low <= high;
}

/* The tolerance admits constants that were typed with six digits. */
static bool is_near(double got, double want)
{
    return got == want || fabs(got - want) <= 4e-6 * fabs(want);
}

static bool is_ramp(ramp r, ramp want)
{
    return r.slope == want.slope && r.offset == want.offset && r.low == want.low &&
           r.high == want.high;
}

/* Multiplies and adds after all that has been taken. False if a number would leave fp32's range. */
static bool map_channels(kiln_tail *tail, const kiln_node *node, double factor)
{
    kiln_arena *arena = tail->result->graph->model->arena;
    float *gain = kiln_arena_alloc(arena, 2 * tail->channels, sizeof *gain);
    float *shift = gain + tail->channels;
    for (size_t c = 0; c < tail->channels; c++) {
        kiln_line l = {factor, 0};
        if (node && !read_line(tail, node, tail->result, c, &l))
            return false;
        gain[c] = (float)((tail->gain ? tail->gain[c] : 1) * l.slope);
        shift[c] = (float)((tail->gain ? tail->shift[c] : 0) * l.slope + l.offset);
        if (!isfinite(gain[c]) || !isfinite(shift[c]))
            return false;
    }
    tail->gain = gain, tail->shift = shift;
    return true;
}

/* x · gate(x), where `node` starts the gate and `mul` ends it. */
static bool take_gated(kiln_tail *tail, kiln_node *node, kiln_node *mul)
{
    kiln_node *gate[MAX_GATE_NODES];
    size_t count = 0;
    ramp r = identity;
    bool is_sigmoid = false;
    if (!kiln_node_is(mul, "Mul") || !may_take(tail, mul))
        return false;
    for (const kiln_value *x = tail->result; node != mul; node = kiln_value_only_user(x)) {
        if (count == MAX_GATE_NODES || is_sigmoid || !may_take(tail, node))
            return false;
        is_sigmoid = kiln_node_is(node, "Sigmoid");
        if (!is_sigmoid && !extend(tail, node, x, &r))
            return false;
        x = kiln_node_output(gate[count++] = node, 0);
    }
    bool is_hard = r.low == 0 && is_near(r.offset / r.slope, 3) && is_near(r.high / r.slope, 6);
    if (is_sigmoid ? !is_ramp(r, identity)
                   : !is_hard || (r.high != 1 && !map_channels(tail, NULL, r.high)))
        return false;
    tail->activation = is_sigmoid ? KILN_ACTIVATION_SILU : KILN_ACTIVATION_HARD_SWISH;
    for (size_t i = 0; i < count; i++)
        take(tail, gate[i]);
    take(tail, mul);
    return true;
}

static void take_activation(kiln_tail *tail)
{
    const kiln_value *x = tail->result;
    if (x->uses.count == 2 && !x->is_graph_output) {
        kiln_node *first = x->uses.items[0].node, *second = x->uses.items[1].node;
        if (!take_gated(tail, first, second))
            take_gated(tail, second, first);
        return;
    }
    kiln_node *node = next_node(tail, "Clip HardSwish Relu");
    ramp r = identity;
    if (kiln_node_is(node, "HardSwish"))
        tail->activation = KILN_ACTIVATION_HARD_SWISH;
    else if (node && extend(tail, node, x, &r) && r.low == 0 && (r.high == 6 || isinf(r.high)))
        tail->activation = r.high == 6 ? KILN_ACTIVATION_RELU6 : KILN_ACTIVATION_RELU;
    else
        return;
    take(tail, node);
}

void kiln_tail_take_the_rest(kiln_tail *tail)
{
    take_activation(tail);
    for (kiln_node *node;
         (node = next_node(tail, "Add Div Mul Sub")) && map_channels(tail, node, 1);)
        take(tail, node);
}
