#include "verify/ort/runtime.h"

#include <string.h>

#include "common/fingerprint.h"

const OrtApi *kiln_runtime;
OrtEnv *kiln_runtime_env;

const char *kiln_runtime_version(void)
{
    return OrtGetApiBase()->GetVersionString();
}

kiln_status kiln_runtime_check(OrtStatus *status, kiln_error *err)
{
    if (!status)
        return KILN_OK;
    const char *message = kiln_runtime->GetErrorMessage(status);
    bool out_of_memory = strstr(message, "bad_alloc") || strstr(message, "Failed to allocate");
    kiln_buffer cause = {0};
    kiln_runtime_append_cause(&cause, message);
    kiln_fail(err, out_of_memory ? KILN_ERR_LIMIT : KILN_ERR_RUNTIME, "%s%s",
              out_of_memory ? "it asks for more memory than this machine can give: " : "",
              kiln_buffer_text(&cause));
    kiln_buffer_free(&cause);
    kiln_runtime->ReleaseStatus(status);
    return err->status;
}

kiln_status kiln_runtime_start(kiln_error *err)
{
    if (kiln_runtime_env)
        return KILN_OK;
    kiln_runtime = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    if (!kiln_runtime)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "ONNX Runtime %s is too old: Kiln needs 1.%d",
                         kiln_runtime_version(), ORT_API_VERSION);
    /* Every error comes back as a status, so the log would only repeat it. */
    KILN_RUNTIME_TRY(CreateEnv(ORT_LOGGING_LEVEL_FATAL, "kiln", &kiln_runtime_env));
    KILN_RUNTIME_TRY(DisableTelemetryEvents(kiln_runtime_env));
    return KILN_OK;
}

static kiln_status read_form(const OrtTensorTypeAndShapeInfo *info, kiln_tensor *tensor,
                             kiln_error *err)
{
    ONNXTensorElementDataType type;
    size_t rank;
    KILN_RUNTIME_TRY(GetTensorElementType(info, &type));
    KILN_RUNTIME_TRY(GetDimensionsCount(info, &rank));
    if (rank > KILN_MAX_RANK)
        return kiln_fail(err, KILN_ERR_LIMIT, "its rank is past the limit of %d", KILN_MAX_RANK);
    *tensor = (kiln_tensor){.dtype = (kiln_dtype)type, .rank = (int)rank};
    KILN_RUNTIME_TRY(GetDimensions(info, tensor->dims, rank));
    return KILN_OK;
}

static kiln_status fingerprint_strings(const OrtValue *value, kiln_arena *arena,
                                       kiln_tensor *tensor, kiln_error *err)
{
    size_t count = kiln_tensor_count(tensor);
    uint64_t *fingerprints = kiln_arena_alloc(arena, count, sizeof *fingerprints);
    for (size_t i = 0; i < count; i++) {
        size_t length;
        KILN_RUNTIME_TRY(GetStringTensorElementLength(value, i, &length));
        char *text = kiln_arena_alloc(arena, length, 1);
        KILN_RUNTIME_TRY(GetStringTensorElement(value, length, i, text));
        fingerprints[i] = kiln_fingerprint(text, length);
    }
    tensor->dtype = KILN_UINT64;
    tensor->data = fingerprints;
    return KILN_OK;
}

kiln_status kiln_runtime_view(OrtValue *value, kiln_tensor *tensor, kiln_error *err)
{
    OrtTensorTypeAndShapeInfo *info;
    KILN_RUNTIME_TRY(GetTensorTypeAndShape(value, &info));
    kiln_status status = read_form(info, tensor, err);
    kiln_runtime->ReleaseTensorTypeAndShapeInfo(info);
    KILN_TRY(status);
    if (tensor->dtype == KILN_STRING)
        return KILN_OK;

    KILN_RUNTIME_TRY(GetTensorMutableData(value, &tensor->data));
    if (!kiln_dtype_size(tensor->dtype)) {
        size_t size_bytes;
        KILN_RUNTIME_TRY(GetTensorSizeInBytes(value, &size_bytes));
        *tensor = (kiln_tensor){KILN_UINT8, 1, {(int64_t)size_bytes}, tensor->data};
    }
    return KILN_OK;
}

/* The runtime hands out copies of a sequence's elements, and a map as its keys and its values. */
static kiln_status flatten_parts(OrtValue *value, kiln_arena *arena, kiln_output *output,
                                 kiln_error *err)
{
    OrtAllocator *allocator;
    size_t count;
    KILN_RUNTIME_TRY(GetAllocatorWithDefaultOptions(&allocator));
    KILN_RUNTIME_TRY(GetValueCount(value, &count));
    for (size_t i = 0; i < count; i++) {
        OrtValue *part;
        KILN_RUNTIME_TRY(GetValue(value, (int)i, allocator, &part));
        size_t first = output->count;
        kiln_status status = kiln_runtime_flatten(part, arena, output, err);
        for (size_t at = first; at < output->count; at++) {
            kiln_tensor *tensor = &output->items[at];
            tensor->data = kiln_arena_copy(arena, tensor->data, kiln_tensor_size_bytes(tensor), 1);
        }
        kiln_runtime->ReleaseValue(part);
        KILN_TRY(status);
    }
    return KILN_OK;
}

kiln_status kiln_runtime_flatten(OrtValue *value, kiln_arena *arena, kiln_output *output,
                                 kiln_error *err)
{
    int has_value = 0;
    if (value)
        KILN_RUNTIME_TRY(HasValue(value, &has_value));
    if (!has_value)
        return KILN_OK;

    enum ONNXType type;
    KILN_RUNTIME_TRY(GetValueType(value, &type));
    if (type == ONNX_TYPE_SEQUENCE || type == ONNX_TYPE_MAP)
        return flatten_parts(value, arena, output, err);
    if (type != ONNX_TYPE_TENSOR)
        return kiln_fail(err, KILN_ERR_INPUT, "it is sparse or opaque, which Kiln cannot compare");
    kiln_tensor tensor;
    KILN_TRY(kiln_runtime_view(value, &tensor, err));
    if (tensor.dtype == KILN_STRING)
        KILN_TRY(fingerprint_strings(value, arena, &tensor, err));
    KILN_ARENA_PUSH(arena, *output, tensor);
    return KILN_OK;
}
