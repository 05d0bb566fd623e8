/* Operations on a whole model. */
#include <string.h>

#include "passes/graph.h"
#include "passes/weight_file.h"

void kiln_model_destroy(kiln_model *model)
{
    if (!model)
        return;
    kiln_map_free(&model->values);
    kiln_map_free(&model->node_names);
    kiln_weights_destroy(model->weights);
    kiln_arena_destroy(model->arena);
    free(model);
}

kiln_value *kiln_model_value(const kiln_model *model, const char *name)
{
    return kiln_map_get(&model->values, name);
}

kiln_value *kiln_model_live_constant(const kiln_model *model, const char *name)
{
    kiln_value *value = name ? kiln_model_value(model, name) : NULL;
    return value && value->constant && value->uses.count ? value : NULL;
}

void kiln_model_release_pages(const kiln_model *model)
{
    kiln_weights_release_pages(model->weights);
}

bool kiln_model_note(kiln_model *model, const char *pass, const kiln_node *node, const char *format,
                     ...)
{
    kiln_buffer reason = {0};
    va_list args;
    va_start(args, format);
    kiln_buffer_vprintf(&reason, format, args);
    va_end(args);
    kiln_note note = {pass, node ? node->name : "", kiln_arena_strdup(model->arena, reason.data)};
    KILN_ARENA_PUSH(model->arena, model->notes, note);
    kiln_buffer_free(&reason);
    return false;
}

static kiln_value *clone_value(kiln_model *model, kiln_graph *graph, const kiln_value *value)
{
    if (!value)
        return NULL;
    kiln_value *copy = kiln_model_value(model, value->name);
    if (!copy) {
        copy = kiln_arena_copy(model->arena, value, 1, sizeof *copy);
        copy->graph = graph;
        copy->producer = NULL;
        memset(&copy->uses, 0, sizeof copy->uses);
        kiln_map_put(&model->values, copy->name, copy);
    }
    return copy;
}

static kiln_graph *clone_graph(kiln_model *model, kiln_node *owner, const kiln_graph *graph)
{
    kiln_arena *arena = model->arena;
    kiln_graph *copy = kiln_arena_alloc(arena, 1, sizeof *copy);
    *copy = (kiln_graph){.model = model, .owner = owner, .origin = graph->origin};
    KILN_EACH (value, graph->inputs)
        KILN_ARENA_PUSH(arena, copy->inputs, clone_value(model, copy, *value));
    KILN_EACH (value, graph->initializers)
        KILN_ARENA_PUSH(arena, copy->initializers, clone_value(model, copy, *value));

    for (const kiln_node *node = graph->first; node; node = node->next) {
        kiln_node *twin = kiln_node_create(copy, NULL, node->op_type, node->name, 0, NULL);
        twin->domain = node->domain;
        twin->origin = node->origin;
        if (node->fused)
            twin->fused = kiln_arena_copy(arena, node->fused, 1, sizeof *node->fused);
        for (size_t i = 0; i < node->inputs.count; i++)
            kiln_node_set_input(twin, i, clone_value(model, copy, node->inputs.items[i]));
        KILN_EACH (attribute, node->attributes) {
            kiln_attribute own = *attribute;
            if (own.graph)
                own.graph = clone_graph(model, twin, own.graph);
            KILN_ARENA_PUSH(arena, twin->attributes, own);
        }
        for (size_t i = 0; i < node->outputs.count; i++)
            kiln_node_set_output(twin, i, clone_value(model, copy, node->outputs.items[i]));
    }
    KILN_EACH (value, graph->outputs)
        KILN_ARENA_PUSH(arena, copy->outputs, clone_value(model, copy, *value));
    return copy;
}

kiln_model *kiln_model_clone(const kiln_model *model)
{
    kiln_model *copy = kiln_alloc(1, sizeof *copy);
    copy->arena = kiln_arena_create();
    copy->opset = model->opset;
    copy->origin = model->origin;
    copy->name_serial = model->name_serial;
    copy->weights = kiln_weights_create(kiln_weights_folder(model->weights), model->weights);
    KILN_EACH (note, model->notes)
        KILN_ARENA_PUSH(copy->arena, copy->notes, *note);
    copy->graph = clone_graph(copy, NULL, model->graph);
    return copy;
}

static bool is_needed(const kiln_value *value)
{
    return value && (value->uses.count || value->is_graph_output || value->is_graph_input);
}

static void prune_graph(kiln_graph *graph)
{
    for (kiln_node *node = graph->last, *previous; node; node = previous) {
        previous = node->previous;
        bool needed = false;
        KILN_EACH (output, node->outputs)
            needed |= is_needed(*output);
        if (!needed) {
            kiln_node_remove(node);
            continue;
        }
        KILN_EACH (attribute, node->attributes)
            if (attribute->graph)
                prune_graph(attribute->graph);
    }

    size_t kept = 0;
    KILN_EACH (value, graph->initializers)
        if (is_needed(*value) && !(*value)->producer)
            graph->initializers.items[kept++] = *value;
    graph->initializers.count = kept;
}

void kiln_model_prune(kiln_model *model)
{
    prune_graph(model->graph);
}

static bool has_source(const kiln_value *value)
{
    if (value->producer)
        return value->producer->graph == value->graph;
    return value->is_graph_input || value->constant || value->tensor;
}

/* Nodes carry their position in the walk as their mark. */
static bool is_ready_for(const kiln_value *value, kiln_node *reader)
{
    const kiln_node *outer = kiln_node_within(reader, value->graph);
    return outer && has_source(value) && (!value->producer || value->producer->mark < outer->mark);
}

static kiln_status check_outputs(const kiln_graph *graph, kiln_error *err)
{
    KILN_EACH (output, graph->outputs)
        if (!has_source(*output) || (*output)->graph != graph)
            return kiln_fail(err, KILN_ERR_INTERNAL, "nothing in its graph computes output '%s'",
                             (*output)->name);
    return KILN_OK;
}

static kiln_status check_node(kiln_node *node, kiln_error *err)
{
    KILN_EACH (input, node->inputs)
        if (*input && !is_ready_for(*input, node))
            return kiln_fail(err, KILN_ERR_INTERNAL, "%s '%s' reads '%s' before it exists",
                             node->op_type, node->name, (*input)->name);
    KILN_EACH (output, node->outputs) {
        if (!*output)
            continue;
        bool linked = (*output)->producer == node;
        KILN_EACH (use, (*output)->uses)
            linked &= use->node->graph && kiln_node_input(use->node, use->slot) == *output;
        if (!linked)
            return kiln_fail(err, KILN_ERR_INTERNAL, "the edges of '%s' are stale",
                             (*output)->name);
    }
    KILN_EACH (attribute, node->attributes)
        if (attribute->graph)
            KILN_TRY(check_outputs(attribute->graph, err));
    if (!node->fused)
        return KILN_OK;

    const kiln_op_family *family = kiln_op_family_of(node->fused->family);
    bool valid = family->is_valid(node->fused);
    for (size_t slot = 0; slot < family->input_count; slot++)
        valid &= family->has_input(node->fused, slot) == (kiln_node_input(node, slot) != NULL);
    if (!valid)
        return kiln_fail(err, KILN_ERR_INTERNAL, "'%s' is no valid %s", node->name, family->name);
    return KILN_OK;
}

kiln_status kiln_model_check(const kiln_model *model, kiln_error *err)
{
    size_t position = 0;
    KILN_EACH_NODE (node, model)
        node->mark = position++;
    KILN_EACH_NODE (node, model)
        KILN_TRY(check_node(node, err));
    return check_outputs(model->graph, err);
}
