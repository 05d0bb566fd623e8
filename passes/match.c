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

kiln_node *kiln_read_only_by(const kiln_value *value, const char *op_types)
{
    kiln_node *node = value ? kiln_value_only_user(value) : NULL;
    bool fits = kiln_node_is_among(node, op_types) && node->graph == value->graph &&
                kiln_node_output(node, 0);
    return fits ? node : NULL;
}

bool kiln_match_removable(kiln_match *m, const kiln_value *value)
{
    if (value->is_graph_output)
        return KILN_DECLINE(m, "'%s' is a graph output", value->name);
    if (value->uses.count != 1)
        return KILN_DECLINE(m, "'%s' has %zu uses", value->name, value->uses.count);
    if (value->uses.items[0].node->graph != value->graph)
        return KILN_DECLINE(m, "'%s' is read by a subgraph", value->name);
    return true;
}

bool kiln_is_scalar(const kiln_value *value, double *scalar)
{
    if (!value || !value->constant || kiln_tensor_count(value->constant) != 1)
        return false;
    *scalar = kiln_tensor_get(value->constant, 0);
    return true;
}

bool kiln_is_float_constant(const kiln_value *value)
{
    return value && value->constant && value->constant->dtype == KILN_FLOAT32;
}

kiln_value *kiln_other_operand(const kiln_node *node, const kiln_value *value)
{
    return kiln_node_input(node, kiln_node_input(node, 0) == value);
}

bool kiln_clip_bounds(const kiln_node *clip, double *low, double *high)
{
    const kiln_value *min = kiln_node_input(clip, 1), *max = kiln_node_input(clip, 2);
    return (!min || kiln_is_scalar(min, low)) && (!max || kiln_is_scalar(max, high));
}

bool kiln_is_channel_constant(const kiln_value *value, int rank, size_t channels)
{
    if (!kiln_is_float_constant(value) || value->constant->rank > rank)
        return false;
    int axis = value->constant->rank - rank + 1;
    size_t count = kiln_tensor_count(value->constant);
    return count == 1 ||
           (count == channels && axis >= 0 && (size_t)value->constant->dims[axis] == count);
}

kiln_line kiln_line_of(const kiln_node *node, size_t slot, size_t channel)
{
    if (kiln_node_is(node, "BatchNormalization")) {
        double given[5];
        for (size_t i = 1; i < KILN_COUNT(given); i++)
            given[i] = kiln_tensor_get(kiln_node_input(node, i)->constant, channel);
        double gain = given[1] / sqrt(given[4] + kiln_node_float(node, "epsilon", 1e-5F));
        return (kiln_line){gain, given[2] - gain * given[3]};
    }
    const kiln_tensor *other = kiln_node_input(node, !slot)->constant;
    double c = kiln_tensor_get(other, channel % kiln_tensor_count(other));
    if (kiln_node_is_among(node, "Div Mul"))
        return (kiln_line){kiln_node_is(node, "Mul") ? c : 1 / c, 0};
    if (kiln_node_is(node, "Add"))
        return (kiln_line){1, c};
    return slot == 0 ? (kiln_line){1, -c} : (kiln_line){-1, c};
}
