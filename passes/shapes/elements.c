/* The elements of the short integer vectors with which graphs compute shapes. */
#include "passes/match.h"
#include "passes/shapes/rules.h"

static const kiln_term unknown;

/* Element `index` of an input, which broadcasts if it has only one. */
static kiln_term element(const kiln_shape_step *s, size_t slot, int64_t index)
{
    const kiln_shape *x = kiln_step_input(s, slot);
    if (x->element_count == 1)
        return x->elements[0];
    return index >= 0 && index < x->element_count ? x->elements[index] : unknown;
}

static kiln_term equal(kiln_term a, kiln_term b)
{
    if (kiln_term_equal(a, b))
        return kiln_term_number(1);
    bool differ = (kiln_term_is_number(a) && kiln_term_is_number(b)) ||
                  (a.known && b.known && kiln_term_is_size(a) != kiln_term_is_size(b));
    return differ ? kiln_term_number(0) : unknown;
}

static kiln_term gathered(const kiln_shape_step *s, int index)
{
    kiln_term at = element(s, 1, index);
    bool is_valid = kiln_term_is_number(at) &&
                    kiln_axis_resolve(&at.factor, kiln_step_input(s, 0)->element_count);
    return is_valid ? element(s, 0, at.factor) : unknown;
}

static kiln_term sliced(const kiln_shape_step *s, int index)
{
    kiln_slice cut;
    int64_t first, count;
    bool is_valid = kiln_slice_read(s->shapes, s->node, 0, &cut) &&
                    kiln_slice_range(&cut, kiln_step_input(s, 0)->element_count, &first, &count);
    return is_valid ? element(s, 0, first + index) : unknown;
}

static kiln_term joined(const kiln_shape_step *s, int64_t index)
{
    for (size_t slot = 0; slot < s->node->inputs.count; slot++) {
        int64_t count = kiln_shape_size(kiln_step_input(s, slot), 0);
        if (index < count)
            return element(s, slot, index);
        index -= count;
    }
    return unknown;
}

static kiln_term find_element(const kiln_shape_step *s, int index)
{
    const kiln_node *node = s->node;
    if (kiln_node_is(node, "Shape")) {
        int first, end;
        kiln_shape_node_range(node, kiln_step_input(s, 0)->rank, &first, &end);
        return kiln_shape_dim(kiln_step_input(s, 0), first + index);
    }
    if (kiln_node_is(node, "Gather"))
        return gathered(s, index);
    if (kiln_node_is(node, "Slice"))
        return sliced(s, index);
    if (kiln_node_is(node, "Concat"))
        return joined(s, index);

    kiln_term a = element(s, 0, index), b = element(s, 1, index);
    if (kiln_node_is_among(node, "Expand Identity Reshape Squeeze Unsqueeze"))
        return a;
    if (kiln_node_is(node, "Cast"))
        return kiln_node_int(node, "to", 0) == KILN_BOOL ? unknown : a;
    if (kiln_node_is(node, "Abs"))
        return kiln_term_is_size(a) ? a : unknown;
    if (kiln_node_is(node, "Add"))
        return kiln_term_add(&s->shapes->symbols, a, b);
    if (kiln_node_is(node, "Sub"))
        return kiln_term_subtract(a, b);
    if (kiln_node_is(node, "Mul"))
        return kiln_term_multiply(a, b);
    if (kiln_node_is(node, "Div"))
        return kiln_term_divide(a, b);
    if (kiln_node_is(node, "Equal"))
        return equal(a, b);
    if (kiln_node_is(node, "Where") && kiln_term_is_number(a))
        return a.factor ? b : element(s, 2, index);
    return unknown;
}

bool kiln_step_find_elements(kiln_shape_step *step)
{
    bool any = step->out.element_count == 0;
    for (int i = 0; i < step->out.element_count; i++) {
        step->out.elements[i] = find_element(step, i);
        any |= step->out.elements[i].known;
    }
    return any;
}
