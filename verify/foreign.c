#include "verify/foreign.h"

#include <string.h>

/* Counts what nodes read, so subgraphs and Constant nodes are covered. */
static size_t count_elements(const kiln_model *model, kiln_dtype dtype)
{
    size_t count = 0;
    KILN_EACH_NODE (node, model) {
        KILN_EACH (input, node->inputs)
            if (*input && (*input)->constant && (*input)->constant->dtype == dtype)
                count += kiln_tensor_count((*input)->constant);
        KILN_EACH (attribute, node->attributes)
            if (attribute->tensor && attribute->tensor->dtype == dtype)
                count += kiln_tensor_count(attribute->tensor);
        KILN_EACH (input, node->inputs)
            count +=
                dtype == KILN_INT4 && *input && (*input)->tensor && (*input)->type.dtype == dtype;
        /* A model without weights shows its precision only in its inputs and casts. */
        const kiln_value *first = kiln_node_input(node, 0);
        bool has_type = (first && first->is_graph_input && first->type.dtype == dtype) ||
                        (kiln_node_is(node, "Cast") && kiln_node_int(node, "to", 0) == dtype);
        count += has_type && kiln_dtype_is_float(dtype);
    }
    return count;
}

kiln_precision kiln_foreign_precision(const kiln_model *converted, const kiln_model *original)
{
    static const struct {
        kiln_dtype dtype;
        kiln_precision precision;
    } coarsest_first[] = {
        {KILN_INT4, KILN_PRECISION_INT4},     {KILN_FLOAT8_E4M3, KILN_PRECISION_FP8},
        {KILN_INT8, KILN_PRECISION_INT8},     {KILN_UINT8, KILN_PRECISION_INT8},
        {KILN_BFLOAT16, KILN_PRECISION_BF16}, {KILN_FLOAT16, KILN_PRECISION_FP16},
        {KILN_INT16, KILN_PRECISION_INT16},
    };
    for (size_t i = 0; i < KILN_COUNT(coarsest_first); i++)
        if (count_elements(converted, coarsest_first[i].dtype) >
            count_elements(original, coarsest_first[i].dtype))
            return coarsest_first[i].precision;
    return KILN_PRECISION_FP32;
}

/* `port` keeps its name and takes the type `dtype`; a new value has its old place in the graph. */
static void cast_port(kiln_value *port, kiln_dtype dtype)
{
    kiln_graph *graph = port->graph;
    kiln_value *inner = kiln_value_create(graph, port->name);
    kiln_node *producer = port->producer;
    inner->type = port->type;
    kiln_value_replace_uses(port, inner);
    port->type.dtype = dtype;
    port->info = NULL;
    for (size_t slot = 0; producer && slot < producer->outputs.count; slot++)
        if (producer->outputs.items[slot] == port)
            kiln_node_set_output(producer, slot, inner);

    kiln_value *from = producer ? inner : port, *to = producer ? port : inner;
    kiln_node *cast =
        kiln_node_create(graph, producer ? NULL : graph->first, "Cast", "cast", 1, &from);
    kiln_node_set_int(cast, "to", to->type.dtype);
    kiln_node_set_output(cast, 0, to);
}

static bool adapt_ports(kiln_value **ports, size_t count, kiln_value *const *wanted,
                        size_t wanted_count)
{
    bool changed = false;
    size_t placed = 0;
    for (size_t i = 0; i < wanted_count; i++) {
        size_t at = placed;
        while (at < count && strcmp(ports[at]->name, wanted[i]->name) != 0)
            at++;
        if (at == count || ports[at]->constant)
            continue;
        kiln_value *port = ports[at];
        changed |= at != placed;
        ports[at] = ports[placed];
        ports[placed++] = port;

        kiln_dtype dtype = wanted[i]->type.dtype;
        if (port->type.dtype != dtype && kiln_dtype_is_float(dtype) &&
            kiln_dtype_is_float(port->type.dtype)) {
            cast_port(port, dtype);
            changed = true;
        }
    }
    return changed;
}

bool kiln_foreign_adapt(kiln_model *converted, const kiln_model *original)
{
    const kiln_graph *graph = converted->graph, *wanted = original->graph;
    bool changed = adapt_ports(graph->inputs.items, graph->inputs.count, wanted->inputs.items,
                               wanted->inputs.count);
    changed |= adapt_ports(graph->outputs.items, graph->outputs.count, wanted->outputs.items,
                           wanted->outputs.count);
    return changed;
}
