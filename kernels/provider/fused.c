/* The runtime's kernel for one fused node, around a row of the provider's table. */
#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "kernels/provider/glue.h"

typedef struct {
    OrtKernelImpl base;
    const kiln_kernel *kernel;
    kiln_op_spec spec;
    void *session;

    /* The runtime offers the constants when it loads the model, unless the session turns that off.
     * The first run then offers them, under the lock. */
    pthread_mutex_t lock;
    atomic_bool is_packed;
    bool was_offered[KILN_OP_MAX_INPUTS];
    kiln_tensor taken[KILN_OP_MAX_INPUTS]; /* The shapes of those that `pack` took. */

    alignas(max_align_t) unsigned char state[];
} fused_node;

static atomic_uint_fast64_t calls[KILN_FAMILY_COUNT];

void kiln_count_calls(kiln_family family, size_t count)
{
    atomic_fetch_add_explicit(&calls[family], count, memory_order_relaxed);
}

uint64_t kiln_provider_calls(const char *family)
{
    uint64_t total = 0;
    for (kiln_family own = 0; own < KILN_FAMILY_COUNT; own++)
        if (!family || strcmp(family, kiln_op_family_of(own)->name) == 0)
            total += calls[own];
    return total;
}

static OrtStatus *offer(fused_node *node, size_t slot, const OrtValue *value, bool *taken)
{
    const kiln_op_family *family = kiln_op_family_of(node->spec.family);
    *taken = false;
    if (!node->kernel->pack || slot >= family->input_count || !family->inputs[slot].is_constant ||
        node->was_offered[slot])
        return NULL;

    kiln_tensor constant;
    kiln_error err;
    KILN_ORT_TRY(kiln_ort_tensor(value, &constant));
    KILN_ORT_TRY(kiln_ort_status(
        node->kernel->pack(node->session, node->state, &node->spec, slot, &constant, taken, &err),
        &err));
    node->was_offered[slot] = true;
    if (*taken) {
        node->taken[slot] = constant;
        node->taken[slot].data = NULL;
    }
    return NULL;
}

static OrtStatus *prepack(OrtKernelImpl *base, const OrtValue *value, int slot,
                          OrtAllocator *allocator, OrtSharedPrePackedWeightCache *cache,
                          bool *taken)
{
    (void)allocator, (void)cache;
    return offer((fused_node *)base, (size_t)slot, value, taken);
}

static OrtStatus *offer_the_rest(fused_node *node, const OrtKernelContext *context)
{
    const kiln_op_family *family = kiln_op_family_of(node->spec.family);
    for (size_t slot = 0; slot < family->input_count; slot++) {
        if (node->was_offered[slot] || !family->has_input(&node->spec, slot))
            continue;
        const OrtValue *value;
        bool taken;
        KILN_ORT_TRY(kiln_ort->KernelContext_GetInput(context, slot, &value));
        KILN_ORT_TRY(offer(node, slot, value, &taken));
    }
    node->is_packed = true;
    return NULL;
}

static OrtStatus *gather_inputs(fused_node *node, const OrtKernelContext *context,
                                kiln_tensor *inputs)
{
    if (!node->is_packed) {
        pthread_mutex_lock(&node->lock);
        OrtStatus *status = offer_the_rest(node, context);
        pthread_mutex_unlock(&node->lock);
        KILN_ORT_TRY(status);
    }
    const kiln_op_family *family = kiln_op_family_of(node->spec.family);
    for (size_t slot = 0; slot < family->input_count; slot++) {
        const OrtValue *value = NULL;
        if (node->taken[slot].dtype) {
            inputs[slot] = node->taken[slot];
            continue;
        }
        if (family->has_input(&node->spec, slot))
            KILN_ORT_TRY(kiln_ort->KernelContext_GetInput(context, slot, &value));
        KILN_ORT_TRY(kiln_ort_tensor(value, &inputs[slot]));
    }
    return NULL;
}

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>

/* ThreadSanitizer cannot see inside the runtime's pool, so it is told that tasks come after the
 * call's start and before its return. They stay unordered among themselves. */
typedef struct {
    kiln_task *task;
    void *context;
} annotated_tasks;

static void run_annotated(void *context, size_t index)
{
    annotated_tasks *tasks = context;
    __tsan_acquire(&tasks->task);
    tasks->task(tasks->context, index);
    __tsan_release(&tasks->context);
}

static OrtStatus *run_on_pool(const kiln_call *call, kiln_task *task, void *context, size_t count)
{
    annotated_tasks tasks = {task, context};
    __tsan_release(&tasks.task);
    OrtStatus *status =
        kiln_ort->KernelContext_ParallelFor(call->runtime, run_annotated, count, 0, &tasks);
    __tsan_acquire(&tasks.context);
    return status;
}
#else
static OrtStatus *run_on_pool(const kiln_call *call, kiln_task *task, void *context, size_t count)
{
    return kiln_ort->KernelContext_ParallelFor(call->runtime, task, count, 0, context);
}
#endif

void kiln_ort_parallel_for(const kiln_call *call, kiln_task *task, void *context, size_t count)
{
    /* The runtime fails only before it has started any task. */
    if (count > 1 && kiln_ort_ok(run_on_pool(call, task, context, count)))
        return;
    for (size_t i = 0; i < count; i++)
        task(context, i);
}

OrtStatus *kiln_call_kernel(const kiln_kernel *kernel, kiln_call call)
{
    kiln_count_calls(call.spec->family, 1);
    if (kiln_tensor_count(&call.outputs[0]) == 0)
        return NULL;
    kiln_error err;
    call.parallel_for = kiln_ort_parallel_for;
    return kiln_ort_status(kernel->run(&call, &err), &err);
}

static OrtStatus *compute(OrtKernelImpl *base, OrtKernelContext *context)
{
    fused_node *node = (fused_node *)base;
    kiln_tensor inputs[KILN_OP_MAX_INPUTS], outputs[KILN_OP_MAX_OUTPUTS];
    kiln_error err;
    KILN_ORT_TRY(gather_inputs(node, context, inputs));
    const kiln_op_family *family = kiln_op_family_of(node->spec.family);
    KILN_ORT_TRY(kiln_ort_status(family->resolve(&node->spec, inputs, outputs, &err), &err));
    size_t output_count = family->output_count(&node->spec);
    for (size_t i = 0; i < output_count; i++)
        KILN_ORT_TRY(kiln_ort_output(context, i, &outputs[i]));
    return kiln_call_kernel(node->kernel, (kiln_call){.spec = &node->spec,
                                                      .inputs = inputs,
                                                      .outputs = outputs,
                                                      .session = node->session,
                                                      .state = node->state,
                                                      .runtime = context});
}

static void release(OrtKernelImpl *base)
{
    fused_node *node = (fused_node *)base;
    if (node->kernel->release)
        node->kernel->release(node->session, node->state);
    pthread_mutex_destroy(&node->lock);
    free(node);
}

static OrtStatus *create(void *row, const OrtKernelInfo *info, OrtKernelImpl **created)
{
    kiln_family family = 0;
    while (kiln_op_family_of(family) != row)
        family++;
    const kiln_kernel *kernel = kiln_this_provider.kernel_for(family);
    const OrtEp *ep;
    KILN_ORT_TRY(kiln_ort_ep->KernelInfo_GetEp(info, &ep));
    fused_node *node = calloc(1, sizeof *node + kernel->state_bytes);
    if (!node)
        return kiln_ort->CreateStatus(ORT_FAIL, "out of memory");
    node->spec.family = family;
    if (!kiln_spec_from_kernel_info(info, &node->spec) ||
        !kiln_op_has_kernel(&node->spec, kiln_this_provider.device)) {
        free(node);
        return kiln_ort->CreateStatus(ORT_INVALID_GRAPH, "Kiln has no kernel for this variant");
    }
    node->base = (OrtKernelImpl){.ort_version_supported = ORT_API_VERSION,
                                 .Compute = compute,
                                 .Release = release,
                                 .PrePackWeight = prepack};
    node->kernel = kernel;
    node->session = kiln_provider_session(ep);
    pthread_mutex_init(&node->lock, NULL);
    *created = &node->base;
    return NULL;
}

/* With no type constraints: the runtime cannot match them against a function. */
static OrtStatus *define(OrtKernelDefBuilder *builder, const char *op_type, OrtKernelDef **made)
{
    const OrtEpApi *api = kiln_ort_ep;
    KILN_ORT_TRY(api->KernelDefBuilder_SetOperatorType(builder, op_type));
    KILN_ORT_TRY(api->KernelDefBuilder_SetDomain(builder, KILN_OP_DOMAIN));
    KILN_ORT_TRY(api->KernelDefBuilder_SetSinceVersion(builder, 1, KILN_OP_DOMAIN_VERSION));
    KILN_ORT_TRY(api->KernelDefBuilder_SetExecutionProvider(builder, kiln_this_provider.name));
    return api->KernelDefBuilder_Build(builder, made);
}

static OrtStatus *add_variant(OrtKernelRegistry *registry, const kiln_op_family *row, int number)
{
    char op_type[64];
    snprintf(op_type, sizeof op_type, "%s_%d", row->name, number);
    OrtKernelDefBuilder *builder;
    OrtKernelDef *definition = NULL;
    KILN_ORT_TRY(kiln_ort_ep->CreateKernelDefBuilder(&builder));
    OrtStatus *status = define(builder, op_type, &definition);
    if (!status)
        status = kiln_ort_ep->KernelRegistry_AddKernel(registry, definition, create, (void *)row);
    kiln_ort_ep->ReleaseKernelDef(definition);
    kiln_ort_ep->ReleaseKernelDefBuilder(builder);
    return status;
}

OrtStatus *kiln_add_fused_kernels(OrtKernelRegistry *registry)
{
    for (kiln_family family = 0; family < KILN_FAMILY_COUNT; family++)
        for (int number = 1;
             kiln_this_provider.kernel_for(family) && number <= KILN_OP_MAX_VARIANTS; number++)
            KILN_ORT_TRY(add_variant(registry, kiln_op_family_of(family), number));
    return NULL;
}
