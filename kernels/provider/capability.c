/* Which nodes the provider takes. The runtime inlines the bodies of the fused nodes that it leaves.
 * It asks several times, so nothing here has a side effect beyond telling the listener. */
#include <string.h>

#include "common/files.h"
#include "kernels/provider/glue.h"

static _Thread_local struct {
    kiln_claim_listener *hear;
    void *context;
} this_thread;

void kiln_provider_listen(kiln_claim_listener *listener, void *context)
{
    this_thread.hear = listener;
    this_thread.context = context;
}

/* A node of a variant that the provider runs. */
typedef struct {
    kiln_op_spec spec;
    const OrtValueInfo *inputs[KILN_OP_MAX_INPUTS], *outputs[KILN_OP_MAX_OUTPUTS];
} candidate;

static bool is_present(const OrtValueInfo *value)
{
    const char *name;
    return value && kiln_ort_ok(kiln_ort->GetValueInfoName(value, &name)) && name[0];
}

static bool is_constant(const OrtValueInfo *value)
{
    bool answer = false;
    return kiln_ort_ok(kiln_ort->ValueInfo_IsConstantInitializer(value, &answer)) && answer;
}

static bool inputs_fit(const OrtNode *node, const kiln_op_spec *spec, const OrtValueInfo **inputs)
{
    const kiln_op_family *family = kiln_op_family_of(spec->family);
    size_t count = 0;
    if (!kiln_ort_ok(kiln_ort->Node_GetNumInputs(node, &count)) || count > family->input_count ||
        !kiln_ort_ok(kiln_ort->Node_GetInputs(node, inputs, count)))
        return false;
    for (size_t slot = 0; slot < family->input_count; slot++) {
        bool is_needed = family->has_input(spec, slot);
        if (is_present(inputs[slot]) != is_needed ||
            (is_needed && family->inputs[slot].is_constant && !is_constant(inputs[slot])))
            return false;
    }
    return true;
}

static bool outputs_fit(const OrtNode *node, const kiln_op_spec *spec, const OrtValueInfo **outputs)
{
    size_t count = 0;
    if (!kiln_ort_ok(kiln_ort->Node_GetNumOutputs(node, &count)) ||
        count != kiln_op_family_of(spec->family)->output_count(spec) ||
        !kiln_ort_ok(kiln_ort->Node_GetOutputs(node, outputs, count)))
        return false;
    for (size_t slot = 0; slot < count; slot++)
        if (!is_present(outputs[slot]))
            return false;
    return true;
}

bool kiln_provider_declines(const char *family)
{
    for (kiln_family i = 0; family && kiln_this_provider.declines && i < KILN_FAMILY_COUNT; i++)
        if (strcmp(family, kiln_op_family_of(i)->name) == 0)
            return kiln_this_provider.declines(i);
    return false;
}

static bool read_candidate(const OrtNode *node, kiln_bytes model, candidate *c)
{
    const char *op_type;
    char body[KILN_BODY_TEXT_BYTES];
    memset(c, 0, sizeof *c);
    return kiln_ort_ok(kiln_ort->Node_GetOperatorType(node, &op_type)) &&
           kiln_op_family_from_type(op_type, &c->spec.family) &&
           kiln_spec_from_node(node, &c->spec, body) &&
           kiln_op_has_kernel(&c->spec, kiln_this_provider.device) &&
           inputs_fit(node, &c->spec, c->inputs) && outputs_fit(node, &c->spec, c->outputs) &&
           (!model.data || kiln_model_has_body(model, op_type, body));
}

kiln_tensor kiln_ort_declared(const OrtValueInfo *value)
{
    const OrtTypeInfo *type = NULL;
    const OrtTensorTypeAndShapeInfo *info = NULL;
    kiln_tensor shape = {0};
    size_t rank = 0;
    bool is_known =
        is_present(value) && kiln_ort_ok(kiln_ort->GetValueInfoTypeInfo(value, &type)) && type &&
        kiln_ort_ok(kiln_ort->CastTypeInfoToTensorInfo(type, &info)) && info &&
        kiln_ort->TensorTypeAndShape_HasShape(info) &&
        kiln_ort_ok(kiln_ort->GetDimensionsCount(info, &rank)) && rank <= KILN_MAX_RANK &&
        kiln_ort_ok(kiln_ort->GetDimensions(info, shape.dims, rank));
    shape.rank = is_known ? (int)rank : -1;
    ONNXTensorElementDataType element;
    if (info && kiln_ort_ok(kiln_ort->GetTensorElementType(info, &element)))
        shape.dtype = (kiln_dtype)element;
    return shape;
}

static bool declines(const candidate *c)
{
    const kiln_provider *provider = &kiln_this_provider;
    if (provider->declines && provider->declines(c->spec.family))
        return true;
    if (!provider->declines_node)
        return false;
    kiln_tensor inputs[KILN_OP_MAX_INPUTS];
    for (size_t slot = 0; slot < KILN_OP_MAX_INPUTS; slot++)
        inputs[slot] = kiln_ort_declared(c->inputs[slot]);
    return provider->declines_node(&c->spec, inputs);
}

typedef enum { LEFT, TAKEN_ALONE, MAY_JOIN } decision;

static OrtStatus *consider(const OrtNode *node, kiln_bytes model, OrtEpGraphSupportInfo *support,
                           decision *made)
{
    *made = LEFT;
    const char *domain;
    const OrtKernelDef *kernel = NULL;
    candidate c;
    KILN_ORT_TRY(kiln_ort->Node_GetDomain(node, &domain));
    if (strcmp(domain, KILN_OP_DOMAIN) != 0)
        return NULL;
    KILN_ORT_TRY(kiln_ort_ep->EpGraphSupportInfo_LookUpKernel(support, node, &kernel));
    if (!kernel || !read_candidate(node, model, &c))
        return NULL;

    kiln_claim claim = {.is_taken = !declines(&c)};
    claim.calls = claim.is_taken;
    KILN_ORT_TRY(kiln_ort->GetValueInfoName(c.outputs[0], &claim.output));
    const kiln_grouping *grouping = kiln_this_provider.grouping;
    if (claim.is_taken)
        *made = grouping && grouping->joins(&c.spec) ? MAY_JOIN : TAKEN_ALONE;
    if (this_thread.hear)
        this_thread.hear(this_thread.context, &claim);
    return NULL;
}

static OrtStatus *take(const OrtNode *const *nodes, size_t count, OrtEpGraphSupportInfo *support)
{
    if (count <= 1)
        return count ? kiln_ort_ep->EpGraphSupportInfo_AddSingleNode(support, nodes[0]) : NULL;
    OrtNodeFusionOptions options = {.ort_version_supported = ORT_API_VERSION,
                                    .drop_constant_initializers = true};
    return kiln_ort_ep->EpGraphSupportInfo_AddNodesToFuse(support, nodes, count, &options);
}

/* What a region takes is no longer to be taken here. */
static OrtStatus *take_regions(const OrtNode *const *nodes, size_t count, decision *made,
                               OrtEpGraphSupportInfo *support)
{
    bool *is_offered = kiln_alloc(2 * count, sizeof *is_offered), *is_claimed = is_offered + count;
    for (size_t i = 0; i < count; i++)
        is_offered[i] = made[i] != LEFT;
    OrtStatus *status =
        kiln_this_provider.claim_regions(nodes, count, is_offered, is_claimed, support);
    for (size_t i = 0; i < count; i++)
        made[i] = is_claimed[i] ? LEFT : made[i];
    free(is_offered);
    return status;
}

/* The nodes are in topological order, so any run of them can be one. A subgraph's stay apart, since
 * their constants may belong to the graph around it. `made` has room for a decision on each. */
static OrtStatus *take_fused_nodes(const OrtGraph *graph, const OrtNode *const *nodes, size_t count,
                                   kiln_bytes model, decision *made, OrtEpGraphSupportInfo *support)
{
    const OrtNode *parent;
    KILN_ORT_TRY(kiln_ort->Graph_GetParentNode(graph, &parent));
    for (size_t i = 0; i < count; i++)
        KILN_ORT_TRY(consider(nodes[i], model, support, &made[i]));
    if (!parent && kiln_this_provider.claim_regions)
        KILN_ORT_TRY(take_regions(nodes, count, made, support));
    size_t waiting = 0; /* So many nodes just before this one may join it. */
    for (size_t i = 0; i < count; i++) {
        if (made[i] != MAY_JOIN || parent || waiting == KILN_MAX_GROUP_NODES) {
            KILN_ORT_TRY(take(nodes + i - waiting, waiting, support));
            waiting = 0;
        }
        if (made[i] == TAKEN_ALONE)
            KILN_ORT_TRY(take(nodes + i, 1, support));
        waiting += made[i] == MAY_JOIN;
    }
    return take(nodes + count - waiting, waiting, support);
}

/* The model's file, or nothing if it came from memory. */
static kiln_bytes map_model(const OrtGraph *graph)
{
    const char *path = NULL;
    kiln_bytes model = {0};
    kiln_error ignored;
    if (!kiln_ort_ok(kiln_ort->Graph_GetModelPath(graph, &path)) || !path || !path[0] ||
        kiln_file_map(path, &model, &ignored) != KILN_OK)
        return (kiln_bytes){0};
    return model;
}

OrtStatus *kiln_claim_nodes(OrtEp *ep, const OrtGraph *graph, OrtEpGraphSupportInfo *support)
{
    size_t count = 0;
    KILN_ORT_TRY(kiln_ort->Graph_GetNumNodes(graph, &count));
    if (count == 0)
        return NULL;
    const OrtNode **nodes = calloc(count, sizeof *nodes);
    if (!nodes)
        return kiln_ort->CreateStatus(ORT_FAIL, "out of memory");

    decision *made = kiln_alloc(count, sizeof *made);
    kiln_bytes model = map_model(graph);
    OrtStatus *status = kiln_ort->Graph_GetNodes(graph, nodes, count);
    if (!status)
        status = take_fused_nodes(graph, nodes, count, model, made, support);
    if (!status && kiln_this_provider.claim_standard_nodes)
        status = kiln_this_provider.claim_standard_nodes(kiln_provider_session(ep), graph, nodes,
                                                         count, support);
    kiln_file_unmap(&model);
    free(made);
    free(nodes);
    return status;
}
