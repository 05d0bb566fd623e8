#include "passes/fuse/rules.h"

bool kiln_match_scalar(const kiln_match *m, const kiln_value *value, const kiln_value *beside,
                       double *scalar)
{
    return kiln_is_scalar(value, scalar) &&
           value->constant->rank <= KILN_MAX(kiln_match_shape(m, beside)->rank, 0);
}

kiln_value *kiln_match_scaling(const kiln_match *m, const kiln_node *node, double *factor)
{
    if (!kiln_node_is_among(node, "Div Mul"))
        return NULL;
    kiln_value *a = kiln_node_input(node, 0), *b = kiln_node_input(node, 1);
    if (kiln_match_scalar(m, b, a, factor)) {
        *factor = kiln_node_is(node, "Div") ? 1 / *factor : *factor;
        return a;
    }
    return kiln_node_is(node, "Mul") && kiln_match_scalar(m, a, b, factor) ? b : NULL;
}
