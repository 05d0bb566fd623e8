/* Merging what a graph holds or computes twice. */
#include <inttypes.h>
#include <string.h>

#include "common/fingerprint.h"
#include "passes/repair/steps.h"

/* Weights nearly always differ this early, so most are never read in full. */
enum { HASHED_BYTES = 4096 };

typedef struct {
    kiln_arena *arena;
    kiln_map firsts;
    kiln_buffer key;
} merger;

/* The first item that had the present key, which may be `item`. Clears the key. */
static void *first_with_key(merger *g, void *item)
{
    void *first = kiln_map_get(&g->firsts, g->key.data);
    if (!first)
        kiln_map_put(&g->firsts, kiln_arena_strdup(g->arena, g->key.data), first = item);
    g->key.size_bytes = 0;
    return first;
}

static void spell_bytes(kiln_buffer *key, const void *data, size_t size_bytes)
{
    for (size_t i = 0; i < size_bytes; i++)
        kiln_buffer_printf(key, "%02x", ((const uint8_t *)data)[i]);
}

static void merge_constant(merger *g, kiln_value *value)
{
    const kiln_tensor *tensor = value->constant;
    if (!tensor || value->is_graph_output)
        return;
    size_t size_bytes = kiln_tensor_size_bytes(tensor);
    kiln_buffer_printf(&g->key, "%d %" PRIx64 " %" PRIx64, (int)tensor->dtype,
                       kiln_fingerprint(tensor->dims, tensor->rank * sizeof(int64_t)),
                       kiln_fingerprint(tensor->data, KILN_MIN(size_bytes, HASHED_BYTES)));
    kiln_value *first = first_with_key(g, value);
    if (first != value && kiln_tensor_same_shape(first->constant, tensor) &&
        (!size_bytes || memcmp(first->constant->data, tensor->data, size_bytes) == 0))
        kiln_value_replace_uses(value, first);
}

static void spell_attribute(kiln_buffer *key, const kiln_attribute *a)
{
    kiln_buffer_printf(key, " %s:%d=", a->name, (int)a->kind);
    if (a->kind == KILN_ATTRIBUTE_INT)
        spell_bytes(key, &a->i, sizeof a->i);
    else if (a->kind == KILN_ATTRIBUTE_FLOAT)
        spell_bytes(key, &a->f, sizeof a->f);
    else if (a->kind == KILN_ATTRIBUTE_INTS)
        spell_bytes(key, a->ints, a->count * sizeof *a->ints);
    else if (a->kind == KILN_ATTRIBUTE_STRING)
        spell_bytes(key, a->s, a->count);
    else
        kiln_buffer_printf(key, "@%p", (const void *)a); /* Equal to no other. */
}

static void merge_node(merger *g, kiln_node *node)
{
    if (!kiln_node_is_plain(node))
        return;
    kiln_buffer_printf(&g->key, "%s ", node->op_type);
    KILN_EACH (output, node->outputs)
        kiln_buffer_printf(&g->key, "%d", *output != NULL);
    KILN_EACH (input, node->inputs)
        kiln_buffer_printf(&g->key, " %p", (void *)*input);
    KILN_EACH (attribute, node->attributes)
        spell_attribute(&g->key, attribute);
    kiln_node *first = first_with_key(g, node);
    for (size_t i = 0; first != node && i < node->outputs.count; i++)
        if (node->outputs.items[i])
            kiln_value_replace_uses(node->outputs.items[i], first->outputs.items[i]);
}

static void merge_graph(kiln_graph *graph)
{
    merger g = {.arena = kiln_arena_create()};
    KILN_EACH (value, graph->initializers)
        merge_constant(&g, *value);
    for (kiln_node *node = graph->first; node; node = node->next)
        merge_node(&g, node);
    kiln_buffer_free(&g.key);
    kiln_map_free(&g.firsts);
    kiln_arena_destroy(g.arena);
}

void kiln_merge_duplicates(kiln_model *model)
{
    kiln_model_each_graph(model, merge_graph);
    kiln_model_prune(model);
}
