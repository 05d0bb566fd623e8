/* Sessions on ONNX Runtime. */
#include <string.h>
#include <unistd.h>

#include "passes/onnx.h"
#include "verify/backend.h"
#include "verify/custom_ops.h"
#include "verify/device.h"
#include "verify/ort/runtime.h"

typedef struct {
    char *name;
    OrtTypeInfo *type;
} encoded_input;

typedef struct {
    kiln_session base;
    OrtSession *handle;
    OrtMemoryInfo *host_memory;
    KILN_VECTOR(encoded_input) encoded_inputs;

    OrtValue **outputs;       /* Of the last run. */
    kiln_arena *output_views; /* Likewise. */

    const kiln_provider_library *provider; /* Or NULL. */
    kiln_arena *claim_arena;
} ort_session;

typedef struct {
    kiln_executor executor;
    const kiln_machine *machine;
    OrtCustomOpDomain *instruments; /* Or NULL. */
} session_setup;

static kiln_status configure(OrtSessionOptions *options, const session_setup *setup,
                             kiln_error *err)
{
    KILN_RUNTIME_TRY(SetIntraOpNumThreads(options, setup->machine->threads));
    /* Threads that went on spinning after a run would slow the next session that is timed. */
    KILN_RUNTIME_TRY(AddSessionConfigEntry(options, "session.force_spinning_stop", "1"));
    if (setup->executor == KILN_EXECUTOR_REFERENCE)
        KILN_RUNTIME_TRY(SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
    for (size_t i = 0; kiln_custom_ops_path(i); i++)
        KILN_RUNTIME_TRY(RegisterCustomOpsLibrary_V2(options, kiln_custom_ops_path(i)));
    if (setup->instruments) {
        KILN_RUNTIME_TRY(AddCustomOpDomain(options, setup->instruments));
        KILN_RUNTIME_TRY(AddSessionConfigEntry(options, "session.disable_quant_qdq", "1"));
        /* This one ignores that switch, and wrongly drops a Relu before an fp8 QuantizeLinear. */
        KILN_RUNTIME_TRY(AddSessionConfigEntry(options, "optimization.disable_specified_optimizers",
                                               "ReluQuantRewrite"));
    }
    if (setup->executor == KILN_EXECUTOR_PROVIDER)
        return kiln_provider_attach(options, setup->machine, err);
    return KILN_OK;
}

/* Takes over a string that the runtime allocated. */
static char *adopt(OrtAllocator *allocator, char *text)
{
    char *copy = kiln_strdup(text);
    allocator->Free(allocator, text);
    return copy;
}

static kiln_status find_encoded_inputs(ort_session *session, OrtAllocator *allocator,
                                       kiln_error *err)
{
    size_t count;
    KILN_RUNTIME_TRY(SessionGetInputCount(session->handle, &count));
    for (size_t i = 0; i < count; i++) {
        encoded_input input;
        KILN_RUNTIME_TRY(SessionGetInputTypeInfo(session->handle, i, &input.type));
        if (kiln_type_is_plain(input.type)) {
            kiln_runtime->ReleaseTypeInfo(input.type);
            continue;
        }
        KILN_RUNTIME_TRY(SessionGetInputName(session->handle, i, allocator, &input.name));
        input.name = adopt(allocator, input.name);
        KILN_PUSH(session->encoded_inputs, input);
    }
    return KILN_OK;
}

static void note_claim(void *context, const kiln_claim *claim)
{
    ort_session *session = context;
    kiln_arena *arena = session->claim_arena;
    kiln_map_put(&session->base.claims, kiln_arena_strdup(arena, claim->output),
                 kiln_arena_copy(arena, &claim->calls, 1, sizeof claim->calls));
}

static kiln_status create_handle(ort_session *session, const char *path,
                                 const OrtSessionOptions *options, kiln_error *err)
{
    session->claim_arena = kiln_arena_create();
    if (session->provider)
        session->provider->listen(note_claim, session);
    OrtStatus *status =
        kiln_runtime->CreateSession(kiln_runtime_env, path, options, &session->handle);
    if (session->provider)
        session->provider->listen(NULL, NULL);
    return kiln_runtime_check(status, err);
}

static kiln_status load(ort_session *session, const char *path, const session_setup *setup,
                        OrtSessionOptions *options, kiln_error *err)
{
    KILN_TRY(configure(options, setup, err));
    if (setup->executor == KILN_EXECUTOR_PROVIDER)
        KILN_TRY(kiln_provider_library_load(setup->machine->device, &session->provider, err));
    KILN_TRY(create_handle(session, path, options, err));
    KILN_RUNTIME_TRY(
        CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &session->host_memory));

    OrtAllocator *allocator;
    size_t count;
    KILN_RUNTIME_TRY(GetAllocatorWithDefaultOptions(&allocator));
    KILN_RUNTIME_TRY(SessionGetOutputCount(session->handle, &count));
    session->outputs = kiln_alloc(count, sizeof *session->outputs);
    session->base.output_names = kiln_alloc(count, sizeof *session->base.output_names);
    while (session->base.output_count < count) {
        char *name;
        KILN_RUNTIME_TRY(
            SessionGetOutputName(session->handle, session->base.output_count, allocator, &name));
        session->base.output_names[session->base.output_count++] = adopt(allocator, name);
    }
    return find_encoded_inputs(session, allocator, err);
}

static void drop_outputs(ort_session *session)
{
    for (size_t i = 0; i < session->base.output_count; i++) {
        kiln_runtime->ReleaseValue(session->outputs[i]);
        session->outputs[i] = NULL;
    }
    kiln_arena_destroy(session->output_views);
    session->output_views = NULL;
}

static void destroy(kiln_session *base)
{
    ort_session *session = (ort_session *)base;
    drop_outputs(session);
    for (size_t i = 0; i < session->base.output_count; i++)
        free(session->base.output_names[i]);
    KILN_EACH (input, session->encoded_inputs) {
        free(input->name);
        kiln_runtime->ReleaseTypeInfo(input->type);
    }
    free(session->encoded_inputs.items);
    free(session->base.output_names);
    free(session->outputs);
    kiln_map_free(&session->base.claims);
    kiln_arena_destroy(session->claim_arena);
    kiln_runtime->ReleaseSession(session->handle);
    kiln_runtime->ReleaseMemoryInfo(session->host_memory);
    free(session);
}

static char *describe_placement(const kiln_session *base)
{
    const ort_session *session = (const ort_session *)base;
    return session->provider && session->provider->last_run ? session->provider->last_run() : NULL;
}

static kiln_status wrap(const ort_session *session, const char *name, const kiln_tensor *tensor,
                        OrtValue **value, kiln_error *err)
{
    kiln_bytes bytes = {tensor->data, kiln_tensor_size_bytes(tensor)};
    KILN_EACH (input, session->encoded_inputs)
        if (strcmp(input->name, name) == 0)
            return kiln_decode_input(input->type, bytes, value, err);
    KILN_RUNTIME_TRY(CreateTensorWithDataAsOrtValue(
        session->host_memory, tensor->data, bytes.size_bytes, tensor->dims, (size_t)tensor->rank,
        (ONNXTensorElementDataType)tensor->dtype, value));
    return KILN_OK;
}

static kiln_status wrap_and_run(ort_session *session, const kiln_feed *feed, const char **names,
                                OrtValue **inputs, kiln_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < feed->count; i++) {
        names[count] = feed->names[i];
        if (wrap(session, names[count], &feed->tensors[i], &inputs[count], err) != KILN_OK)
            return kiln_fail_within(err, "input '%s'", names[count]);
        count += inputs[count] != NULL; /* An optional without a value is left out. */
    }
    for (size_t i = 0; feed->bound && i < session->base.output_count; i++)
        if (feed->bound[i])
            KILN_TRY(wrap(session, "", feed->bound[i], &session->outputs[i], err));
    KILN_RUNTIME_TRY(Run(session->handle, NULL, names, (const OrtValue *const *)inputs, count,
                         (const char *const *)session->base.output_names,
                         session->base.output_count, session->outputs));
    return KILN_OK;
}

static kiln_status run(kiln_session *base, const kiln_feed *feed, kiln_error *err)
{
    ort_session *session = (ort_session *)base;
    drop_outputs(session);
    OrtValue **inputs = kiln_alloc(feed->count, sizeof *inputs);
    const char **names = kiln_alloc(feed->count, sizeof *names);
    uint64_t calls_before = session->provider ? session->provider->calls(NULL) : 0;
    kiln_status status = wrap_and_run(session, feed, names, inputs, err);
    if (session->provider)
        session->base.kernel_calls += session->provider->calls(NULL) - calls_before;
    for (size_t i = 0; i < feed->count; i++)
        kiln_runtime->ReleaseValue(inputs[i]);
    free(inputs);
    free(names);
    return status;
}

static kiln_status read_output(kiln_session *base, size_t index, const kiln_output **output,
                               kiln_error *err)
{
    ort_session *session = (ort_session *)base;
    if (!session->output_views)
        session->output_views = kiln_arena_create();
    kiln_output *view = kiln_arena_alloc(session->output_views, 1, sizeof *view);
    *output = view;
    if (kiln_runtime_flatten(session->outputs[index], session->output_views, view, err) != KILN_OK)
        return kiln_fail_within(err, "output '%s'", session->base.output_names[index]);
    return KILN_OK;
}

static kiln_status create(const char *path, const session_setup *setup, kiln_session **session,
                          kiln_error *err)
{
    OrtSessionOptions *options;
    *session = NULL;
    KILN_TRY(kiln_runtime_start(err));
    KILN_RUNTIME_TRY(CreateSessionOptions(&options));

    ort_session *created = kiln_alloc(1, sizeof *created);
    created->base.backend = &kiln_ort_backend;
    kiln_status status = load(created, path, setup, options, err);
    kiln_runtime->ReleaseSessionOptions(options);
    if (status == KILN_OK)
        *session = &created->base;
    else
        kiln_session_destroy(&created->base);
    return status;
}

static kiln_status open_file(const char *path, kiln_executor executor, const kiln_machine *machine,
                             kiln_session **session, kiln_error *err)
{
    return create(path, &(session_setup){executor, machine, NULL}, session, err);
}

const kiln_backend kiln_ort_backend = {open_file, run, read_output, describe_placement, destroy};

kiln_status kiln_ort_session_open_instrumented(const kiln_model *model, OrtCustomOpDomain *ops,
                                               const kiln_machine *machine, kiln_session **session,
                                               kiln_error *err)
{
    char *path;
    *session = NULL;
    KILN_TRY(kiln_model_write_sketch(model, &path, err));
    kiln_model_release_pages(model);
    kiln_status status =
        create(path, &(session_setup){KILN_EXECUTOR_STOCK, machine, ops}, session, err);
    unlink(path);
    free(path);
    return status;
}

static kiln_status evaluate(ort_session *session, kiln_evaluation_sink *sink, void *sink_context,
                            kiln_error *err)
{
    KILN_TRY(run(&session->base, &(kiln_feed){0}, err));
    for (size_t i = 0; i < session->base.output_count; i++) {
        OrtTypeInfo *type;
        const kiln_output *output;
        KILN_RUNTIME_TRY(SessionGetOutputTypeInfo(session->handle, i, &type));
        bool plain = kiln_type_is_plain(type);
        kiln_runtime->ReleaseTypeInfo(type);
        if (!plain)
            continue;
        KILN_TRY(read_output(&session->base, i, &output, err));
        KILN_EACH (tensor, *output)
            sink(sink_context, i, tensor);
    }
    return KILN_OK;
}

kiln_status kiln_evaluate_constants(const char *path, kiln_evaluation_sink *sink,
                                    void *sink_context, kiln_error *err)
{
    kiln_session *session;
    KILN_TRY(
        open_file(path, KILN_EXECUTOR_REFERENCE, &(kiln_machine){.threads = 1}, &session, err));
    kiln_status status = evaluate((ort_session *)session, sink, sink_context, err);
    kiln_session_destroy(session);
    return status;
}
