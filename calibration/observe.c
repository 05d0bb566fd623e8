/* Each requested tensor passes through a custom op on its way to its readers. Unlike an extra
 * graph output, that works inside If, Loop and Scan, and keeps no tensor alive. The runtime runs
 * nodes one at a time, and the op uses no threads, so sums are always taken in the same order. */
#include "calibration/observe.h"

#include <string.h>

#include "calibration/watch.h"
#include "passes/quant/lapack.h"
#include "verify/ort/runtime.h"

#define DOMAIN "ai.kiln.observe"
#define OP_TYPE "Observe"

enum { MAX_ROWS = 2048, MAX_ROW_BYTES = 256 << 20, USUAL_ROW_WIDTH = 1024 };

typedef struct {
    OrtCustomOp op; /* First, so that the runtime's pointer to it leads here. */
    KILN_VECTOR(kiln_watch) watches;
    kiln_watch_room room;
} observer;

static OrtStatus *create_kernel(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info,
                                void **kernel)
{
    int64_t index = 0;
    OrtStatus *status = api->KernelInfoGetAttribute_int64(info, "watch", &index);
    const observer *owner = (const observer *)op;
    if (!status && (uint64_t)index >= owner->watches.count)
        return api->CreateStatus(ORT_INVALID_GRAPH, "the model has a node of Kiln's own domain");
    *kernel = &owner->watches.items[index];
    return status;
}

static kiln_status pass_through(kiln_watch *watch, OrtKernelContext *context, kiln_error *err)
{
    const OrtValue *input;
    OrtValue *output;
    kiln_tensor tensor;
    void *copy;
    KILN_RUNTIME_TRY(KernelContext_GetInput(context, 0, &input));
    KILN_TRY(kiln_runtime_view((OrtValue *)input, &tensor, err));
    KILN_RUNTIME_TRY(
        KernelContext_GetOutput(context, 0, tensor.dims, (size_t)tensor.rank, &output));
    KILN_RUNTIME_TRY(GetTensorMutableData(output, &copy));
    if (kiln_tensor_count(&tensor))
        memcpy(copy, tensor.data, kiln_tensor_size_bytes(&tensor));
    kiln_watch_add(watch, &tensor);
    return KILN_OK;
}

static OrtStatus *compute(void *kernel, OrtKernelContext *context)
{
    kiln_error err;
    if (pass_through(kernel, context, &err) != KILN_OK)
        return kiln_runtime->CreateStatus(ORT_FAIL, err.message);
    return NULL;
}

#define UNUSED __attribute__((unused))

static void destroy_kernel(void *kernel UNUSED)
{
}

static const char *op_name(const OrtCustomOp *op UNUSED)
{
    return OP_TYPE;
}

static const char *on_the_cpu(const OrtCustomOp *op UNUSED)
{
    return NULL;
}

static size_t one_slot(const OrtCustomOp *op UNUSED)
{
    return 1;
}

static ONNXTensorElementDataType slot_type(const OrtCustomOp *op UNUSED, size_t slot UNUSED)
{
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
}

static OrtCustomOpInputOutputCharacteristic required(const OrtCustomOp *op UNUSED,
                                                     size_t slot UNUSED)
{
    return INPUT_OUTPUT_REQUIRED;
}

static OrtMemType slot_memory(const OrtCustomOp *op UNUSED, size_t slot UNUSED)
{
    return OrtMemTypeDefault;
}

static const OrtCustomOp observe_op = {
    .version = 16, /* The first with kernels that can fail, and the last that asks no more. */
    .CreateKernelV2 = create_kernel,
    .KernelComputeV2 = compute,
    .KernelDestroy = destroy_kernel,
    .GetName = op_name,
    .GetExecutionProviderType = on_the_cpu,
    .GetInputTypeCount = one_slot,
    .GetOutputTypeCount = one_slot,
    .GetInputType = slot_type,
    .GetOutputType = slot_type,
    .GetInputCharacteristic = required,
    .GetOutputCharacteristic = required,
    .GetInputMemoryType = slot_memory,
};

/* Inference loses track of types after an op that it does not know, but a layer's weight tells. */
static bool is_fp32(const kiln_value *value)
{
    if (value->type.dtype != KILN_DTYPE_UNKNOWN)
        return value->type.dtype == KILN_FLOAT32;
    static const char *const layers[] = {"Linear", "Conv", "ConvTranspose", NULL};
    KILN_EACH (use, value->uses) {
        const kiln_value *weight = kiln_node_input(use->node, 1);
        if (kiln_name_index(layers, use->node->op_type) >= 0 && weight &&
            weight->type.dtype == KILN_FLOAT32)
            return true;
    }
    return false;
}

static void insert_observer(kiln_value *value, size_t watch)
{
    kiln_graph *graph = value->graph;
    kiln_value *passed = kiln_value_create(graph, "observed");
    kiln_value_set_type(passed, KILN_FLOAT32, value->type.rank, value->type.dims);
    kiln_value_replace_uses(value, passed);
    kiln_node *node =
        kiln_node_create(graph, value->producer ? value->producer->next : graph->first, OP_TYPE,
                         "observe", 1, &value);
    node->domain = DOMAIN;
    kiln_node_set_int(node, "watch", (int64_t)watch);
    kiln_node_set_output(node, 0, passed);
}

static void instrument(kiln_model *model, kiln_stats *stats, observer *o)
{
    size_t row_bytes = 0;
    KILN_EACH (request, stats->tensors) {
        kiln_tensor_stats *tensor = *request;
        *tensor = (kiln_tensor_stats){
            .name = tensor->name, .wanted = tensor->wanted, .channel_axis = tensor->channel_axis};
        kiln_value *value = kiln_model_value(model, tensor->name);
        if (!value || !is_fp32(value) ||
            !(value->producer ? value->producer->graph != NULL
                              : value->is_graph_input || value->uses.count))
            continue;
        insert_observer(value, o->watches.count);
        KILN_PUSH(o->watches, (kiln_watch){.stats = tensor, .room = &o->room});

        int64_t width = kiln_value_dim(value, tensor->channel_axis == 1 ? 1 : -1);
        if (tensor->wanted & KILN_OBSERVE_ROWS)
            row_bytes += sizeof(float) * (width > 0 ? (size_t)width : USUAL_ROW_WIDTH);
    }
    size_t fair_rows = MAX_ROW_BYTES / KILN_MAX(row_bytes, 1);
    o->room = (kiln_watch_room){stats->arena, KILN_MIN(fair_rows, (size_t)MAX_ROWS), MAX_ROW_BYTES,
                                .takes_rows = true};
}

static kiln_status run_samples(const kiln_model *model, OrtCustomOpDomain *ops,
                               const kiln_machine *machine, kiln_samples *samples,
                               kiln_sample_set set, size_t rowless_samples, kiln_watch_room *room,
                               kiln_meter *meter, kiln_error *err)
{
    kiln_session *session;
    kiln_status status = kiln_ort_session_open_instrumented(model, ops, machine, &session, err);
    kiln_meter_loop loop = kiln_meter_begin(meter, set.count);
    for (size_t i = 0; status == KILN_OK && i < set.count; i++) {
        kiln_feed feed;
        kiln_meter_count(&loop, i, "sample");
        room->takes_rows = i + rowless_samples < set.count;
        status = kiln_samples_read(samples, set.items[i], &feed, err);
        if (status == KILN_OK)
            status = kiln_session_run(session, &feed, err);
        kiln_feed_free(&feed);
    }
    kiln_meter_end(&loop);
    kiln_session_destroy(session);
    return status;
}

kiln_status kiln_observe(const kiln_model *model, kiln_samples *samples, kiln_sample_set set,
                         const kiln_machine *machine, kiln_meter *meter, kiln_stats *stats,
                         kiln_error *err)
{
    OrtCustomOpDomain *ops;
    KILN_TRY(kiln_runtime_start(err));
    KILN_EACH (tensor, stats->tensors)
        if ((*tensor)->wanted & KILN_OBSERVE_HESSIAN)
            KILN_TRY(kiln_lapack_load(err));
    KILN_RUNTIME_TRY(CreateCustomOpDomain(DOMAIN, &ops));

    observer o = {.op = observe_op};
    kiln_model *copy = kiln_model_clone(model);
    instrument(copy, stats, &o);
    o.room.home = (kiln_model *)model; /* Its weight file grows, and its graph stays as it is. */
    kiln_status status = kiln_runtime_check(kiln_runtime->CustomOpDomain_Add(ops, &o.op), err);
    if (status == KILN_OK && o.watches.count)
        status = run_samples(copy, ops, machine, samples, set, stats->rowless_samples, &o.room,
                             meter, err);

    KILN_EACH (watch, o.watches)
        kiln_watch_finish(watch, set.count);
    free(o.watches.items);
    kiln_model_destroy(copy);
    kiln_runtime->ReleaseCustomOpDomain(ops);
    return status == KILN_OK ? KILN_OK : kiln_fail_within(err, "cannot observe the model");
}
