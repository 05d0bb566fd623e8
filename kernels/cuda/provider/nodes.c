/* The runtime's kernel for one standard node, and the copies that it inserts around host nodes. */
#include "kernels/cuda/provider/nodes.h"

/* The runtime matches no kernel whose versions have no end. */
enum { LAST_OPSET = 25 };

typedef struct {
    OrtKernelImpl base;
    const kiln_standard_op *op;
    kiln_cuda_session *session;
    size_t input_count, output_count;
    kiln_attribute_value attributes[KILN_ATTRIBUTE_COUNT];
} standard_node;

typedef struct {
    OrtKernelContext *context;
    kiln_cuda_session *session;
} node_run;

static bool allocate_output(const kiln_standard_call *call, size_t index, kiln_tensor *tensor)
{
    size_t count;
    if (kiln_work_ok(call->work) &&
        !kiln_dims_checked_count(tensor->dims, (size_t)tensor->rank, &count))
        kiln_reject(call, "the result's shape is negative or too large");
    if (!kiln_work_ok(call->work))
        return false;
    OrtStatus *status = kiln_ort_output(((node_run *)call->runtime)->context, index, tensor);
    if (status) {
        kiln_work_fail(call->work, KILN_ERR_RUNTIME, "%s", kiln_ort->GetErrorMessage(status));
        kiln_ort->ReleaseStatus(status);
    }
    kiln_cuda_expect_memory(call->work, tensor);
    return kiln_work_ok(call->work);
}

static OrtStatus *read_inputs(const standard_node *node, const OrtKernelContext *context,
                              kiln_tensor *inputs)
{
    for (size_t i = 0; i < node->input_count; i++) {
        const OrtValue *value;
        KILN_ORT_TRY(kiln_ort->KernelContext_GetInput(context, i, &value));
        KILN_ORT_TRY(kiln_ort_tensor(value, &inputs[i]));
    }
    return NULL;
}

static OrtStatus *compute(OrtKernelImpl *base, OrtKernelContext *context)
{
    const standard_node *node = (const standard_node *)base;
    kiln_tensor *inputs =
        kiln_alloc(KILN_MAX(node->input_count, KILN_STANDARD_MIN_INPUTS), sizeof *inputs);
    OrtStatus *status = read_inputs(node, context, inputs);
    if (!status) {
        kiln_work work;
        kiln_error err;
        kiln_cuda_node_begin(node->session, &work);
        node->op->run(&(kiln_standard_call){.op = node->op,
                                            .attributes = node->attributes,
                                            .inputs = inputs,
                                            .input_count = node->input_count,
                                            .output_count = node->output_count,
                                            .work = &work,
                                            .fault = node->session->fault,
                                            .allocate = allocate_output,
                                            .runtime = &(node_run){context, node->session}});
        status = kiln_ort_status(kiln_cuda_node_end(node->session, &work, &err), &err);
    }
    free(inputs);
    return status;
}

static void release(OrtKernelImpl *base)
{
    free(base);
}

static OrtStatus *create(void *op, const OrtKernelInfo *info, OrtKernelImpl **created)
{
    const OrtEp *ep;
    size_t input_count, output_count;
    KILN_ORT_TRY(kiln_ort_ep->KernelInfo_GetEp(info, &ep));
    KILN_ORT_TRY(kiln_ort->KernelInfo_GetInputCount(info, &input_count));
    KILN_ORT_TRY(kiln_ort->KernelInfo_GetOutputCount(info, &output_count));
    standard_node *node = kiln_alloc(1, sizeof *node);
    *node = (standard_node){
        .base = {.ort_version_supported = ORT_API_VERSION, .Compute = compute, .Release = release},
        .op = op,
        .session = kiln_provider_session(ep),
        .input_count = input_count,
        .output_count = output_count};
    kiln_cuda_attributes_of_kernel(info, node->attributes);
    *created = &node->base;
    return NULL;
}

/* Types without a size of their own, such as int4, pass through here too. */
static size_t copied_bytes(const kiln_standard_call *call)
{
    const OrtValue *value;
    size_t size_bytes = 0;
    OrtKernelContext *context = ((node_run *)call->runtime)->context;
    if (!kiln_ort_ok(kiln_ort->KernelContext_GetInput(context, 0, &value)) ||
        !kiln_ort_ok(kiln_ort->GetTensorSizeInBytes(value, &size_bytes)))
        kiln_reject(call, "only tensors can be copied");
    return size_bytes;
}

static void run_copy(const kiln_standard_call *call)
{
    kiln_run_tally *run = &((node_run *)call->runtime)->session->run;
    kiln_copy_tally *tally = call->op->has_host_output ? &run->to_host : &run->to_device;
    kiln_tensor y = call->inputs[0];
    size_t size_bytes = copied_bytes(call);
    if (!call->allocate(call, 0, &y))
        return;
    if (call->op->has_host_output)
        kiln_work_download(call->work, y.data, call->inputs[0].data, size_bytes);
    else
        kiln_work_upload(call->work, y.data, call->inputs[0].data, size_bytes);
    tally->count++;
    tally->size_bytes += size_bytes;
}

/* Without these, the node after a host node is handed a host pointer. */
static const kiln_standard_op copies[] = {
    {.name = "MemcpyFromHost", .since = 1, .run = run_copy, .host_inputs = 1},
    {.name = "MemcpyToHost", .since = 1, .run = run_copy, .has_host_output = true},
    {0},
};

static OrtStatus *define(OrtKernelDefBuilder *builder, const kiln_standard_op *op,
                         OrtKernelDef **made)
{
    const OrtEpApi *api = kiln_ort_ep;
    KILN_ORT_TRY(api->KernelDefBuilder_SetOperatorType(builder, op->name));
    KILN_ORT_TRY(api->KernelDefBuilder_SetDomain(builder, ""));
    KILN_ORT_TRY(api->KernelDefBuilder_SetSinceVersion(builder, op->since, LAST_OPSET));
    KILN_ORT_TRY(api->KernelDefBuilder_SetExecutionProvider(builder, kiln_this_provider.name));
    for (size_t slot = 0; slot < KILN_STANDARD_MIN_INPUTS; slot++)
        if (op->host_inputs >> slot & 1)
            KILN_ORT_TRY(api->KernelDefBuilder_SetInputMemType(builder, slot, OrtMemTypeCPUInput));
    if (op->has_host_output)
        KILN_ORT_TRY(api->KernelDefBuilder_SetOutputMemType(builder, 0, OrtMemTypeCPUOutput));
    if (op->may_alias)
        KILN_ORT_TRY(api->KernelDefBuilder_AddInputOutputAliases(builder, &(int){0}, &(int){0}, 1));
    return api->KernelDefBuilder_Build(builder, made);
}

static OrtStatus *add_list(OrtKernelRegistry *registry, const kiln_standard_op *list)
{
    OrtStatus *status = NULL;
    for (const kiln_standard_op *op = list; op->name && !status; op++) {
        OrtKernelDefBuilder *builder;
        OrtKernelDef *definition = NULL;
        KILN_ORT_TRY(kiln_ort_ep->CreateKernelDefBuilder(&builder));
        status = define(builder, op, &definition);
        if (!status)
            status =
                kiln_ort_ep->KernelRegistry_AddKernel(registry, definition, create, (void *)op);
        kiln_ort_ep->ReleaseKernelDef(definition);
        kiln_ort_ep->ReleaseKernelDefBuilder(builder);
    }
    return status;
}

OrtStatus *kiln_cuda_add_standard_kernels(OrtKernelRegistry *registry)
{
    for (const kiln_standard_op *const *list = kiln_standard_ops; *list; list++)
        KILN_ORT_TRY(add_list(registry, *list));
    return add_list(registry, copies);
}
