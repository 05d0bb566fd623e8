/* ½ · x · (1 + f(p(x))) becomes Gelu, for erf(x / √2) or tanh(√(2/π) · (x + 0.044715 x³)).
 *
 * Exporters group these products and sums in many ways, so p is compared as a polynomial. */
#include <math.h>

#include "passes/fuse/rules.h"

enum { TERMS = 4, MAX_DEPTH = 7 };

/* Lowest power first. */
typedef struct {
    double c[TERMS];
} cubic;

static bool multiply(cubic *a, cubic b)
{
    cubic product = {{0}};
    for (int i = 0; i < TERMS; i++) {
        for (int j = 0; j < TERMS; j++) {
            if (i + j < TERMS)
                product.c[i + j] += a->c[i] * b.c[j];
            else if (a->c[i] * b.c[j] != 0)
                return false;
        }
    }
    *a = product;
    return true;
}

/* Writes `value` as a polynomial in `x`. */
static bool expand(const kiln_match *m, const kiln_value *value, const kiln_value *x, int depth,
                   cubic *p)
{
    *p = (cubic){{0, value == x}};
    if (value == x || kiln_match_scalar(m, value, x, &p->c[0]))
        return true;
    const kiln_node *node = value ? value->producer : NULL;
    cubic b;
    if (depth == MAX_DEPTH || !kiln_node_is_among(node, "Add Div Mul Pow") ||
        !expand(m, kiln_node_input(node, 0), x, depth + 1, p) ||
        !expand(m, kiln_node_input(node, 1), x, depth + 1, &b))
        return false;
    if (kiln_node_is(node, "Add")) {
        for (int i = 0; i < TERMS; i++)
            p->c[i] += b.c[i];
        return true;
    }
    if (kiln_node_is(node, "Mul"))
        return multiply(p, b);
    if (!kiln_node_input(node, 1)->constant)
        return false;
    if (kiln_node_is(node, "Div"))
        return multiply(p, (cubic){{1 / b.c[0]}});
    cubic base = *p;
    return (b.c[0] == 2 || b.c[0] == 3) && multiply(p, base) && (b.c[0] == 2 || multiply(p, base));
}

/* The tolerance admits constants that were typed with five digits. */
static bool equals(const kiln_match *m, const kiln_value *value, const kiln_value *x, cubic want)
{
    cubic got;
    bool same = expand(m, value, x, 0, &got);
    for (int i = 0; same && i < TERMS; i++)
        same = fabs(got.c[i] - want.c[i]) <= 2e-5 * fabs(want.c[i]);
    return same;
}

/* Follows the only readers of `value` while they add or scale by numbers. */
static kiln_value *next_linear_step(const kiln_match *m, const kiln_value *value)
{
    kiln_node *node = kiln_read_only_by(value, "Add Div Mul");
    double scalar;
    return node && kiln_match_scalar(m, kiln_other_operand(node, value), value, &scalar)
               ? kiln_node_output(node, 0)
               : NULL;
}

static bool fuse_gelu(kiln_match *m, kiln_node *root)
{
    if (!kiln_node_is_among(root, "Erf Tanh"))
        return false;
    kiln_value *curve = kiln_node_output(root, 0), *gate = curve;
    if (!curve || curve->type.dtype != KILN_FLOAT32)
        return false;
    for (kiln_value *next; (next = next_linear_step(m, gate));)
        gate = next;
    kiln_node *last = kiln_read_only_by(gate, "Mul");
    cubic line;
    if (!last || !expand(m, gate, curve, 0, &line) || line.c[0] != line.c[1] || line.c[2] != 0)
        return false;

    /* The half stands with the gate, with x, or after their product. */
    kiln_value *x = kiln_other_operand(last, gate);
    double factor = 1;
    if (line.c[0] != 0.5) {
        kiln_value *inner = kiln_match_scaling(m, x->producer, &factor);
        if (inner && line.c[0] * factor == 0.5)
            x = inner;
        else if (!kiln_match_scaling(m, last = kiln_read_only_by(last->outputs.items[0], "Div Mul"),
                                     &factor))
            return false;
    }
    if (line.c[0] * factor != 0.5)
        return false;

    bool is_tanh = kiln_node_is(root, "Tanh");
    double slope = is_tanh ? sqrt(2 / M_PI) : M_SQRT1_2;
    if (!equals(m, kiln_node_input(root, 0), x, (cubic){{0, slope, 0, is_tanh * slope * 0.044715}}))
        return KILN_DECLINE(m, "the argument of %s is not GELU's function of '%s'", root->op_type,
                            x->name);
    kiln_node_become(last, "Gelu", 1, &x);
    if (is_tanh)
        kiln_node_set_string(last, "approximate", "tanh");
    return true;
}

const kiln_rule kiln_fuse_gelu = {"fuse-gelu", NULL, fuse_gelu};
