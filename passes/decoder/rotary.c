/* x · cos + turn(x) · sin becomes a Rotary, with turn as transformers spells it:
 *
 *     Concat(−x[..., half:], x[..., :half])
 *     Reshape(Concat(Unsqueeze(−x[..., 1::2]), Unsqueeze(x[..., 0::2])))   if interleaved */
#include "passes/decoder/decoder.h"

/* Is `value` the elements of the last axis of `x` from `first` on, `size / 2` of them by `step`? */
static bool is_half(const kiln_match *m, const kiln_value *value, const kiln_value *x, int64_t size,
                    int64_t first, int64_t step)
{
    const kiln_node *node = kiln_produced_by(value, "Slice");
    kiln_slice cut;
    if (!node || kiln_node_input(node, 0) != x ||
        kiln_shape_size(kiln_match_shape(m, kiln_node_input(node, 1)), 0) != 1 ||
        !kiln_slice_read((kiln_shapes *)m->context, node, 0, &cut) || cut.axis != 3 ||
        !kiln_term_is(cut.start, first) || !kiln_term_is(cut.step, step) ||
        !kiln_term_is_number(cut.end))
        return false;
    return step == 1 && !first ? cut.end.factor == size / 2 : cut.end.factor >= size;
}

static bool is_last_axis(double axis, int rank)
{
    return axis == -1 || axis == rank - 1;
}

/* What was given a new last axis, or NULL. */
static kiln_value *unsqueezed(const kiln_value *value)
{
    const kiln_node *node = kiln_produced_by(value, "Unsqueeze");
    double axis;
    return node && kiln_is_scalar(kiln_node_input(node, 1), &axis) && is_last_axis(axis, 5)
               ? kiln_node_input(node, 0)
               : NULL;
}

static bool is_turn_of(const kiln_match *m, const kiln_value *turned, const kiln_value *x,
                       int64_t size, bool *interleaved)
{
    const kiln_node *flatten = kiln_produced_by(turned, "Reshape");
    const kiln_node *join =
        kiln_produced_by(flatten ? kiln_node_input(flatten, 0) : turned, "Concat");
    *interleaved = flatten;
    if (!join || join->inputs.count != 2 ||
        !is_last_axis((double)kiln_node_int(join, "axis", 0), flatten ? 5 : 4) ||
        (flatten && !kiln_shapes_equal(kiln_match_shape(m, turned), kiln_match_shape(m, x))))
        return false;
    kiln_value *left = kiln_node_input(join, 0), *right = kiln_node_input(join, 1);
    const kiln_node *negation = kiln_produced_by(flatten ? unsqueezed(left) : left, "Neg");
    return negation &&
           is_half(m, kiln_node_input(negation, 0), x, size, flatten ? 1 : size / 2,
                   1 + !!flatten) &&
           is_half(m, flatten ? unsqueezed(right) : right, x, size, 0, 1 + !!flatten);
}

static bool fits(const kiln_match *m, const kiln_value *table)
{
    int rank = kiln_match_shape(m, table)->rank;
    return rank >= 0 && rank <= 4;
}

/* `order` says which operand of the sum is x · cos, and which of each product is the table. */
static bool fuse_in_order(kiln_match *m, kiln_node *sum, size_t order)
{
    const kiln_node *along = kiln_produced_by(kiln_node_input(sum, order & 1), "Mul");
    const kiln_node *across = kiln_produced_by(kiln_node_input(sum, !(order & 1)), "Mul");
    if (!along || !across)
        return false;
    kiln_value *x = kiln_node_input(along, !!(order & 2));
    kiln_value *turned = kiln_node_input(across, !!(order & 4));
    kiln_value *cos = kiln_other_operand(along, x), *sin = kiln_other_operand(across, turned);
    const kiln_shape *shape = kiln_match_shape(m, x);
    int64_t size = kiln_shape_size(shape, -1);
    kiln_op_spec spec = {.family = KILN_FAMILY_ROTARY};
    if (x->type.dtype != KILN_FLOAT32 || shape->rank != 4 || size < 2 || size % 2 ||
        !is_turn_of(m, turned, x, size, &spec.rotary.interleaved) || !fits(m, cos) || !fits(m, sin))
        return false;
    kiln_heads heads = kiln_heads_as_rows(m, x);
    if (heads.size < 0)
        return false;
    spec.rotary.heads = heads.in_rows ? (int)heads.heads : 1;
    spec.rotary.size = (int)size;
    spec.rotary.layout = heads.in_rows ? KILN_LAYOUT_ROWS : KILN_LAYOUT_HEADS;
    spec.rotary.offset = heads.in_rows ? (int)heads.offset : 0;
    if (!kiln_op_family_of(spec.family)->is_valid(&spec))
        return false;
    kiln_node_become_fused(sum, &spec, (kiln_value *[]){heads.value, cos, sin});
    return true;
}

static bool fuse(kiln_match *m, kiln_node *sum)
{
    for (size_t order = 0; order < 8; order++)
        if (fuse_in_order(m, sum, order))
            return true;
    return false;
}

const kiln_rule kiln_fuse_rotary = {"fuse-rotary", "Add", fuse};
