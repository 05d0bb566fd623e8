/* The calls among a model's own functions. libonnx and the runtime both inline them without
 * looking, so a cycle would overflow the stack, and a few lines could ask for 2^40 nodes. */
#include "passes/io/proto.h"

enum { MAX_CALL_DEPTH = 100 };

typedef struct {
    const Onnx__FunctionProto *proto;
    bool is_open;      /* It is being counted. */
    size_t node_count; /* Once inlined, the call included; 0 until that is known. */
    int depth;         /* Of the calls from it on. */
} function;

typedef struct {
    kiln_arena *arena;
    kiln_map functions;
} census;

static const char *key_of(census *c, const char *domain, const char *name, const char *overload)
{
    return kiln_arena_format(c->arena, "%s:%s:%s", kiln_is_standard_domain(domain) ? "" : domain,
                             name ? name : "", overload ? overload : "");
}

static kiln_status count_nodes(census *c, Onnx__NodeProto *const nodes[], size_t count, int level,
                               function *total, kiln_error *err);

static kiln_status count_subgraphs(census *c, Onnx__AttributeProto *const attributes[],
                                   size_t count, int level, function *total, kiln_error *err)
{
    for (size_t i = 0; i < count; i++)
        if (attributes[i]->g)
            KILN_TRY(count_nodes(c, attributes[i]->g->node, attributes[i]->g->n_node, level, total,
                                 err));
    return KILN_OK;
}

static kiln_status count_call(census *c, function *called, int level, kiln_error *err)
{
    const Onnx__FunctionProto *proto = called->proto;
    if (called->is_open)
        return kiln_fail(err, KILN_ERR_INPUT, "the function '%s' calls itself, which ONNX forbids",
                         proto->name ? proto->name : "");
    if (level + called->depth >= MAX_CALL_DEPTH)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "its functions are nested more than %d deep; export it without them",
                         MAX_CALL_DEPTH);
    if (called->node_count)
        return KILN_OK;
    called->is_open = true;
    called->node_count = 1;
    KILN_TRY(count_nodes(c, proto->node, proto->n_node, level + 1, called, err));
    KILN_TRY(count_subgraphs(c, proto->attribute_proto, proto->n_attribute_proto, level + 1, called,
                             err));
    called->is_open = false;
    return KILN_OK;
}

static kiln_status count_nodes(census *c, Onnx__NodeProto *const nodes[], size_t count, int level,
                               function *total, kiln_error *err)
{
    for (size_t i = 0; i < count; i++) {
        const Onnx__NodeProto *node = nodes[i];
        function *called =
            kiln_map_get(&c->functions, key_of(c, node->domain, node->op_type, node->overload));
        if (called) {
            KILN_TRY(count_call(c, called, level, err));
            total->depth = KILN_MAX(total->depth, called->depth + 1);
        }
        total->node_count += called ? called->node_count : 1;
        if (total->node_count > KILN_MAX_NODES)
            return kiln_fail(
                err, KILN_ERR_LIMIT,
                "with its functions inlined it has more than %d nodes; split the model",
                KILN_MAX_NODES);
        KILN_TRY(count_subgraphs(c, node->attribute, node->n_attribute, level, total, err));
    }
    return KILN_OK;
}

kiln_status kiln_check_calls(const Onnx__ModelProto *model, kiln_error *err)
{
    if (!model->n_functions)
        return KILN_OK;
    census c = {.arena = kiln_arena_create()};
    function *all = kiln_arena_alloc(c.arena, model->n_functions, sizeof *all), total = {0};
    for (size_t i = 0; i < model->n_functions; i++) {
        const Onnx__FunctionProto *proto = all[i].proto = model->functions[i];
        kiln_map_put(&c.functions, key_of(&c, proto->domain, proto->name, proto->overload),
                     &all[i]);
    }
    kiln_status status = count_nodes(&c, model->graph->node, model->graph->n_node, 0, &total, err);
    kiln_map_free(&c.functions);
    kiln_arena_destroy(c.arena);
    return status;
}
