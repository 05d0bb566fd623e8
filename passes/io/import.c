/* From messages to the IR. */

#include "passes/io/proto.h"
#include "passes/weight_file.h"

/* The file's names in one graph. The IR's can differ, since sibling subgraphs may share names. */
typedef struct scope {
    kiln_graph *graph;
    kiln_map values;
    const struct scope *outer;
} scope;

static const char *text_of(const char *text)
{
    return text ? text : "";
}

static kiln_value *look_up(const scope *s, const char *name)
{
    kiln_value *value = NULL;
    for (; s && !value; s = s->outer)
        value = kiln_map_get(&s->values, name);
    return value;
}

static kiln_status define(scope *s, const char *name, kiln_value **value, kiln_error *err)
{
    if (!name || !*name)
        return kiln_fail(err, KILN_ERR_INPUT, "an input or initialiser has no name");
    if (kiln_map_get(&s->values, name))
        return kiln_fail(err, KILN_ERR_INPUT, "the value '%s' is defined twice", name);
    *value = kiln_value_create(s->graph, name);
    kiln_map_put(&s->values, name, *value);
    return KILN_OK;
}

static kiln_status check_rank(const char *name, size_t rank, kiln_error *err)
{
    if (rank > KILN_MAX_RANK)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "'%s' has rank %zu, past the limit of %d; merge some of its axes", name,
                         rank, KILN_MAX_RANK);
    return KILN_OK;
}

static size_t declared_rank(const Onnx__ValueInfoProto *info)
{
    bool is_tensor = info->type && info->type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    return is_tensor && info->type->tensor_type->shape ? info->type->tensor_type->shape->n_dim : 0;
}

void kiln_import_type(kiln_value *value, const Onnx__ValueInfoProto *info)
{
    if (!info->type || info->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return;
    const Onnx__TypeProto__Tensor *type = info->type->tensor_type;
    int rank = type->shape && type->shape->n_dim <= KILN_MAX_RANK ? (int)type->shape->n_dim : -1;
    kiln_dim dims[KILN_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        const Onnx__TensorShapeProto__Dimension *dim = type->shape->dim[i];
        dims[i] = (kiln_dim){-1, NULL};
        if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE)
            dims[i].size = KILN_MAX(dim->dim_value, -1);
        else if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM &&
                 *dim->dim_param)
            dims[i].symbol = kiln_arena_strdup(value->graph->model->arena, dim->dim_param);
    }
    kiln_value_set_type(value, (kiln_dtype)type->elem_type, rank, dims);
}

void kiln_input_unfreeze(kiln_value *input)
{
    input->constant = NULL;
    kiln_import_type(input, input->info);
}

typedef struct {
    const void *items;
    size_t count, item_bytes;
} element_list;

/* The list that holds a tensor's elements when it has no raw data. */
static element_list list_of(const Onnx__TensorProto *proto)
{
    switch (proto->data_type) {
    case KILN_FLOAT32:
        return (element_list){proto->float_data, proto->n_float_data, 4};
    case KILN_FLOAT64:
        return (element_list){proto->double_data, proto->n_double_data, 8};
    case KILN_INT64:
        return (element_list){proto->int64_data, proto->n_int64_data, 8};
    case KILN_UINT32:
    case KILN_UINT64:
        return (element_list){proto->uint64_data, proto->n_uint64_data, 8};
    default:
        return (element_list){proto->int32_data, proto->n_int32_data, 4};
    }
}

/* Gives NULL for a type that Kiln only carries along. */
static kiln_status import_tensor(kiln_model *model, const Onnx__TensorProto *proto,
                                 const kiln_tensor **result, kiln_error *err)
{
    size_t count, element_bytes = kiln_dtype_size((kiln_dtype)proto->data_type);
    *result = NULL;
    KILN_TRY(check_rank(text_of(proto->name), proto->n_dims, err));
    if (!kiln_dims_checked_count(proto->dims, proto->n_dims, &count))
        return kiln_fail(err, KILN_ERR_INPUT, "the tensor '%s' has an impossible shape",
                         text_of(proto->name));
    if (!element_bytes)
        return KILN_OK;

    element_list list = list_of(proto);
    size_t held_bytes = proto->has_raw_data ? proto->raw_data.len : list.count * element_bytes;
    if (held_bytes != count * element_bytes)
        return kiln_fail(
            err, KILN_ERR_INPUT, "the tensor '%s' holds %zu bytes, but %s %s takes %zu",
            text_of(proto->name), held_bytes, kiln_dtype_name((kiln_dtype)proto->data_type),
            kiln_dims_text(proto->dims, (int)proto->n_dims).text, count * element_bytes);

    kiln_tensor *tensor = kiln_arena_alloc(model->arena, 1, sizeof *tensor);
    *tensor = (kiln_tensor){(kiln_dtype)proto->data_type, (int)proto->n_dims, {0}, NULL};
    for (int i = 0; i < tensor->rank; i++)
        tensor->dims[i] = proto->dims[i];
    if (proto->has_raw_data && count) {
        tensor->data = proto->raw_data.data;
    } else {
        tensor->data = kiln_model_store(model, NULL, held_bytes);
        for (size_t i = 0; i < count; i++)
            memcpy((char *)tensor->data + i * element_bytes,
                   (const char *)list.items + i * list.item_bytes, element_bytes);
    }
    *result = tensor;
    return KILN_OK;
}

static kiln_status import_initializer(scope *s, const Onnx__TensorProto *proto, kiln_error *err)
{
    kiln_value *value = kiln_map_get(&s->values, text_of(proto->name));
    if (!value || value->tensor)
        KILN_TRY(define(s, proto->name, &value, err));
    const kiln_tensor *tensor;
    KILN_TRY(import_tensor(s->graph->model, proto, &tensor, err));
    value->tensor = proto;
    if (tensor) {
        kiln_value_make_constant(value, tensor);
    } else {
        value->type.dtype = (kiln_dtype)proto->data_type;
        KILN_ARENA_PUSH(s->graph->model->arena, s->graph->initializers, value);
    }
    return KILN_OK;
}

/* Sets `*dense` unless the tensor is better left sparse: tiny parts of it are set, or it is of a
 * type that Kiln only carries along. */
static kiln_status densify(kiln_model *model, const Onnx__SparseTensorProto *sparse,
                           Onnx__TensorProto **dense, kiln_error *err)
{
    enum { MAX_GROWTH = 64 };
    const kiln_tensor *values, *indices = NULL;
    size_t count;
    KILN_TRY(import_tensor(model, sparse->values, &values, err));
    if (sparse->indices)
        KILN_TRY(import_tensor(model, sparse->indices, &indices, err));
    if (!values || !indices || kiln_dtype_is_float(indices->dtype) ||
        !kiln_dims_checked_count(sparse->dims, sparse->n_dims, &count) ||
        count / MAX_GROWTH > kiln_tensor_count(values))
        return KILN_OK;

    /* Each value has one flat index, or one for each axis. */
    size_t axes = indices->rank == 2 ? sparse->n_dims : 1, size = kiln_dtype_size(values->dtype);
    bool fits = kiln_tensor_count(indices) == kiln_tensor_count(values) * axes;
    uint8_t *data = kiln_model_store(model, NULL, count * size);
    for (size_t i = 0; fits && i < kiln_tensor_count(values); i++) {
        size_t at = 0;
        for (size_t axis = 0; axis < axes; axis++) {
            size_t index = (size_t)kiln_tensor_get_int(indices, i * axes + axis);
            size_t end = indices->rank == 2 ? (size_t)sparse->dims[axis] : count;
            fits &= index < end;
            at = at * end + index;
        }
        if (fits)
            memcpy(data + at * size, (const uint8_t *)values->data + i * size, size);
    }
    if (!fits)
        return kiln_fail(err, KILN_ERR_INPUT, "the indices of the sparse tensor '%s' do not fit it",
                         text_of(sparse->values->name));
    *dense = kiln_arena_copy(model->arena, sparse->values, 1, sizeof **dense);
    (*dense)->n_dims = sparse->n_dims;
    (*dense)->dims = sparse->dims;
    (*dense)->has_raw_data = true;
    (*dense)->raw_data = (ProtobufCBinaryData){count * size, data};
    return KILN_OK;
}

/* Inputs and initialisers. */
static kiln_status import_sources(scope *s, Onnx__GraphProto *proto, kiln_error *err)
{
    kiln_value *value = NULL;
    for (size_t i = 0; i < proto->n_input; i++) {
        KILN_TRY(define(s, proto->input[i]->name, &value, err));
        KILN_TRY(check_rank(value->name, declared_rank(proto->input[i]), err));
        value->is_graph_input = true;
        value->info = proto->input[i];
        kiln_import_type(value, value->info);
        KILN_ARENA_PUSH(s->graph->model->arena, s->graph->inputs, value);
    }
    for (size_t i = 0; i < proto->n_initializer; i++)
        KILN_TRY(import_initializer(s, proto->initializer[i], err));
    size_t kept = 0;
    for (size_t i = 0; i < proto->n_sparse_initializer; i++) {
        Onnx__SparseTensorProto *sparse = proto->sparse_initializer[i];
        Onnx__TensorProto *dense = NULL;
        if (sparse->values)
            KILN_TRY(densify(s->graph->model, sparse, &dense, err));
        if (dense) {
            KILN_TRY(import_initializer(s, dense, err));
            continue;
        }
        KILN_TRY(define(s, sparse->values ? sparse->values->name : NULL, &value, err));
        sparse->values->name = (char *)value->name;
        value->tensor = sparse->values;
        proto->sparse_initializer[kept++] = sparse;
    }
    proto->n_sparse_initializer = kept;
    return KILN_OK;
}

static kiln_status import_graph(kiln_model *model, const scope *outer, kiln_node *owner,
                                Onnx__GraphProto *proto, kiln_graph **graph, kiln_error *err);

static kiln_status import_attribute(const scope *s, kiln_node *node,
                                    const Onnx__AttributeProto *proto, kiln_error *err)
{
    kiln_model *model = s->graph->model;
    kiln_attribute own = {.name = text_of(proto->name),
                          .kind = (kiln_attribute_kind)proto->type,
                          .f = proto->f,
                          .i = proto->i,
                          .origin = proto};
    if (own.kind == KILN_ATTRIBUTE_STRING) {
        own.count = proto->s.len;
        own.s = kiln_arena_grow(model->arena, proto->s.data, own.count, own.count + 1, 1);
    } else if (own.kind == KILN_ATTRIBUTE_FLOATS) {
        own.floats = proto->floats;
        own.count = proto->n_floats;
    } else if (own.kind == KILN_ATTRIBUTE_INTS) {
        own.ints = proto->ints;
        own.count = proto->n_ints;
    } else if (own.kind == KILN_ATTRIBUTE_TENSOR && proto->t) {
        KILN_TRY(import_tensor(model, proto->t, &own.tensor, err));
    } else if (own.kind == KILN_ATTRIBUTE_GRAPH && proto->g) {
        KILN_TRY(import_graph(model, s, node, proto->g, &own.graph, err));
    }
    KILN_ARENA_PUSH(model->arena, node->attributes, own);
    return KILN_OK;
}

/* All outputs are defined before any input is looked up, since a file's nodes may be unsorted. */
static kiln_status import_nodes(scope *s, const Onnx__GraphProto *proto, kiln_error *err)
{
    for (size_t i = 0; i < proto->n_node; i++) {
        const Onnx__NodeProto *origin = proto->node[i];
        kiln_node *node =
            kiln_node_create(s->graph, NULL, text_of(origin->op_type), origin->name, 0, NULL);
        node->origin = origin;
        if (strcmp(text_of(origin->domain), "ai.onnx") != 0)
            node->domain = text_of(origin->domain);
        for (size_t j = 0; j < origin->n_output; j++) {
            kiln_value *output = NULL;
            if (*origin->output[j])
                KILN_TRY(define(s, origin->output[j], &output, err));
            kiln_node_set_output(node, j, output);
        }
    }
    for (kiln_node *node = s->graph->first; node; node = node->next) {
        for (size_t j = 0; j < node->origin->n_input; j++) {
            const char *name = node->origin->input[j];
            kiln_value *input = look_up(s, name);
            if (*name && !input)
                return kiln_fail(err, KILN_ERR_INPUT, "%s '%s' reads '%s', which nothing defines",
                                 node->op_type, node->name, name);
            kiln_node_set_input(node, j, input);
        }
        for (size_t j = 0; j < node->origin->n_attribute; j++)
            KILN_TRY(import_attribute(s, node, node->origin->attribute[j], err));
    }
    return KILN_OK;
}

static kiln_status import_outputs(const scope *s, const Onnx__GraphProto *proto, kiln_error *err)
{
    /* Declared types are believed only where inference cannot know better: they are often stale. */
    for (size_t i = 0; i < proto->n_value_info; i++) {
        kiln_value *value = kiln_map_get(&s->values, text_of(proto->value_info[i]->name));
        if (!value || !value->producer)
            continue;
        value->info = proto->value_info[i];
        if (*value->producer->domain)
            kiln_import_type(value, value->info);
    }
    for (size_t i = 0; i < proto->n_output; i++) {
        const Onnx__ValueInfoProto *info = proto->output[i];
        kiln_value *value = look_up(s, text_of(info->name));
        if (!value)
            return kiln_fail(err, KILN_ERR_INPUT, "nothing computes the output '%s'",
                             text_of(info->name));
        if (value->graph != s->graph)
            value = kiln_node_emit(s->graph, NULL, "Identity", value->type.dtype, 1, &value);
        value->is_graph_output = true;
        if (!value->is_graph_input)
            value->info = info;
        if (value->producer)
            kiln_import_type(value, info);
        KILN_ARENA_PUSH(s->graph->model->arena, s->graph->outputs, value);
    }
    return KILN_OK;
}

static kiln_status import_graph(kiln_model *model, const scope *outer, kiln_node *owner,
                                Onnx__GraphProto *proto, kiln_graph **graph, kiln_error *err)
{
    *graph = kiln_arena_alloc(model->arena, 1, sizeof **graph);
    **graph = (kiln_graph){.model = model, .owner = owner, .origin = proto};
    scope s = {.graph = *graph, .outer = outer};
    kiln_status status = import_sources(&s, proto, err);
    if (status == KILN_OK)
        status = import_nodes(&s, proto, err);
    if (status == KILN_OK)
        status = import_outputs(&s, proto, err);
    if (status == KILN_OK)
        status = kiln_graph_sort(*graph, err);
    kiln_map_free(&s.values);
    return status;
}

kiln_status kiln_import(kiln_model *model, Onnx__ModelProto *proto, kiln_error *err)
{
    KILN_TRY(kiln_check_calls(proto, err));
    model->origin = proto;
    model->opset = 0;
    for (size_t i = 0; i < proto->n_opset_import; i++) {
        const Onnx__OperatorSetIdProto *set = proto->opset_import[i];
        if (set->version < 0 || set->version > INT32_MAX)
            return kiln_fail(err, KILN_ERR_INPUT, "there is no opset %lld; export the model again",
                             (long long)set->version);
        if (kiln_is_standard_domain(set->domain))
            model->opset = set->version;
    }
    KILN_TRY(import_graph(model, NULL, NULL, proto->graph, &model->graph, err));
    kiln_recognise_fused_nodes(model);
    return KILN_OK;
}
