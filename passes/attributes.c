/* A node's attributes. */
#include <assert.h>
#include <onnx-ml.pb-c.h>
#include <string.h>

#include "passes/graph.h"

const kiln_attribute *kiln_node_attribute(const kiln_node *node, const char *name)
{
    KILN_EACH (attribute, node->attributes)
        if (strcmp(attribute->name, name) == 0)
            return attribute;
    return NULL;
}

int64_t kiln_node_int(const kiln_node *node, const char *name, int64_t fallback)
{
    const kiln_attribute *attribute = kiln_node_attribute(node, name);
    return attribute && attribute->kind == KILN_ATTRIBUTE_INT ? attribute->i : fallback;
}

float kiln_node_float(const kiln_node *node, const char *name, float fallback)
{
    const kiln_attribute *attribute = kiln_node_attribute(node, name);
    return attribute && attribute->kind == KILN_ATTRIBUTE_FLOAT ? attribute->f : fallback;
}

const char *kiln_node_string(const kiln_node *node, const char *name, const char *fallback)
{
    const kiln_attribute *attribute = kiln_node_attribute(node, name);
    return attribute && attribute->kind == KILN_ATTRIBUTE_STRING ? attribute->s : fallback;
}

void kiln_node_copy_attribute(kiln_node *node, const kiln_attribute *attribute)
{
    assert(!attribute->graph);
    kiln_arena *arena = node->graph->model->arena;
    kiln_attribute own = *attribute;
    own.name = kiln_arena_strdup(arena, own.name);
    kiln_attribute *old = (kiln_attribute *)kiln_node_attribute(node, own.name);
    if (old)
        *old = own;
    else
        KILN_ARENA_PUSH(arena, node->attributes, own);
}

const char *kiln_node_list_item(const kiln_node *node, const char *name, size_t index)
{
    const kiln_attribute *list = kiln_node_attribute(node, name);
    if (!list || !list->origin || index >= list->origin->n_strings)
        return NULL;
    const ProtobufCBinaryData *item = &list->origin->strings[index];
    return kiln_arena_grow(node->graph->model->arena, item->data, item->len, item->len + 1, 1);
}

void kiln_node_set_int(kiln_node *node, const char *name, int64_t value)
{
    kiln_node_copy_attribute(node, &(kiln_attribute){name, KILN_ATTRIBUTE_INT, .i = value});
}

void kiln_node_set_float(kiln_node *node, const char *name, float value)
{
    kiln_node_copy_attribute(node, &(kiln_attribute){name, KILN_ATTRIBUTE_FLOAT, .f = value});
}

void kiln_node_set_string(kiln_node *node, const char *name, const char *value)
{
    kiln_attribute attribute = {name, KILN_ATTRIBUTE_STRING, .count = strlen(value)};
    attribute.s = kiln_arena_strdup(node->graph->model->arena, value);
    kiln_node_copy_attribute(node, &attribute);
}

void kiln_node_set_ints(kiln_node *node, const char *name, size_t count, const int64_t *values)
{
    kiln_attribute attribute = {name, KILN_ATTRIBUTE_INTS, .count = count};
    attribute.ints = kiln_arena_copy(node->graph->model->arena, values, count, sizeof *values);
    kiln_node_copy_attribute(node, &attribute);
}

void kiln_node_remove_attribute(kiln_node *node, const char *name)
{
    size_t kept = 0;
    KILN_EACH (attribute, node->attributes)
        if (strcmp(attribute->name, name) != 0)
            node->attributes.items[kept++] = *attribute;
    node->attributes.count = kept;
}
