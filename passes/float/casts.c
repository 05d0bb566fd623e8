/* Casts at the edges of nodes whose type changes. */
#include "passes/float/float.h"

static kiln_value *create_like(kiln_graph *graph, const kiln_value *value, kiln_dtype dtype)
{
    kiln_value *like =
        kiln_value_create(graph, kiln_arena_format(graph->model->arena, "%s_%s", value->name,
                                                   kiln_dtype_name(dtype)));
    kiln_value_set_type(like, dtype, value->type.rank, value->type.dims);
    return like;
}

static void create_cast(kiln_graph *graph, kiln_node *before, kiln_value *from, kiln_value *to)
{
    const char *name = kiln_arena_format(graph->model->arena, "%s_cast", to->name);
    kiln_node *cast = kiln_node_create(graph, before, "Cast", name, 1, &from);
    kiln_node_set_int(cast, "to", to->type.dtype);
    kiln_node_set_output(cast, 0, to);
}

kiln_value *kiln_cast_value(kiln_graph *graph, kiln_node *before, kiln_value *value,
                            kiln_dtype dtype)
{
    kiln_value *result = create_like(graph, value, dtype);
    create_cast(graph, before, value, result);
    return result;
}

void kiln_cast_output(kiln_node *node, size_t slot, kiln_dtype dtype)
{
    kiln_value *old = kiln_node_output(node, slot), *new = create_like(node->graph, old, dtype);
    kiln_node_set_output(node, slot, new);
    create_cast(node->graph, node->next, new, old);
}

/* Integers that fp32 would round are beyond fp16's range, and at most a tie away in bf16. */
static bool can_skip_fp32(kiln_dtype from, kiln_dtype to)
{
    if (!kiln_dtype_size(from) || !kiln_dtype_size(to))
        return false;
    return kiln_dtype_is_half(from) ||
           (kiln_dtype_is_half(to) && (from == KILN_FLOAT32 || !kiln_dtype_is_float(from)));
}

void kiln_casts_merge(kiln_model *model)
{
    KILN_EACH_NODE (node, model) {
        if (!kiln_node_is(node, "Cast"))
            continue;
        const kiln_node *first = kiln_produced_by(kiln_node_input(node, 0), "Cast");
        if (!first || kiln_node_int(first, "to", 0) != KILN_FLOAT32)
            continue;
        kiln_value *source = kiln_node_input(first, 0);
        kiln_dtype to = (kiln_dtype)kiln_node_int(node, "to", 0);
        if (!can_skip_fp32(source->type.dtype, to))
            continue;
        kiln_node_set_input(node, 0, source);
        if (source->type.dtype == to)
            kiln_value_replace_uses(kiln_node_output(node, 0), source);
    }
    kiln_model_prune(model);
}
