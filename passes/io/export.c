/* From the IR to messages. Each starts as a copy of the one it came from, so nothing is lost. */
#include "passes/io/proto.h"

enum { LEAST_IR_VERSION = 4 };

typedef struct {
    kiln_export *out;
    kiln_arena *arena;
    KILN_VECTOR(kiln_variant) variants;
    KILN_VECTOR(Onnx__FunctionProto *) functions;
    size_t serials[KILN_FAMILY_COUNT];
    kiln_error *err;
} exporter;

/* A copy of `origin`, or a blank message if that is NULL. */
static void *message_like(exporter *e, const ProtobufCMessageDescriptor *descriptor,
                          const void *origin)
{
    if (origin)
        return kiln_arena_copy(e->arena, origin, 1, descriptor->sizeof_message);
    void *message = kiln_arena_alloc(e->arena, 1, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, message);
    return message;
}

static void *pointers(exporter *e, size_t count)
{
    return kiln_arena_alloc(e->arena, count, sizeof(void *));
}

static Onnx__TensorProto *export_tensor(exporter *e, const kiln_tensor *tensor,
                                        const Onnx__TensorProto *origin)
{
    Onnx__TensorProto *proto = message_like(e, &onnx__tensor_proto__descriptor, origin);
    if (tensor) {
        proto->n_float_data = proto->n_double_data = 0;
        proto->n_int32_data = proto->n_int64_data = proto->n_uint64_data = 0;
        proto->has_data_type = proto->has_raw_data = true;
        proto->data_type = (int32_t)tensor->dtype;
        proto->n_dims = (size_t)tensor->rank;
        proto->dims = (int64_t *)tensor->dims;
        proto->raw_data = (ProtobufCBinaryData){kiln_tensor_size_bytes(tensor), tensor->data};
    }
    KILN_ARENA_PUSH(e->arena, e->out->tensors, proto);
    return proto;
}

/* The runtime holds only the main graph's inputs to their declared sizes, and no axis to its name.
 * Any other size may be stale, so inference gets just the rank. */
static Onnx__TensorShapeProto *shape_to_infer_from(exporter *e, const kiln_value *value,
                                                   const Onnx__TensorShapeProto *origin)
{
    Onnx__TensorShapeProto *shape = message_like(e, &onnx__tensor_shape_proto__descriptor, origin);
    shape->dim = pointers(e, shape->n_dim);
    for (size_t i = 0; i < shape->n_dim; i++) {
        Onnx__TensorShapeProto__Dimension *dim = origin->dim[i];
        bool holds = value->is_graph_input && !value->graph->owner &&
                     dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE &&
                     dim->dim_value >= 0;
        shape->dim[i] = holds ? dim : message_like(e, dim->base.descriptor, NULL);
    }
    return shape;
}

static Onnx__ValueInfoProto *export_info(exporter *e, const kiln_value *value, bool with_shape)
{
    Onnx__ValueInfoProto *info = message_like(e, &onnx__value_info_proto__descriptor, value->info);
    info->name = (char *)value->name;
    if (info->type ? info->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE
                   : !value->type.dtype)
        return info;

    Onnx__TypeProto__Tensor *tensor = message_like(e, &onnx__type_proto__tensor__descriptor,
                                                   info->type ? info->type->tensor_type : NULL);
    if (value->type.dtype) {
        tensor->has_elem_type = true;
        tensor->elem_type = (int32_t)value->type.dtype;
    }
    if (!with_shape)
        tensor->shape = NULL;
    else if (tensor->shape && e->out->for_inference)
        tensor->shape = shape_to_infer_from(e, value, tensor->shape);
    info->type = message_like(e, &onnx__type_proto__descriptor, info->type);
    info->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    info->type->tensor_type = tensor;
    return info;
}

static kiln_status export_graph(exporter *e, const kiln_graph *graph, Onnx__GraphProto **result);

static kiln_status export_attribute(exporter *e, const kiln_attribute *attribute,
                                    Onnx__NodeProto *node)
{
    Onnx__AttributeProto *proto =
        message_like(e, &onnx__attribute_proto__descriptor, attribute->origin);
    node->attribute[node->n_attribute++] = proto;
    proto->name = (char *)attribute->name;
    proto->has_type = true;
    proto->type = (Onnx__AttributeProto__AttributeType)attribute->kind;
    switch (attribute->kind) {
    case KILN_ATTRIBUTE_FLOAT:
        proto->has_f = true;
        proto->f = attribute->f;
        break;
    case KILN_ATTRIBUTE_INT:
        proto->has_i = true;
        proto->i = attribute->i;
        break;
    case KILN_ATTRIBUTE_STRING:
        proto->has_s = true;
        proto->s = (ProtobufCBinaryData){attribute->count, (uint8_t *)attribute->s};
        break;
    case KILN_ATTRIBUTE_FLOATS:
        proto->n_floats = attribute->count;
        proto->floats = (float *)attribute->floats;
        break;
    case KILN_ATTRIBUTE_INTS:
        proto->n_ints = attribute->count;
        proto->ints = (int64_t *)attribute->ints;
        break;
    case KILN_ATTRIBUTE_TENSOR:
        proto->t = export_tensor(e, attribute->tensor, proto->t);
        break;
    default:
        if (attribute->graph)
            return export_graph(e, attribute->graph, &proto->g);
    }
    return KILN_OK;
}

static bool is_ours(const char *domain)
{
    return domain && strcmp(domain, KILN_OP_DOMAIN) == 0;
}

static bool is_taken(const exporter *e, const char *name)
{
    KILN_EACH (function, e->functions)
        if (is_ours((*function)->domain) && strcmp((*function)->name, name) == 0)
            return true;
    return false;
}

static kiln_status find_variant(exporter *e, const kiln_op_spec *spec, kiln_variant *result)
{
    KILN_EACH (variant, e->variants) {
        if (kiln_op_spec_equal(variant->spec, spec)) {
            *result = *variant;
            return KILN_OK;
        }
    }
    const char *name;
    do
        name = kiln_arena_format(e->arena, "%s_%zu", kiln_op_family_of(spec->family)->name,
                                 ++e->serials[spec->family]);
    while (is_taken(e, name));
    KILN_TRY(kiln_variant_create(spec, name, e->out->model->opset, e->arena, result, e->err));
    KILN_ARENA_PUSH(e->arena, e->variants, *result);
    KILN_ARENA_PUSH(e->arena, e->functions, result->function);
    return KILN_OK;
}

static kiln_status export_call(exporter *e, const kiln_op_spec *spec, Onnx__NodeProto *proto)
{
    const kiln_op_family *family = kiln_op_family_of(spec->family);
    kiln_variant variant;
    KILN_TRY(find_variant(e, spec, &variant));
    proto->op_type = variant.function->name;
    proto->attribute = pointers(e, family->field_count + 1);

    kiln_attribute body = {KILN_OP_BODY_ATTRIBUTE, KILN_ATTRIBUTE_STRING, .s = variant.fingerprint,
                           .count = strlen(variant.fingerprint)};
    KILN_TRY(export_attribute(e, &body, proto));
    for (size_t i = 0; i < family->field_count; i++) {
        kiln_attribute field = kiln_field_to_attribute(spec, &family->fields[i], e->arena);
        if (kiln_op_has_field(spec, &family->fields[i]))
            KILN_TRY(export_attribute(e, &field, proto));
    }
    return KILN_OK;
}

static char **export_names(exporter *e, kiln_value *const values[], size_t count)
{
    char **names = pointers(e, count);
    for (size_t i = 0; i < count; i++)
        names[i] = values[i] ? (char *)values[i]->name : "";
    return names;
}

static kiln_status export_node(exporter *e, const kiln_node *node, Onnx__GraphProto *graph)
{
    Onnx__NodeProto *proto = message_like(e, &onnx__node_proto__descriptor, node->origin);
    graph->node[graph->n_node++] = proto;
    proto->name = *node->name ? (char *)node->name : NULL;
    proto->op_type = (char *)node->op_type;
    proto->domain = *node->domain ? (char *)node->domain : NULL;
    proto->n_input = node->inputs.count;
    proto->input = export_names(e, node->inputs.items, node->inputs.count);
    proto->n_output = node->outputs.count;
    proto->output = export_names(e, node->outputs.items, node->outputs.count);
    proto->n_attribute = 0;
    if (node->fused)
        return export_call(e, node->fused, proto);

    proto->attribute = pointers(e, node->attributes.count);
    KILN_EACH (attribute, node->attributes)
        KILN_TRY(export_attribute(e, attribute, proto));
    return KILN_OK;
}

static const char own_axes[] = "Its axes need not equal others that the inputs name alike.";

void kiln_value_declare_own_axes(kiln_value *value, const kiln_value *input)
{
    exporter e = {.out = &(kiln_export){.for_inference = true},
                  .arena = value->graph->model->arena};
    Onnx__ValueInfoProto *info = export_info(&e, input, true);
    for (int i = 0; i < input->type.rank; i++) {
        Onnx__TensorShapeProto__Dimension *dim = info->type->tensor_type->shape->dim[i];
        if (input->type.dims[i].symbol) {
            dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
            dim->dim_param = kiln_arena_format(e.arena, "%s.%d", value->name, i);
        }
    }
    info->doc_string = (char *)own_axes;
    value->info = info;
    value->type = input->type;
}

/* An inner value's declaration is kept only if it says something that inference cannot. */
static void export_inner_infos(exporter *e, const kiln_graph *graph, Onnx__GraphProto *proto)
{
    KILN_VECTOR(Onnx__ValueInfoProto *) infos = {0};
    for (const kiln_node *node = graph->first; node; node = node->next) {
        bool is_foreign = *node->domain && !node->fused;
        KILN_EACH (output, node->outputs) {
            const Onnx__ValueInfoProto *info = *output ? (*output)->info : NULL;
            bool is_declared = info || (is_foreign && *output && (*output)->type.dtype);
            if (is_declared && !(*output)->is_graph_output &&
                (is_foreign || info->doc_string || info->n_metadata_props))
                KILN_ARENA_PUSH(
                    e->arena, infos,
                    export_info(e, *output,
                                is_foreign ||
                                    (info->doc_string && strcmp(info->doc_string, own_axes) == 0)));
        }
    }
    proto->n_value_info = infos.count;
    proto->value_info = infos.items;
}

static kiln_status export_graph(exporter *e, const kiln_graph *graph, Onnx__GraphProto **result)
{
    Onnx__GraphProto *proto = *result =
        message_like(e, &onnx__graph_proto__descriptor, graph->origin);
    if (!proto->name || !*proto->name)
        proto->name = "graph";
    proto->n_input = proto->n_output = proto->n_initializer = proto->n_node = 0;

    proto->input = pointers(e, graph->inputs.count);
    KILN_EACH (value, graph->inputs)
        proto->input[proto->n_input++] = export_info(e, *value, true);
    proto->output = pointers(e, graph->outputs.count);
    KILN_EACH (value, graph->outputs)
        proto->output[proto->n_output++] =
            export_info(e, *value, !e->out->for_inference || !(*value)->producer);
    export_inner_infos(e, graph, proto);

    proto->initializer = pointers(e, graph->initializers.count);
    KILN_EACH (value, graph->initializers) {
        if (e->out->for_inference && (*value)->is_graph_input && !(*value)->constant)
            continue;
        Onnx__TensorProto *tensor = export_tensor(e, (*value)->constant, (*value)->tensor);
        tensor->name = (char *)(*value)->name;
        proto->initializer[proto->n_initializer++] = tensor;
    }

    size_t node_count = 0;
    for (const kiln_node *node = graph->first; node; node = node->next)
        node_count++;
    proto->node = pointers(e, node_count);
    for (const kiln_node *node = graph->first; node; node = node->next)
        KILN_TRY(export_node(e, node, proto));
    return KILN_OK;
}

/* The file's ai.kiln functions are written afresh, unless something other than a fused node may
 * call them. */
static void keep_foreign_functions(exporter *e)
{
    const kiln_model *model = e->out->model;
    bool keep_all = false;
    KILN_EACH_NODE (node, model)
        keep_all |= *node->domain && !node->fused;
    for (size_t i = 0; i < model->origin->n_functions; i++) {
        Onnx__FunctionProto *function = model->origin->functions[i];
        if (function->name && (keep_all || !is_ours(function->domain)))
            KILN_ARENA_PUSH(e->arena, e->functions, function);
    }
}

static Onnx__OperatorSetIdProto *opset_import(exporter *e, const char *domain, int64_t version)
{
    Onnx__OperatorSetIdProto *opset =
        message_like(e, &onnx__operator_set_id_proto__descriptor, NULL);
    opset->domain = (char *)domain;
    opset->has_version = true;
    opset->version = version;
    return opset;
}

static void export_opsets(exporter *e, Onnx__ModelProto *proto)
{
    const kiln_model *model = e->out->model;
    proto->opset_import = pointers(e, proto->n_opset_import + 3);
    proto->n_opset_import = 0;
    if (model->opset)
        proto->opset_import[proto->n_opset_import++] = opset_import(e, "", model->opset);

    bool imports_ours = false, lacks_contrib = false;
    KILN_EACH_NODE (node, model)
        lacks_contrib |= strcmp(node->domain, KILN_CONTRIB_DOMAIN) == 0;
    for (size_t i = 0; i < model->origin->n_opset_import; i++) {
        Onnx__OperatorSetIdProto *opset = model->origin->opset_import[i];
        imports_ours |= is_ours(opset->domain);
        lacks_contrib &= !opset->domain || strcmp(opset->domain, KILN_CONTRIB_DOMAIN) != 0;
        if (!kiln_is_standard_domain(opset->domain))
            proto->opset_import[proto->n_opset_import++] = opset;
    }
    if (lacks_contrib)
        proto->opset_import[proto->n_opset_import++] = opset_import(e, KILN_CONTRIB_DOMAIN, 1);
    if (e->variants.count && !imports_ours)
        proto->opset_import[proto->n_opset_import++] =
            opset_import(e, KILN_OP_DOMAIN, KILN_OP_DOMAIN_VERSION);
}

kiln_status kiln_export_model(kiln_export *export, kiln_error *err)
{
    exporter e = {.out = export, .arena = export->arena, .err = err};
    const kiln_model *model = export->model;
    Onnx__ModelProto *proto = &export->proto;
    *proto = *model->origin;
    keep_foreign_functions(&e);
    KILN_TRY(export_graph(&e, model->graph, &proto->graph));
    export_opsets(&e, proto);
    proto->n_functions = e.functions.count;
    proto->functions = e.functions.items;

    /* A later version than the opset needs would only keep older runtimes from loading the file. */
    int64_t most = kiln_ir_version_for(model->opset);
    int64_t least = model->opset >= KILN_OP_MIN_OPSET ? most : LEAST_IR_VERSION;
    proto->has_ir_version = true;
    proto->ir_version = KILN_MIN(KILN_MAX(proto->ir_version, least), most);
    return KILN_OK;
}
