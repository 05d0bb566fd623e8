#include "passes/repair/widen.h"

#include <string.h>

#include "common/numbers.h"
#include "passes/emit.h"
#include "passes/float/float.h"
#include "passes/onnx.h"
#include "passes/weight_file.h"

enum { LEAST_WEIGHT_ELEMENTS = 1024 };

static const char *const type_attributes[] = {
    "dtype", "output_datatype",   "output_dtype", "precision",
    "to",    "softmax_precision", "stash_type",   NULL};

typedef KILN_VECTOR(kiln_graph *) graph_list;

/* The model's arena holds the list. */
static graph_list list_graphs(const kiln_model *model)
{
    graph_list graphs = {0};
    KILN_ARENA_PUSH(model->arena, graphs, model->graph);
    KILN_EACH_NODE (node, model)
        KILN_EACH (attribute, node->attributes)
            if (attribute->graph)
                KILN_ARENA_PUSH(model->arena, graphs, attribute->graph);
    return graphs;
}

static bool reads(const kiln_node *node, kiln_dtype dtype)
{
    KILN_EACH (input, node->inputs)
        if (*input && (*input)->type.dtype == dtype)
            return true;
    return false;
}

static bool names_type(const kiln_attribute *attribute, kiln_dtype dtype)
{
    return attribute->kind == KILN_ATTRIBUTE_INT && attribute->i == dtype &&
           kiln_name_index(type_attributes, attribute->name) >= 0;
}

/* This needs no inference. */
static bool mentions(const kiln_model *model, kiln_dtype dtype)
{
    KILN_EACH_NODE (node, model) {
        if (reads(node, dtype))
            return true;
        KILN_EACH (attribute, node->attributes)
            if (names_type(attribute, dtype) ||
                (attribute->tensor && attribute->tensor->dtype == dtype))
                return true;
    }
    return false;
}

/* A few steps in fp16 between fp32 layers may be there for their rounding, and stay. The runtime
 * has no arithmetic in bf16, so any of that counts. */
static bool computes_in(const kiln_model *model, kiln_dtype dtype)
{
    KILN_EACH_NODE (node, model) {
        bool is_layer =
            *node->domain || kiln_node_is_among(node, "Attention Conv ConvTranspose "
                                                      "Einsum GRU Gemm LSTM MatMul RNN");
        bool lacks_kernel = dtype == KILN_BFLOAT16 && !kiln_node_is(node, "Cast") &&
                            !kiln_mixed_supports(node, dtype);
        if (reads(node, dtype) && (is_layer || lacks_kernel))
            return true;
    }
    return false;
}

/* A sequence or an optional declares the type of its elements where no value does. */
static bool has_container_ports(const kiln_model *model)
{
    bool uses_containers = false, has_untyped_port = false;
    KILN_EACH_NODE (node, model)
        uses_containers |= strstr(node->op_type, "Sequence") || strstr(node->op_type, "Optional");
    graph_list graphs = list_graphs(model);
    KILN_EACH (graph, graphs) {
        KILN_EACH (port, (*graph)->inputs)
            has_untyped_port |= !(*port)->type.dtype;
        KILN_EACH (port, (*graph)->outputs)
            has_untyped_port |= !(*port)->type.dtype;
    }
    return uses_containers && has_untyped_port;
}

/* Notes the reason if not. */
static bool can_widen(kiln_model *model, kiln_dtype dtype)
{
    const char *name = kiln_dtype_name(dtype);
    KILN_EACH_NODE (node, model) {
        bool is_custom = *node->domain && strcmp(node->domain, KILN_CONTRIB_DOMAIN) != 0;
        if (is_custom && (reads(node, dtype) || reads(node, KILN_DTYPE_UNKNOWN)))
            return kiln_model_note(model, "repair", node,
                                   "%s may take only %s, so the model stays in that type",
                                   node->op_type, name);
    }
    return !has_container_ports(model) ||
           kiln_model_note(
               model, "repair", NULL,
               "a graph takes or gives a sequence or an optional, so the model stays in %s", name);
}

static float widened(uint16_t bits, kiln_dtype dtype)
{
    return dtype == KILN_FLOAT16 ? kiln_fp16_to_float(bits) : kiln_bf16_to_float(bits);
}

static const kiln_tensor *widen_tensor(kiln_model *model, const kiln_tensor *narrow)
{
    size_t count = kiln_tensor_count(narrow);
    float *data = kiln_model_store(model, NULL, count * sizeof *data);
    for (size_t i = 0; i < count; i++)
        data[i] = widened(((const uint16_t *)narrow->data)[i], narrow->dtype);
    kiln_model_release_pages(model);
    kiln_tensor wide = kiln_tensor_like(narrow, KILN_FLOAT32, data);
    return kiln_arena_copy(model->arena, &wide, 1, sizeof wide);
}

static void retype(kiln_value *value, kiln_dtype dtype)
{
    if (value && value->type.dtype == dtype)
        value->type.dtype = KILN_FLOAT32;
}

static void widen_node(kiln_node *node, kiln_dtype dtype)
{
    KILN_EACH (attribute, node->attributes) {
        if (names_type(attribute, dtype))
            attribute->i = KILN_FLOAT32;
        if (attribute->tensor && attribute->tensor->dtype == dtype)
            attribute->tensor = widen_tensor(node->graph->model, attribute->tensor);
    }
    KILN_EACH (output, node->outputs)
        retype(*output, dtype);
}

/* For a value that must keep its type, and that no node computes. */
static void cast_source(kiln_value *source)
{
    kiln_value *wide = kiln_value_create(source->graph, source->name);
    kiln_value_set_type(wide, KILN_FLOAT32, source->type.rank, source->type.dims);
    kiln_value_replace_uses(source, wide);
    kiln_node *cast =
        kiln_node_create(source->graph, source->graph->first, "Cast", "widen", 1, &source);
    kiln_node_set_int(cast, "to", KILN_FLOAT32);
    kiln_node_set_output(cast, 0, wide);
}

static void cast_result(kiln_value *result, kiln_dtype dtype)
{
    kiln_node *producer = result->producer;
    size_t slot = 0;
    while (producer->outputs.items[slot] != result)
        slot++;
    kiln_value *wide = kiln_value_create(result->graph, result->name);
    wide->type = result->type;
    kiln_value_replace_uses(result, wide);
    kiln_node_set_output(producer, slot, wide);
    kiln_node *cast = kiln_node_create(result->graph, NULL, "Cast", "narrow", 1, &wide);
    kiln_node_set_int(cast, "to", dtype);
    kiln_node_set_output(cast, 0, result);
    result->type.dtype = dtype;
}

static void widen_sources(kiln_graph *graph, kiln_dtype dtype)
{
    KILN_EACH (input, graph->inputs) {
        if (graph->owner)
            retype(*input, dtype);
        else if ((*input)->type.dtype == dtype)
            cast_source(*input);
    }
    KILN_EACH (entry, graph->initializers) {
        kiln_value *value = *entry;
        bool is_port = !graph->owner && (value->is_graph_input || value->is_graph_output);
        if (value->constant && value->constant->dtype == dtype && !is_port) {
            value->constant = widen_tensor(graph->model, value->constant);
            value->type.dtype = KILN_FLOAT32;
        } else if (value->type.dtype == dtype && !value->is_graph_input) {
            cast_source(value);
        }
    }
}

static void widen(kiln_model *model, kiln_dtype dtype)
{
    KILN_VECTOR(kiln_value *) results = {0};
    KILN_EACH (output, model->graph->outputs)
        if ((*output)->type.dtype == dtype && (*output)->producer)
            KILN_ARENA_PUSH(model->arena, results, *output);
    KILN_EACH_NODE (node, model)
        widen_node(node, dtype);
    graph_list graphs = list_graphs(model);
    KILN_EACH (graph, graphs)
        widen_sources(*graph, dtype);
    KILN_EACH (result, results)
        if ((*result)->type.dtype != dtype) /* A graph may list an output twice. */
            cast_result(*result, dtype);
}

kiln_status kiln_model_widen(kiln_model *model, kiln_dtype dtype, bool *is_widened, kiln_error *err)
{
    *is_widened = false;
    if (!mentions(model, dtype))
        return KILN_OK;
    KILN_TRY(kiln_model_inline_functions(model, err));
    KILN_TRY(kiln_model_check_operands(model, err));
    KILN_TRY(kiln_model_infer_shapes(model, err));
    if (!computes_in(model, dtype) || !can_widen(model, dtype))
        return KILN_OK;
    widen(model, dtype);
    *is_widened = true;
    return kiln_model_check(model, err);
}

static uint16_t narrowed(float value, kiln_dtype dtype)
{
    return dtype == KILN_FLOAT16 ? kiln_fp16_from_float(value) : kiln_bf16_from_float(value);
}

/* A kernel takes a node only if its weights are constants, and no CPU kernel takes a Linear. */
static bool can_narrow(const kiln_value *weight, kiln_dtype dtype)
{
    if (!kiln_is_float_constant(weight) || weight->is_graph_output ||
        kiln_tensor_count(weight->constant) < LEAST_WEIGHT_ELEMENTS)
        return false;
    KILN_EACH (use, weight->uses)
        if (use->node->fused && !kiln_node_is_fused(use->node, KILN_FAMILY_LINEAR))
            return false;
    const float *data = weight->constant->data;
    for (size_t i = 0, count = kiln_tensor_count(weight->constant); i < count; i++)
        if (widened(narrowed(data[i], dtype), dtype) != data[i])
            return false;
    return weight->constant->rank >= 2;
}

static void narrow(kiln_value *weight, kiln_dtype dtype)
{
    const kiln_tensor *wide = weight->constant;
    kiln_value *stored =
        kiln_constant_derive(weight, kiln_dtype_name(dtype), kiln_tensor_like(wide, dtype, NULL));
    for (size_t i = 0, count = kiln_tensor_count(wide); i < count; i++)
        ((uint16_t *)stored->constant->data)[i] = narrowed(((const float *)wide->data)[i], dtype);
    kiln_value_replace_uses(
        weight, kiln_cast_value(weight->graph, weight->graph->first, stored, KILN_FLOAT32));
}

void kiln_model_narrow_exact_weights(kiln_model *model, kiln_dtype dtype)
{
    graph_list graphs = list_graphs(model);
    KILN_EACH (graph, graphs)
        for (size_t i = 0, count = (*graph)->initializers.count; i < count; i++)
            if (can_narrow((*graph)->initializers.items[i], dtype))
                narrow((*graph)->initializers.items[i], dtype);
    kiln_model_prune(model);
}
