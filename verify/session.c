#include "verify/session.h"

#include <malloc.h>
#include <string.h>
#include <unistd.h>

#include "passes/onnx.h"
#include "verify/encoded.h"

typedef struct {
    char *name;
    OrtTypeInfo *type;
} encoded_input;

struct kiln_session {
    OrtSession *handle;
    OrtMemoryInfo *host_memory;
    size_t output_count;
    char **output_names;
    KILN_VECTOR(encoded_input) encoded_inputs;

    OrtValue **outputs;       /* Of the last run. */
    kiln_arena *output_views; /* Likewise. */

    const kiln_provider_library *provider; /* Or NULL. */
    uint64_t kernel_calls;
};

kiln_feed kiln_feed_create(size_t count)
{
    kiln_arena *arena = kiln_arena_create();
    return (kiln_feed){arena, count, kiln_arena_alloc(arena, count, sizeof(char *)),
                       kiln_arena_alloc(arena, count, sizeof(kiln_tensor))};
}

void kiln_feed_free(kiln_feed *feed)
{
    kiln_arena_destroy(feed->arena);
    *feed = (kiln_feed){0};
}

const kiln_tensor *kiln_feed_find(const kiln_feed *feed, const char *name)
{
    for (size_t i = 0; i < feed->count; i++)
        if (strcmp(feed->names[i], name) == 0)
            return &feed->tensors[i];
    return NULL;
}

static kiln_status configure(OrtSessionOptions *options, const kiln_session_setup *setup,
                             kiln_error *err)
{
    KILN_RUNTIME_TRY(SetIntraOpNumThreads(options, setup->machine->threads));
    /* Threads that went on spinning after a run would slow the next session that is timed. */
    KILN_RUNTIME_TRY(AddSessionConfigEntry(options, "session.force_spinning_stop", "1"));
    if (setup->unoptimised)
        KILN_RUNTIME_TRY(SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
    if (setup->custom_ops)
        KILN_RUNTIME_TRY(AddCustomOpDomain(options, setup->custom_ops));

    if (setup->executor == KILN_EXECUTOR_REFERENCE) {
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

static kiln_status find_encoded_inputs(kiln_session *session, OrtAllocator *allocator,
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

static kiln_status load(kiln_session *session, const char *path, const kiln_session_setup *setup,
                        OrtSessionOptions *options, kiln_error *err)
{
    KILN_TRY(configure(options, setup, err));
    if (setup->executor == KILN_EXECUTOR_PROVIDER)
        KILN_TRY(kiln_provider_library_load(setup->machine->device, &session->provider, err));
    KILN_RUNTIME_TRY(CreateSession(kiln_runtime_env, path, options, &session->handle));
    KILN_RUNTIME_TRY(
        CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &session->host_memory));

    OrtAllocator *allocator;
    size_t count;
    KILN_RUNTIME_TRY(GetAllocatorWithDefaultOptions(&allocator));
    KILN_RUNTIME_TRY(SessionGetOutputCount(session->handle, &count));
    session->outputs = kiln_alloc(count, sizeof *session->outputs);
    session->output_names = kiln_alloc(count, sizeof *session->output_names);
    while (session->output_count < count) {
        char *name;
        KILN_RUNTIME_TRY(
            SessionGetOutputName(session->handle, session->output_count, allocator, &name));
        session->output_names[session->output_count++] = adopt(allocator, name);
    }
    return find_encoded_inputs(session, allocator, err);
}

kiln_status kiln_session_create(const char *path, const kiln_session_setup *setup,
                                kiln_session **session, kiln_error *err)
{
    OrtSessionOptions *options;
    *session = NULL;
    KILN_TRY(kiln_runtime_start(err));
    KILN_RUNTIME_TRY(CreateSessionOptions(&options));

    kiln_session *created = kiln_alloc(1, sizeof *created);
    kiln_status status = load(created, path, setup, options, err);
    kiln_runtime->ReleaseSessionOptions(options);
    if (status == KILN_OK)
        *session = created;
    else
        kiln_session_destroy(created);
    return status;
}

kiln_status kiln_session_create_from_model(const kiln_model *model, const kiln_session_setup *setup,
                                           kiln_session **session, kiln_error *err)
{
    char *path;
    *session = NULL;
    KILN_TRY(kiln_model_write_sketch(model, &path, err));
    kiln_model_release_pages(model); /* The runtime maps the weights for itself. */
    kiln_status status = kiln_session_create(path, setup, session, err);
    unlink(path);
    free(path);
    return status;
}

kiln_status kiln_session_open(const char *path, kiln_executor executor, const kiln_machine *machine,
                              kiln_session **session, kiln_error *err)
{
    kiln_session_setup setup = {.executor = executor, .machine = machine};
    return kiln_session_create(path, &setup, session, err);
}

kiln_status kiln_session_open_model(const kiln_model *model, kiln_executor executor,
                                    const kiln_machine *machine, kiln_session **session,
                                    kiln_error *err)
{
    kiln_session_setup setup = {.executor = executor, .machine = machine};
    return kiln_session_create_from_model(model, &setup, session, err);
}

static void drop_outputs(kiln_session *session)
{
    for (size_t i = 0; i < session->output_count; i++) {
        kiln_runtime->ReleaseValue(session->outputs[i]);
        session->outputs[i] = NULL;
    }
    kiln_arena_destroy(session->output_views);
    session->output_views = NULL;
}

void kiln_session_destroy(kiln_session *session)
{
    if (!session)
        return;
    drop_outputs(session);
    for (size_t i = 0; i < session->output_count; i++)
        free(session->output_names[i]);
    KILN_EACH (input, session->encoded_inputs) {
        free(input->name);
        kiln_runtime->ReleaseTypeInfo(input->type);
    }
    free(session->encoded_inputs.items);
    free(session->output_names);
    free(session->outputs);
    kiln_runtime->ReleaseSession(session->handle);
    kiln_runtime->ReleaseMemoryInfo(session->host_memory);
    free(session);
    malloc_trim(0); /* Or this session's weights would count towards the next one's peak. */
}

size_t kiln_session_output_count(const kiln_session *session)
{
    return session->output_count;
}

const char *kiln_session_output_name(const kiln_session *session, size_t index)
{
    return session->output_names[index];
}

uint64_t kiln_session_kernel_calls(const kiln_session *session)
{
    return session->kernel_calls;
}

char *kiln_session_placement(const kiln_session *session)
{
    return session->provider && session->provider->last_run ? session->provider->last_run() : NULL;
}

static kiln_status wrap(const kiln_session *session, const char *name, const kiln_tensor *tensor,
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

static kiln_status wrap_and_run(kiln_session *session, const kiln_feed *feed, const char **names,
                                OrtValue **inputs, kiln_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < feed->count; i++) {
        names[count] = feed->names[i];
        if (wrap(session, names[count], &feed->tensors[i], &inputs[count], err) != KILN_OK)
            return kiln_fail_within(err, "input '%s'", names[count]);
        count += inputs[count] != NULL; /* An optional without a value is left out. */
    }
    KILN_RUNTIME_TRY(Run(session->handle, NULL, names, (const OrtValue *const *)inputs, count,
                         (const char *const *)session->output_names, session->output_count,
                         session->outputs));
    return KILN_OK;
}

kiln_status kiln_session_run(kiln_session *session, const kiln_feed *feed, kiln_error *err)
{
    drop_outputs(session);
    OrtValue **inputs = kiln_alloc(feed->count, sizeof *inputs);
    const char **names = kiln_alloc(feed->count, sizeof *names);
    uint64_t calls_before = session->provider ? session->provider->calls(NULL) : 0;
    kiln_status status = wrap_and_run(session, feed, names, inputs, err);
    if (session->provider)
        session->kernel_calls += session->provider->calls(NULL) - calls_before;
    for (size_t i = 0; i < feed->count; i++)
        kiln_runtime->ReleaseValue(inputs[i]);
    free(inputs);
    free(names);
    return status;
}

kiln_status kiln_session_output(kiln_session *session, size_t index, const kiln_output **output,
                                kiln_error *err)
{
    if (!session->output_views)
        session->output_views = kiln_arena_create();
    kiln_output *view = kiln_arena_alloc(session->output_views, 1, sizeof *view);
    *output = view;
    if (kiln_runtime_flatten(session->outputs[index], session->output_views, view, err) != KILN_OK)
        return kiln_fail_within(err, "output '%s'", session->output_names[index]);
    return KILN_OK;
}

static kiln_status evaluate(kiln_session *session, kiln_evaluation_sink *sink, void *sink_context,
                            kiln_error *err)
{
    KILN_TRY(kiln_session_run(session, &(kiln_feed){0}, err));
    for (size_t i = 0; i < session->output_count; i++) {
        OrtTypeInfo *type;
        const kiln_output *output;
        KILN_RUNTIME_TRY(SessionGetOutputTypeInfo(session->handle, i, &type));
        bool plain = kiln_type_is_plain(type);
        kiln_runtime->ReleaseTypeInfo(type);
        if (!plain)
            continue;
        KILN_TRY(kiln_session_output(session, i, &output, err));
        KILN_EACH (tensor, *output)
            sink(sink_context, i, tensor);
    }
    return KILN_OK;
}

kiln_status kiln_evaluate_constants(const char *path, kiln_evaluation_sink *sink,
                                    void *sink_context, kiln_error *err)
{
    kiln_session_setup setup = {.executor = KILN_EXECUTOR_REFERENCE,
                                .machine = &(kiln_machine){.threads = 1},
                                .unoptimised = true};
    kiln_session *session;
    KILN_TRY(kiln_session_create(path, &setup, &session, err));
    kiln_status status = evaluate(session, sink, sink_context, err);
    kiln_session_destroy(session);
    return status;
}
