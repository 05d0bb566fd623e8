/* Sessions on OpenVINO's CPU device. */
#include <stdio.h>
#include <string.h>

#include "passes/onnx.h"
#include "verify/backend.h"
#include "verify/openvino/library.h"

typedef struct {
    kiln_session base;
    kiln_ov_model *model;
    kiln_ov_request *request;
    kiln_arena *arena;
    kiln_declared_outputs declared;

    /* Of the last run, for each output. */
    kiln_ov_tensor **results;
    kiln_tensor *tensors;
    kiln_output *views;
} ov_session;

static void drop_results(ov_session *session)
{
    for (size_t i = 0; i < session->base.output_count; i++) {
        if (session->results[i])
            kiln_ov.tensor_free(session->results[i]);
        session->results[i] = NULL;
    }
}

static void destroy(kiln_session *base)
{
    ov_session *session = (ov_session *)base;
    drop_results(session);
    if (session->request)
        kiln_ov.infer_request_free(session->request);
    if (session->model)
        kiln_ov.compiled_model_free(session->model);
    kiln_arena_destroy(session->arena);
    free(session);
}

static kiln_status list_outputs(ov_session *session, const char *path, kiln_error *err)
{
    kiln_arena *arena = session->arena;
    KILN_TRY(kiln_model_list_outputs(path, arena, &session->declared, err));
    size_t count = session->declared.count;
    session->results = kiln_arena_alloc(arena, count, sizeof(kiln_ov_tensor *));
    session->tensors = kiln_arena_alloc(arena, count, sizeof *session->tensors);
    session->views = kiln_arena_alloc(arena, count, sizeof *session->views);
    session->base.output_names = kiln_arena_alloc(arena, count, sizeof(char *));
    KILN_EACH (output, session->declared)
        session->base.output_names[session->base.output_count++] = output->name;
    return KILN_OK;
}

/* Left to itself, OpenVINO computes in bf16 on the processors that have it, and pins its threads
 * to cores that other jobs and the reference's sessions use too. */
static kiln_status compile(ov_session *session, const char *path, int threads, kiln_error *err)
{
    static kiln_ov_core *core;
    if (!core)
        KILN_OV_TRY(core_create(&core));
    char count[16];
    snprintf(count, sizeof count, "%d", threads);
    KILN_OV_TRY(core_compile_model_from_file(
        core, path, "CPU", 6, &session->model, "INFERENCE_PRECISION_HINT", "f32",
        "INFERENCE_NUM_THREADS", count, "ENABLE_CPU_PINNING", "NO"));
    KILN_OV_TRY(compiled_model_create_infer_request(session->model, &session->request));
    return KILN_OK;
}

static kiln_status open_file(const char *path, kiln_executor executor, const kiln_machine *machine,
                             kiln_session **session, kiln_error *err)
{
    (void)executor;
    *session = NULL;
    KILN_TRY(kiln_ov_load(NULL, err));
    ov_session *created = kiln_alloc(1, sizeof *created);
    *created = (ov_session){{.backend = &kiln_openvino_backend}, .arena = kiln_arena_create()};
    if (list_outputs(created, path, err) || compile(created, path, machine->threads, err)) {
        destroy(&created->base);
        return err->status;
    }
    *session = &created->base;
    return KILN_OK;
}

static kiln_status check_size(const kiln_ov_tensor *theirs, const kiln_tensor *ours,
                              kiln_error *err)
{
    size_t size_bytes;
    KILN_OV_TRY(tensor_get_byte_size(theirs, &size_bytes));
    if (!kiln_dtype_size(ours->dtype) || size_bytes != kiln_tensor_size_bytes(ours))
        return kiln_fail(err, KILN_ERR_RUNTIME,
                         "it is no tensor of numbers, or OpenVINO gives it another type");
    return KILN_OK;
}

static kiln_status wrap_input(ov_session *session, const kiln_ov_port *port,
                              const kiln_tensor *tensor, kiln_ov_tensor **wrapped, kiln_error *err)
{
    static double nothing; /* Even an empty tensor needs an address. */
    int type;
    KILN_OV_TRY(port_get_element_type(port, &type));
    kiln_ov_shape shape = {tensor->rank, (int64_t *)tensor->dims};
    KILN_OV_TRY(
        tensor_create_from_host_ptr(type, shape, tensor->data ? tensor->data : &nothing, wrapped));
    KILN_TRY(check_size(*wrapped, tensor, err));
    KILN_OV_TRY(infer_request_set_tensor_by_const_port(session->request, port, *wrapped));
    return KILN_OK;
}

static kiln_status set_input(ov_session *session, const char *name, const kiln_tensor *tensor,
                             kiln_error *err)
{
    kiln_ov_port *port;
    kiln_ov_tensor *wrapped = NULL;
    KILN_OV_TRY(compiled_model_input_by_name(session->model, name, &port));
    kiln_status status = wrap_input(session, port, tensor, &wrapped, err);
    if (wrapped)
        kiln_ov.tensor_free(wrapped);
    kiln_ov.output_const_port_free(port);
    return status;
}

static kiln_status run(kiln_session *base, const kiln_feed *feed, kiln_error *err)
{
    ov_session *session = (ov_session *)base;
    drop_results(session);
    for (size_t i = 0; i < feed->count; i++)
        if (set_input(session, feed->names[i], &feed->tensors[i], err) != KILN_OK)
            return kiln_fail_within(err, "input '%s'", feed->names[i]);
    KILN_OV_TRY(infer_request_infer(session->request));
    return KILN_OK;
}

static kiln_status view_result(ov_session *session, size_t index, kiln_error *err)
{
    const kiln_declared_output *declared = &session->declared.items[index];
    kiln_tensor *tensor = &session->tensors[index];
    kiln_ov_tensor **result = &session->results[index];
    if (!*result)
        KILN_OV_TRY(infer_request_get_tensor(session->request, declared->name, result));

    kiln_ov_shape shape = {0};
    KILN_OV_TRY(tensor_get_shape(*result, &shape));
    *tensor = (kiln_tensor){declared->dtype, .rank = (int)KILN_MIN(shape.rank, KILN_MAX_RANK)};
    for (int axis = 0; axis < tensor->rank; axis++)
        tensor->dims[axis] = shape.dims[axis];
    kiln_ov.shape_free(&shape);
    KILN_TRY(check_size(*result, tensor, err));
    KILN_OV_TRY(tensor_data(*result, &tensor->data));
    session->views[index] = (kiln_output){.items = tensor, .count = 1};
    return KILN_OK;
}

static kiln_status read_output(kiln_session *base, size_t index, const kiln_output **output,
                               kiln_error *err)
{
    ov_session *session = (ov_session *)base;
    *output = &session->views[index];
    if (view_result(session, index, err) != KILN_OK)
        return kiln_fail_within(err, "output '%s'", base->output_names[index]);
    return KILN_OK;
}

const kiln_backend kiln_openvino_backend = {
    .open = open_file, .run = run, .read_output = read_output, .destroy = destroy};
