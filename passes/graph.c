/* Nodes, values and the edges between them. */
#include "passes/graph.h"

#include <assert.h>
#include <string.h>

#include "passes/weight_file.h"

static const char *claim_name(kiln_model *model, kiln_map *names, const char *hint, void *owner)
{
    const char *name = kiln_arena_strdup(model->arena, hint);
    while (kiln_map_get(names, name))
        name = kiln_arena_format(model->arena, "%s_%zu", hint, ++model->name_serial);
    kiln_map_put(names, name, owner);
    return name;
}

/* The first node in the subgraphs of `owner` that come after `graph`, or in any if it is NULL. */
static kiln_node *first_inner_node(const kiln_node *owner, const kiln_graph *graph)
{
    bool passed = !graph;
    KILN_EACH (attribute, owner->attributes) {
        if (passed && attribute->graph && attribute->graph->first)
            return attribute->graph->first;
        passed |= attribute->graph == graph;
    }
    return NULL;
}

kiln_node *kiln_node_walk(const kiln_node *node)
{
    kiln_node *inner = first_inner_node(node, NULL);
    while (!inner && !node->next && node->graph->owner) {
        inner = first_inner_node(node->graph->owner, node->graph);
        node = node->graph->owner;
    }
    return inner ? inner : node->next;
}

kiln_node *kiln_node_within(kiln_node *node, const kiln_graph *graph)
{
    while (node && node->graph != graph)
        node = node->graph->owner;
    return node;
}

kiln_value *kiln_value_create(kiln_graph *graph, const char *hint)
{
    kiln_model *model = graph->model;
    kiln_value *value = kiln_arena_alloc(model->arena, 1, sizeof *value);
    value->name = claim_name(model, &model->values, *hint ? hint : "value", value);
    value->graph = graph;
    value->type.rank = -1;
    return value;
}

void kiln_value_set_type(kiln_value *value, kiln_dtype dtype, int rank, const kiln_dim *dims)
{
    size_t count = rank > 0 ? (size_t)rank : 0;
    kiln_dim *own = kiln_arena_alloc(value->graph->model->arena, count, sizeof *own);
    for (size_t i = 0; i < count; i++)
        own[i] = dims ? dims[i] : (kiln_dim){-1, NULL};
    value->type = (kiln_type){dtype, rank, own};
}

int64_t kiln_value_dim(const kiln_value *value, int axis)
{
    int rank = value->type.rank;
    if (axis < -rank || axis >= rank)
        return -1;
    return value->type.dims[axis < 0 ? axis + rank : axis].size;
}

kiln_node *kiln_value_only_user(const kiln_value *value)
{
    return value->uses.count == 1 && !value->is_graph_output ? value->uses.items[0].node : NULL;
}

void kiln_value_replace_uses(kiln_value *from, kiln_value *to)
{
    if (from == to)
        return;
    KILN_EACH (use, from->uses) {
        use->node->inputs.items[use->slot] = to;
        KILN_ARENA_PUSH(to->graph->model->arena, to->uses, *use);
    }
    from->uses.count = 0;
}

static void detach(kiln_value *value)
{
    if (value->producer)
        KILN_EACH (output, value->producer->outputs)
            if (*output == value)
                *output = NULL;
    value->producer = NULL;
}

void kiln_value_make_constant(kiln_value *value, const kiln_tensor *tensor)
{
    kiln_model *model = value->graph->model;
    kiln_tensor *own = kiln_arena_copy(model->arena, tensor, 1, sizeof *own);
    const char *file;
    size_t offset;
    if (!kiln_weights_locate(model->weights, tensor->data, &file, &offset))
        own->data = kiln_model_store(model, tensor->data, kiln_tensor_size_bytes(tensor));

    kiln_dim dims[KILN_MAX_RANK];
    for (int i = 0; i < own->rank; i++)
        dims[i] = (kiln_dim){own->dims[i], NULL};
    kiln_value_set_type(value, own->dtype, own->rank, dims);
    detach(value);
    if (!value->constant)
        KILN_ARENA_PUSH(model->arena, value->graph->initializers, value);
    value->constant = own;
}

kiln_value *kiln_constant_create(kiln_graph *graph, const char *hint, kiln_dtype dtype, int rank,
                                 const int64_t *dims, const void *data)
{
    assert(rank >= 0 && rank <= KILN_MAX_RANK);
    kiln_tensor tensor = {.dtype = dtype, .rank = rank, .data = (void *)data};
    for (int i = 0; i < rank; i++)
        tensor.dims[i] = dims[i];
    kiln_value *value = kiln_value_create(graph, hint);
    kiln_value_make_constant(value, &tensor);
    return value;
}

kiln_value *kiln_constant_float(kiln_graph *graph, const char *hint, float scalar)
{
    return kiln_constant_create(graph, hint, KILN_FLOAT32, 0, NULL, &scalar);
}

kiln_value *kiln_constant_ints(kiln_graph *graph, const char *hint, size_t count,
                               const int64_t *ints)
{
    return kiln_constant_create(graph, hint, KILN_INT64, 1, &(int64_t){(int64_t)count}, ints);
}

static void link_node(kiln_graph *graph, kiln_node *node, kiln_node *before)
{
    assert(!before || before->graph == graph);
    node->graph = graph;
    node->next = before;
    node->previous = before ? before->previous : graph->last;
    *(node->previous ? &node->previous->next : &graph->first) = node;
    *(before ? &before->previous : &graph->last) = node;
}

static void unlink_node(kiln_node *node)
{
    *(node->previous ? &node->previous->next : &node->graph->first) = node->next;
    *(node->next ? &node->next->previous : &node->graph->last) = node->previous;
}

static void drop_use(const kiln_node *node, size_t slot)
{
    kiln_value *value = node->inputs.items[slot];
    if (!value)
        return;
    size_t i = value->uses.count - 1;
    while (value->uses.items[i].node != node || value->uses.items[i].slot != slot)
        i--;
    value->uses.items[i] = value->uses.items[--value->uses.count];
}

void kiln_node_set_input(kiln_node *node, size_t slot, kiln_value *value)
{
    kiln_arena *arena = node->graph->model->arena;
    while (node->inputs.count <= slot)
        KILN_ARENA_PUSH(arena, node->inputs, NULL);
    drop_use(node, slot);
    node->inputs.items[slot] = value;
    if (value)
        KILN_ARENA_PUSH(arena, value->uses, (kiln_use){node, slot});
}

void kiln_node_set_output(kiln_node *node, size_t slot, kiln_value *value)
{
    while (node->outputs.count <= slot)
        KILN_ARENA_PUSH(node->graph->model->arena, node->outputs, NULL);
    if (node->outputs.items[slot])
        detach(node->outputs.items[slot]);
    if (value) {
        detach(value);
        value->producer = node;
        value->graph = node->graph;
    }
    node->outputs.items[slot] = value;
}

void kiln_node_rename(kiln_node *node, const char *hint)
{
    kiln_model *model = node->graph->model;
    if (node->name && kiln_map_get(&model->node_names, node->name) == node)
        kiln_map_remove(&model->node_names, node->name);
    node->name = hint && *hint ? claim_name(model, &model->node_names, hint, node) : "";
}

kiln_node *kiln_node_create(kiln_graph *graph, kiln_node *before, const char *op_type,
                            const char *hint, size_t input_count, kiln_value *const inputs[])
{
    kiln_node *node = kiln_arena_alloc(graph->model->arena, 1, sizeof *node);
    link_node(graph, node, before);
    kiln_node_rename(node, hint);
    kiln_node_become(node, op_type, input_count, inputs);
    return node;
}

kiln_value *kiln_node_emit(kiln_graph *graph, kiln_node *before, const char *op_type,
                           kiln_dtype dtype, size_t input_count, kiln_value *const inputs[])
{
    kiln_node *node = kiln_node_create(graph, before, op_type, op_type, input_count, inputs);
    kiln_value *output = kiln_value_create(graph, node->name);
    output->type.dtype = dtype;
    kiln_node_set_output(node, 0, output);
    return output;
}

kiln_value *kiln_node_renew_output(kiln_node *node, const char *hint, kiln_dtype dtype)
{
    const kiln_type *old = &kiln_node_output(node, 0)->type;
    kiln_value *value = kiln_value_create(node->graph, hint);
    kiln_value_set_type(value, dtype, old->rank, old->dims);
    kiln_node_set_output(node, 0, value);
    return value;
}

static void remove_inner_nodes(const kiln_node *node)
{
    KILN_EACH (attribute, node->attributes)
        while (attribute->graph && attribute->graph->last)
            kiln_node_remove(attribute->graph->last);
}

void kiln_node_become(kiln_node *node, const char *op_type, size_t input_count,
                      kiln_value *const inputs[])
{
    /* In rising order, so that `inputs` may be the node's own list. */
    for (size_t i = 0; i < KILN_MAX(input_count, node->inputs.count); i++)
        kiln_node_set_input(node, i, i < input_count ? inputs[i] : NULL);
    node->inputs.count = input_count;
    remove_inner_nodes(node);
    memset(&node->attributes, 0, sizeof node->attributes);
    node->op_type = kiln_arena_strdup(node->graph->model->arena, op_type);
    node->domain = "";
    node->fused = NULL;
}

void kiln_node_become_fused(kiln_node *node, const kiln_op_spec *spec, kiln_value *const inputs[])
{
    const kiln_op_family *family = kiln_op_family_of(spec->family);
    kiln_node_become(node, family->name, family->input_count, inputs);
    node->domain = KILN_OP_DOMAIN;
    node->fused = kiln_arena_copy(node->graph->model->arena, spec, 1, sizeof *spec);
}

void kiln_node_move(kiln_node *node, kiln_node *before)
{
    if (node == before)
        return;
    unlink_node(node);
    link_node(node->graph, node, before);
}

void kiln_node_remove(kiln_node *node)
{
    if (!node->graph)
        return;
    remove_inner_nodes(node);
    for (size_t i = 0; i < node->inputs.count; i++)
        drop_use(node, i);
    unlink_node(node);
    kiln_map *names = &node->graph->model->node_names;
    if (kiln_map_get(names, node->name) == node)
        kiln_map_remove(names, node->name);
    node->graph = NULL;
}

bool kiln_node_is(const kiln_node *node, const char *op_type)
{
    return node && !*node->domain && strcmp(node->op_type, op_type) == 0;
}

bool kiln_node_is_fused(const kiln_node *node, kiln_family family)
{
    return node && node->fused && node->fused->family == family;
}

kiln_value *kiln_node_input(const kiln_node *node, size_t slot)
{
    return slot < node->inputs.count ? node->inputs.items[slot] : NULL;
}

kiln_value *kiln_node_output(const kiln_node *node, size_t slot)
{
    return slot < node->outputs.count ? node->outputs.items[slot] : NULL;
}

bool kiln_node_has_kernel(const kiln_node *node, kiln_device device)
{
    if (!node->fused || !kiln_op_has_kernel(node->fused, device))
        return false;
    const kiln_op_family *family = kiln_op_family_of(node->fused->family);
    for (size_t slot = 0; slot < family->input_count; slot++) {
        const kiln_value *input = kiln_node_input(node, slot);
        /* A file's int4 is only carried along. */
        if (input && family->inputs[slot].is_constant && !input->constant &&
            !(input->tensor && !input->producer && !input->is_graph_input))
            return false;
    }
    return true;
}
