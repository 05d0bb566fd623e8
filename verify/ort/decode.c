/* Makes the runtime's values from the inputs of verify/encoded.h. */
#include <containers.pb-c.h>

#include "verify/encoded.h"
#include "verify/ort/runtime.h"

bool kiln_type_is_plain(const OrtTypeInfo *type)
{
    const OrtTensorTypeAndShapeInfo *tensor = NULL;
    ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    kiln_runtime->ReleaseStatus(kiln_runtime->CastTypeInfoToTensorInfo(type, &tensor));
    if (tensor)
        kiln_runtime->ReleaseStatus(kiln_runtime->GetTensorElementType(tensor, &element));
    return kiln_dtype_size((kiln_dtype)element) > 0;
}

static kiln_status decode_tensor(kiln_bytes bytes, kiln_arena *arena, OrtValue **value,
                                 kiln_error *err)
{
    const Onnx__TensorProto *proto;
    OrtAllocator *allocator;
    void *data;
    size_t size_bytes, count;
    KILN_TRY(kiln_tensor_proto_parse(bytes, arena, &proto, err));
    KILN_RUNTIME_TRY(GetAllocatorWithDefaultOptions(&allocator));
    KILN_RUNTIME_TRY(CreateTensorAsOrtValue(allocator, proto->dims, proto->n_dims,
                                            (ONNXTensorElementDataType)proto->data_type, value));
    if (proto->data_type != KILN_STRING) {
        KILN_RUNTIME_TRY(GetTensorMutableData(*value, &data));
        KILN_RUNTIME_TRY(GetTensorSizeInBytes(*value, &size_bytes));
        return kiln_tensor_proto_copy(proto, data, size_bytes, err);
    }
    if (!kiln_dims_checked_count(proto->dims, proto->n_dims, &count) ||
        count != proto->n_string_data)
        return kiln_fail(err, KILN_ERR_INPUT, "its data does not match its shape");
    for (size_t i = 0; i < count; i++) {
        ProtobufCBinaryData text = proto->string_data[i];
        KILN_RUNTIME_TRY(FillStringTensorElement(
            *value, kiln_arena_grow(arena, text.data, text.len, text.len + 1, 1), i));
    }
    return KILN_OK;
}

static kiln_bytes bytes_of(ProtobufCBinaryData binary)
{
    return (kiln_bytes){binary.data, binary.len};
}

static kiln_status decode_sequence(kiln_bytes bytes, kiln_arena *arena, OrtValue **value,
                                   kiln_error *err)
{
    const Kiln__Sequence *sequence = kiln_encoded_unpack(&kiln__sequence__descriptor, bytes, arena);
    if (!sequence || !sequence->n_tensor_values)
        return kiln_fail(err, KILN_ERR_INPUT, "only a sequence of one or more tensors can be fed");
    size_t count = sequence->n_tensor_values;
    OrtValue **parts = kiln_arena_alloc(arena, count, sizeof *parts);
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < count; i++)
        status = decode_tensor(bytes_of(sequence->tensor_values[i]), arena, &parts[i], err);
    if (status == KILN_OK)
        status = kiln_runtime_check(kiln_runtime->CreateValue((const OrtValue *const *)parts, count,
                                                              ONNX_TYPE_SEQUENCE, value),
                                    err);
    for (size_t i = 0; i < count; i++)
        kiln_runtime->ReleaseValue(parts[i]);
    return status;
}

static kiln_status decode_optional(kiln_bytes bytes, kiln_arena *arena, OrtValue **value,
                                   kiln_error *err)
{
    const Kiln__Optional *optional = kiln_encoded_unpack(&kiln__optional__descriptor, bytes, arena);
    if (!optional)
        return kiln_fail(err, KILN_ERR_INPUT, "it is damaged, or is not an ONNX optional");
    if (optional->has_tensor_value)
        return decode_tensor(bytes_of(optional->tensor_value), arena, value, err);
    if (optional->has_sequence_value)
        return decode_sequence(bytes_of(optional->sequence_value), arena, value, err);
    return KILN_OK;
}

kiln_status kiln_decode_input(const OrtTypeInfo *type, kiln_bytes bytes, OrtValue **value,
                              kiln_error *err)
{
    enum ONNXType kind;
    *value = NULL;
    KILN_RUNTIME_TRY(GetOnnxTypeFromTypeInfo(type, &kind));
    kiln_arena *arena = kiln_arena_create();
    kiln_status status =
        kind == ONNX_TYPE_TENSOR     ? decode_tensor(bytes, arena, value, err)
        : kind == ONNX_TYPE_SEQUENCE ? decode_sequence(bytes, arena, value, err)
        : kind == ONNX_TYPE_OPTIONAL
            ? decode_optional(bytes, arena, value, err)
            : kiln_fail(err, KILN_ERR_INPUT, "Kiln cannot feed a map or a sparse tensor");
    kiln_arena_destroy(arena);
    return status;
}
