/* Which standard nodes run on the GPU: all that can, except shape arithmetic.
 *
 * A node is shape arithmetic if it depends on no activation's values, and its result is wanted on
 * the host, say as the shape of a Reshape. On the GPU, that result would have to be waited for. */
#include "common/map.h"
#include "kernels/cuda/provider/nodes.h"

typedef struct placed_node placed_node;

typedef struct {
    placed_node *producer; /* NULL for what comes from outside the graph's nodes. */
    bool is_variable;      /* Present, and not a constant. */
} operand;

struct placed_node {
    const OrtNode *node;
    const char *op_type;
    const kiln_standard_op *op; /* NULL if the GPU cannot run it. */
    bool is_fused, is_shape;
    operand *inputs;
    size_t input_count;
    bool ignores_activations, is_wanted_on_host, stays_on_host;
};

static const char *name_of(const OrtValueInfo *value)
{
    const char *name = "";
    return value && kiln_ort_ok(kiln_ort->GetValueInfoName(value, &name)) ? name : "";
}

/* Sets the type and the rank. False for what is no tensor, or one of an unknown type. */
static bool describe(const OrtValueInfo *value, kiln_tensor *tensor)
{
    const OrtTypeInfo *type;
    const OrtTensorTypeAndShapeInfo *info = NULL;
    ONNXTensorElementDataType element;
    size_t rank;
    if (!kiln_ort_ok(kiln_ort->GetValueInfoTypeInfo(value, &type)) || !type ||
        !kiln_ort_ok(kiln_ort->CastTypeInfoToTensorInfo(type, &info)) || !info ||
        !kiln_ort_ok(kiln_ort->GetTensorElementType(info, &element)) ||
        !kiln_ort_ok(kiln_ort->GetDimensionsCount(info, &rank)))
        return false;
    tensor->dtype = (kiln_dtype)element;
    tensor->rank = kiln_ort->TensorTypeAndShape_HasShape(info) ? (int)rank : -1;
    return tensor->dtype && rank <= KILN_MAX_RANK;
}

static bool op_takes(const placed_node *p, const OrtValueInfo *const *values, size_t output_count)
{
    kiln_attribute_value attributes[KILN_ATTRIBUTE_COUNT] = {0};
    kiln_tensor *inputs =
        kiln_alloc(KILN_MAX(p->input_count, KILN_STANDARD_MIN_INPUTS), sizeof *inputs);
    bool takes = kiln_cuda_attributes_of_node(p->node, attributes);
    for (size_t i = 0; i < p->input_count + output_count; i++) {
        bool is_present = name_of(values[i])[0];
        if (i >= p->input_count ? !is_present : is_present && !describe(values[i], &inputs[i]))
            takes = false;
    }
    takes = takes && p->op->takes(&(kiln_standard_call){.op = p->op,
                                                        .attributes = attributes,
                                                        .inputs = inputs,
                                                        .input_count = p->input_count,
                                                        .output_count = output_count});
    free(inputs);
    return takes;
}

/* `values` holds the inputs and then the outputs. */
static void link_node(placed_node *p, const OrtValueInfo *const *values, size_t output_count,
                      kiln_map *producers)
{
    p->inputs = kiln_alloc(p->input_count, sizeof *p->inputs);
    for (size_t i = 0; i < p->input_count; i++) {
        bool is_constant = true;
        if (name_of(values[i])[0])
            kiln_ort_ok(kiln_ort->ValueInfo_IsConstantInitializer(values[i], &is_constant));
        p->inputs[i] = (operand){kiln_map_get(producers, name_of(values[i])), !is_constant};
    }
    for (size_t i = p->input_count; i < p->input_count + output_count; i++)
        if (name_of(values[i])[0])
            kiln_map_put(producers, name_of(values[i]), p);
}

static OrtStatus *read_node(placed_node *p, OrtEpGraphSupportInfo *support, kiln_map *producers)
{
    const char *domain;
    const OrtKernelDef *kernel = NULL;
    size_t output_count, implicit_count;
    KILN_ORT_TRY(kiln_ort->Node_GetDomain(p->node, &domain));
    KILN_ORT_TRY(kiln_ort->Node_GetOperatorType(p->node, &p->op_type));
    KILN_ORT_TRY(kiln_ort->Node_GetNumInputs(p->node, &p->input_count));
    KILN_ORT_TRY(kiln_ort->Node_GetNumOutputs(p->node, &output_count));
    KILN_ORT_TRY(kiln_ort->Node_GetNumImplicitInputs(p->node, &implicit_count));
    KILN_ORT_TRY(kiln_ort_ep->EpGraphSupportInfo_LookUpKernel(support, p->node, &kernel));
    p->is_fused = strcmp(domain, KILN_OP_DOMAIN) == 0;
    p->op = kernel && !p->is_fused ? kiln_standard_op_find(p->op_type) : NULL;
    p->is_shape = p->op && p->op->has_host_output;

    const OrtValueInfo **values = kiln_alloc(p->input_count + output_count, sizeof *values);
    OrtStatus *status = kiln_ort->Node_GetInputs(p->node, values, p->input_count);
    if (!status)
        status = kiln_ort->Node_GetOutputs(p->node, values + p->input_count, output_count);
    if (!status) {
        link_node(p, values, output_count, producers);
        p->op = p->op && op_takes(p, values, output_count) ? p->op : NULL;
        p->ignores_activations = !p->is_fused && implicit_count == 0;
        for (const operand *in = p->inputs; in < p->inputs + p->input_count && !p->is_shape; in++)
            if (in->producer ? !in->producer->ignores_activations : in->is_variable)
                p->ignores_activations = false;
    }
    free((void *)values);
    return status;
}

/* The nodes are in topological order. */
static void place(placed_node *nodes, size_t count)
{
    for (size_t index = count; index-- > 0;) {
        placed_node *p = &nodes[index];
        bool is_shape_arithmetic = p->ignores_activations && p->is_wanted_on_host && !p->is_shape;
        p->stays_on_host = !p->is_fused && (!p->op || is_shape_arithmetic);
        for (size_t i = 0; i < p->input_count; i++) {
            bool is_host_slot =
                p->op && i < KILN_STANDARD_MIN_INPUTS && p->op->host_inputs >> i & 1;
            if (p->inputs[i].producer && (p->stays_on_host || is_host_slot))
                p->inputs[i].producer->is_wanted_on_host = true;
        }
    }
    /* The shape of a tensor on the host is no reason to upload it. */
    for (placed_node *p = nodes; p < nodes + count; p++) {
        const placed_node *source = p->is_shape ? p->inputs[0].producer : NULL;
        if (source && (source->stays_on_host || source->is_shape))
            p->stays_on_host = true;
    }
}

static void count_host_ops(kiln_cuda_session *session, const placed_node *nodes, size_t count)
{
    json_object_clear(session->host_ops);
    for (const placed_node *p = nodes; p < nodes + count; p++) {
        if (!p->stays_on_host || p->ignores_activations)
            continue;
        json_int_t so_far = json_integer_value(json_object_get(session->host_ops, p->op_type));
        json_object_set_new(session->host_ops, p->op_type, json_integer(so_far + 1));
    }
}

OrtStatus *kiln_cuda_claim_standard_nodes(void *session, const OrtGraph *graph,
                                          const OrtNode *const *nodes, size_t count,
                                          OrtEpGraphSupportInfo *support)
{
    const OrtNode *parent;
    KILN_ORT_TRY(kiln_ort->Graph_GetParentNode(graph, &parent));
    placed_node *placed = kiln_alloc(count, sizeof *placed);
    kiln_map producers = {0};
    OrtStatus *status = NULL;
    for (size_t i = 0; i < count && !status; i++) {
        placed[i].node = nodes[i];
        status = read_node(&placed[i], support, &producers);
    }
    if (!status)
        place(placed, count);
    if (!status && !parent)
        count_host_ops(session, placed, count);
    for (size_t i = 0; i < count; i++) {
        if (!status && placed[i].op && !placed[i].stays_on_host)
            status = kiln_ort_ep->EpGraphSupportInfo_AddSingleNode(support, nodes[i]);
        free(placed[i].inputs);
    }
    kiln_map_free(&producers);
    free(placed);
    return status;
}
