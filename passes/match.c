#include "passes/match.h"

#include <math.h>
#include <string.h>

static bool starts_from(const kiln_rule *rule, const kiln_node *node)
{
    return !rule->root ||
           ((node->fused || !*node->domain) && strcmp(node->op_type, rule->root) == 0);
}

kiln_status kiln_rule_apply(const kiln_rule *rule, kiln_model *model, const void *context,
                            size_t *count, kiln_error *err)
{
    KILN_VECTOR(kiln_node *) roots = {0};
    KILN_EACH_NODE (node, model)
        if (starts_from(rule, node))
            KILN_PUSH(roots, node);

    size_t rewrites = 0;
    KILN_EACH (root, roots) {
        kiln_match match = {model, rule, *root, context};
        if ((*root)->graph && starts_from(rule, *root))
            rewrites += rule->apply(&match, *root);
    }
    free(roots.items);
    if (count)
        *count += rewrites;
    if (!rewrites)
        return KILN_OK;

    kiln_model_prune(model);
    if (kiln_model_check(model, err) != KILN_OK)
        return kiln_fail_within(err, "the pass %s broke the graph", rule->name);
    return KILN_OK;
}

bool kiln_decline(kiln_match *m, const char *format, ...)
{
    kiln_buffer reason = {0};
    va_list args;
    va_start(args, format);
    kiln_buffer_vprintf(&reason, format, args);
    va_end(args);
    kiln_model_note(m->model, m->rule->name, m->root, "%s", reason.data);
    kiln_buffer_free(&reason);
    return false;
}

bool kiln_node_is_among(const kiln_node *node, const char *op_types)
{
    size_t length = node && !*node->domain ? strlen(node->op_type) : 0;
    for (const char *at = op_types; length && (at = strstr(at, node->op_type)); at++)
        if ((at == op_types || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

kiln_node *kiln_produced_by(const kiln_value *value, const char *op_type)
{
    return value && kiln_node_is(value->producer, op_type) ? value->producer : NULL;
}

bool kiln_match_removable(kiln_match *m, const kiln_value *value)
{
    if (value->is_graph_output)
        return kiln_decline(m, "'%s' is a graph output", value->name);
    if (value->uses.count != 1)
        return kiln_decline(m, "'%s' has %zu uses", value->name, value->uses.count);
    if (value->uses.items[0].node->graph != value->graph)
        return kiln_decline(m, "'%s' is read by a subgraph", value->name);
    return true;
}

bool kiln_is_scalar(const kiln_value *value, double *scalar)
{
    if (!value || !value->constant || kiln_tensor_count(value->constant) != 1)
        return false;
    *scalar = kiln_tensor_get(value->constant, 0);
    return true;
}

bool kiln_is_scalar_near(const kiln_value *value, double want)
{
    double scalar;
    return kiln_is_scalar(value, &scalar) && fabs(scalar - want) <= 1e-5 * fabs(want);
}

bool kiln_is_float_constant(const kiln_value *value)
{
    return value && value->constant && value->constant->dtype == KILN_FLOAT32;
}

kiln_value *kiln_other_operand(const kiln_node *node, const kiln_value *value)
{
    return kiln_node_input(node, kiln_node_input(node, 0) == value);
}
