/* What libonnx does to a model, by way of a sketch. */
#include <unistd.h>

#include "passes/io/libonnx.h"
#include "passes/io/proto.h"

kiln_status kiln_model_validate(const kiln_model *model, bool full, kiln_error *err)
{
    char *path;
    KILN_TRY(kiln_model_write_sketch(model, &path, err));
    kiln_status status = kiln_libonnx_check(path, full, err);
    unlink(path);
    free(path);
    return status;
}

static kiln_status check_slots(const kiln_node *node, bool outputs, kiln_error *err)
{
    int opset = (int)node->graph->model->opset;
    uint32_t required = kiln_libonnx_required_slots(node->op_type, opset, outputs);
    for (size_t slot = 0; required; slot++, required >>= 1)
        if (required & 1 && !(outputs ? kiln_node_output : kiln_node_input)(node, slot))
            return kiln_fail(err, KILN_ERR_INPUT, "%s '%s' lacks its %s %zu", node->op_type,
                             node->name, outputs ? "output" : "input", slot);
    return KILN_OK;
}

kiln_status kiln_model_check_operands(const kiln_model *model, kiln_error *err)
{
    KILN_EACH_NODE (node, model) {
        if (!*node->domain) {
            KILN_TRY(check_slots(node, false, err));
            KILN_TRY(check_slots(node, true, err));
        }
    }
    kiln_buffer sketch = {0};
    kiln_status status = kiln_model_pack_sketch(model, true, &sketch, err);
    if (status == KILN_OK)
        status = kiln_libonnx_verify_nodes(kiln_buffer_bytes(&sketch), err);
    kiln_buffer_free(&sketch);
    return status;
}

static void take_types(kiln_model *model, Onnx__ValueInfoProto *const infos[], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        kiln_value *value = infos[i]->name ? kiln_model_value(model, infos[i]->name) : NULL;
        if (value && !value->constant && (!value->is_graph_input || value->graph->owner))
            kiln_import_type(value, infos[i]);
    }
}

static void take_graph_types(kiln_model *model, const Onnx__GraphProto *graph)
{
    take_types(model, graph->input, graph->n_input);
    take_types(model, graph->value_info, graph->n_value_info);
    take_types(model, graph->output, graph->n_output);
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t j = 0; j < graph->node[i]->n_attribute; j++)
            if (graph->node[i]->attribute[j]->g)
                take_graph_types(model, graph->node[i]->attribute[j]->g);
}

kiln_status kiln_model_infer_shapes(kiln_model *model, kiln_error *err)
{
    kiln_buffer before = {0}, after = {0};
    kiln_status status = kiln_model_pack_sketch(model, true, &before, err);
    if (status == KILN_OK)
        status = kiln_libonnx_infer_shapes(kiln_buffer_bytes(&before), &after, err);
    if (status == KILN_OK) {
        /* Each run invents its own symbols, so those of the last must not be mixed with them. */
        KILN_EACH_NODE (node, model)
            KILN_EACH (output, node->outputs)
                if (*output)
                    (*output)->type.rank = -1;
        kiln_arena *arena = kiln_arena_create();
        const Onnx__ModelProto *proto = (Onnx__ModelProto *)kiln_proto_unpack_trusted(
            &onnx__model_proto__descriptor, kiln_buffer_bytes(&after), arena);
        take_graph_types(model, proto->graph);
        kiln_arena_destroy(arena);
    }
    kiln_buffer_free(&before);
    kiln_buffer_free(&after);
    return status;
}

static void restore_info(kiln_value *value, const kiln_model *old)
{
    const kiln_value *before = value ? kiln_model_value(old, value->name) : NULL;
    if (before && before->info)
        value->info = before->info;
    if (before && before->is_graph_input)
        value->type = before->type;
    if (before && before->is_graph_input && before->tensor && !value->tensor) {
        value->tensor = before->tensor;
        KILN_ARENA_PUSH(old->arena, value->graph->initializers, value);
    }
}

/* libonnx drops metadata and writes what it inferred into the interface. Both are put back. */
static void restore_declarations(kiln_model *model, const kiln_model *old)
{
    Onnx__ModelProto *origin = kiln_arena_copy(model->arena, old->origin, 1, sizeof *origin);
    origin->n_opset_import = model->origin->n_opset_import;
    origin->opset_import = model->origin->opset_import;
    origin->n_functions = model->origin->n_functions;
    origin->functions = model->origin->functions;
    model->origin = origin;
    model->graph->origin = old->graph->origin;

    KILN_EACH (input, model->graph->inputs)
        restore_info(*input, old);
    KILN_EACH_NODE (node, model) {
        const kiln_node *before = kiln_map_get(&old->node_names, node->name);
        if (before && strcmp(before->op_type, node->op_type) == 0)
            node->origin = before->origin;
        KILN_EACH (output, node->outputs)
            restore_info(*output, old);
        KILN_EACH (attribute, node->attributes)
            for (size_t i = 0; attribute->graph && i < attribute->graph->inputs.count; i++)
                restore_info(attribute->graph->inputs.items[i], old);
    }
}

static kiln_status rebuild(kiln_model *model, const kiln_buffer *sketch, kiln_error *err)
{
    kiln_model old = *model;
    model->values = model->node_names = (kiln_map){0};
    kiln_status status = kiln_model_load_sketch(model, kiln_buffer_bytes(sketch), err);
    if (status == KILN_OK)
        restore_declarations(model, &old);

    kiln_model *loser = status == KILN_OK ? &old : model;
    kiln_map_free(&loser->values);
    kiln_map_free(&loser->node_names);
    if (status != KILN_OK)
        *model = old;
    return status;
}

/* Inlines if `opset` is 0. */
static kiln_status transform(kiln_model *model, int opset, kiln_error *err)
{
    kiln_buffer before = {0}, after = {0};
    kiln_status status = kiln_model_pack_sketch(model, true, &before, err);
    if (status == KILN_OK)
        status = opset ? kiln_libonnx_convert(kiln_buffer_bytes(&before), opset, &after, err)
                       : kiln_libonnx_inline(kiln_buffer_bytes(&before), &after, err);
    if (status == KILN_OK)
        status = rebuild(model, &after, err);
    kiln_buffer_free(&before);
    kiln_buffer_free(&after);
    return status;
}

kiln_status kiln_model_inline_functions(kiln_model *model, kiln_error *err)
{
    bool has_functions = model->origin->n_functions;
    KILN_EACH_NODE (node, model)
        has_functions |= node->fused != NULL;
    return has_functions ? transform(model, 0, err) : KILN_OK;
}

kiln_status kiln_model_convert_opset(kiln_model *model, int64_t opset, kiln_error *err)
{
    if (!model->opset) /* It uses no standard op yet. */
        model->opset = opset;
    return model->opset == opset ? KILN_OK : transform(model, (int)opset, err);
}
