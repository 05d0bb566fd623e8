/* Fused nodes as calls of model-local functions. */
#include <inttypes.h>
#include <limits.h>

#include "common/fingerprint.h"
#include "passes/io/libonnx.h"
#include "passes/io/proto.h"

static const char *fingerprint_of(const Onnx__FunctionProto *function, kiln_arena *arena)
{
    kiln_buffer bytes = {0};
    kiln_proto_pack(&function->base, &bytes);
    uint64_t fingerprint = kiln_fingerprint(bytes.data, bytes.size_bytes);
    kiln_buffer_free(&bytes);
    return kiln_arena_format(arena, "%016" PRIx64, fingerprint);
}

/* What a function computes does not depend on whether its nodes have names. */
static const char *nameless_fingerprint(const Onnx__FunctionProto *function, kiln_arena *arena)
{
    Onnx__FunctionProto nameless = *function;
    nameless.node = kiln_arena_alloc(arena, function->n_node, sizeof(Onnx__NodeProto *));
    for (size_t i = 0; i < function->n_node; i++) {
        nameless.node[i] = kiln_arena_copy(arena, function->node[i], 1, sizeof(Onnx__NodeProto));
        nameless.node[i]->name = NULL;
    }
    return fingerprint_of(&nameless, arena);
}

kiln_status kiln_variant_create(const kiln_op_spec *spec, const char *name, int64_t opset,
                                kiln_arena *arena, kiln_variant *variant, kiln_error *err)
{
    kiln_buffer text = {0}, bytes = {0};
    kiln_op_write_function(spec, name, opset, &text);
    kiln_status status = kiln_libonnx_parse_function(text.data, &bytes, err);
    if (status == KILN_OK) {
        variant->spec = spec;
        variant->function = (Onnx__FunctionProto *)kiln_proto_unpack_trusted(
            &onnx__function_proto__descriptor, kiln_buffer_bytes(&bytes), arena);
        /* ONNX Runtime 1.18 to 1.21 give nameless nodes names that clash between two calls. */
        for (size_t i = 0; i < variant->function->n_node; i++)
            variant->function->node[i]->name = kiln_arena_format(arena, "%zu", i);
        variant->fingerprint = fingerprint_of(variant->function, arena);
    } else {
        status = kiln_fail(err, KILN_ERR_INTERNAL, "the body of %s: %s", name, err->message);
    }
    kiln_buffer_free(&text);
    kiln_buffer_free(&bytes);
    return status;
}

kiln_attribute kiln_field_to_attribute(const kiln_op_spec *spec, const kiln_op_field *field,
                                       kiln_arena *arena)
{
    const void *member = (const char *)spec + field->offset;
    switch (field->kind) {
    case KILN_FIELD_BOOL:
        return (kiln_attribute){field->name, KILN_ATTRIBUTE_INT, .i = *(const bool *)member};
    case KILN_FIELD_INT:
        return (kiln_attribute){field->name, KILN_ATTRIBUTE_INT, .i = *(const int *)member};
    case KILN_FIELD_FLOAT:
        return (kiln_attribute){field->name, KILN_ATTRIBUTE_FLOAT, .f = *(const float *)member};
    case KILN_FIELD_NAME: {
        const char *name = field->names[*(const int *)member];
        return (kiln_attribute){field->name, KILN_ATTRIBUTE_STRING, .s = name,
                                .count = strlen(name)};
    }
    default: {
        int64_t *ints = kiln_arena_alloc(arena, field->count, sizeof *ints);
        for (size_t i = 0; i < field->count; i++)
            ints[i] = ((const int *)member)[i];
        return (kiln_attribute){field->name, KILN_ATTRIBUTE_INTS, .ints = ints,
                                .count = field->count};
    }
    }
}

static bool narrow(const int64_t *from, size_t count, int *to)
{
    for (size_t i = 0; i < count; i++) {
        if (from[i] < INT_MIN || from[i] > INT_MAX)
            return false;
        to[i] = (int)from[i];
    }
    return true;
}

static bool read_field(const kiln_attribute *attribute, const kiln_op_field *field, void *member)
{
    switch (field->kind) {
    case KILN_FIELD_BOOL:
        *(bool *)member = attribute->i;
        return attribute->kind == KILN_ATTRIBUTE_INT;
    case KILN_FIELD_INT:
        return attribute->kind == KILN_ATTRIBUTE_INT && narrow(&attribute->i, 1, member);
    case KILN_FIELD_FLOAT:
        *(float *)member = attribute->f;
        return attribute->kind == KILN_ATTRIBUTE_FLOAT;
    case KILN_FIELD_NAME:
        return attribute->kind == KILN_ATTRIBUTE_STRING &&
               (*(int *)member = kiln_name_index(field->names, attribute->s)) >= 0;
    default:
        return attribute->kind == KILN_ATTRIBUTE_INTS && attribute->count == field->count &&
               narrow(attribute->ints, field->count, member);
    }
}

static bool read_spec(const kiln_node *node, kiln_op_spec *spec)
{
    memset(spec, 0, sizeof *spec);
    /* No provider registers a later variant, so it is a function like any other. */
    if (!kiln_op_family_from_type(node->op_type, &spec->family) ||
        strtoul(strrchr(node->op_type, '_') + 1, NULL, 10) > KILN_OP_MAX_VARIANTS)
        return false;
    const kiln_op_family *family = kiln_op_family_of(spec->family);
    size_t known = kiln_node_attribute(node, KILN_OP_BODY_ATTRIBUTE) != NULL;
    for (size_t i = 0; i < family->field_count; i++) {
        const kiln_op_field *field = &family->fields[i];
        const kiln_attribute *attribute = kiln_node_attribute(node, field->name);
        known += attribute && read_field(attribute, field, (char *)spec + field->offset);
    }
    if (known != node->attributes.count || !family->is_valid(spec) ||
        node->inputs.count > family->input_count ||
        node->outputs.count != family->output_count(spec))
        return false;
    for (size_t slot = 0; slot < family->input_count; slot++)
        if (family->has_input(spec, slot) != (kiln_node_input(node, slot) != NULL))
            return false;
    return true;
}

/* The fingerprint of the file's one function of that name, or "". */
static const char *fingerprint_in_file(const kiln_model *model, const char *name, kiln_arena *arena)
{
    const Onnx__FunctionProto *found = NULL;
    for (size_t i = 0; i < model->origin->n_functions; i++) {
        const Onnx__FunctionProto *function = model->origin->functions[i];
        if (function->name && strcmp(function->name, name) == 0) {
            if (found)
                return "";
            found = function;
        }
    }
    return found ? nameless_fingerprint(found, arena) : "";
}

/* `proven` maps a function's name to the spec that it has been shown to implement. */
static bool calls_our_function(const kiln_node *node, const kiln_op_spec *spec, kiln_map *proven,
                               kiln_arena *arena)
{
    const kiln_op_spec *known = kiln_map_get(proven, node->op_type);
    if (known)
        return kiln_op_spec_equal(known, spec);

    const kiln_model *model = node->graph->model;
    kiln_variant ours;
    kiln_error ignored;
    if (kiln_variant_create(spec, node->op_type, model->opset, arena, &ours, &ignored) != KILN_OK ||
        strcmp(nameless_fingerprint(ours.function, arena),
               fingerprint_in_file(model, node->op_type, arena)) != 0)
        return false;
    kiln_map_put(proven, node->op_type, kiln_arena_copy(arena, spec, 1, sizeof *spec));
    return true;
}

void kiln_recognise_fused_nodes(kiln_model *model)
{
    kiln_arena *arena = kiln_arena_create();
    kiln_map proven = {0};
    KILN_EACH_NODE (node, model) {
        kiln_op_spec spec;
        if (strcmp(node->domain, KILN_OP_DOMAIN) != 0 || !read_spec(node, &spec) ||
            !calls_our_function(node, &spec, &proven, arena))
            continue;
        kiln_value *inputs[KILN_OP_MAX_INPUTS];
        for (size_t slot = 0; slot < KILN_OP_MAX_INPUTS; slot++)
            inputs[slot] = kiln_node_input(node, slot);
        kiln_node_become_fused(node, &spec, inputs);
    }
    kiln_map_free(&proven);
    kiln_arena_destroy(arena);
}
