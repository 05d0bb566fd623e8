#include "verify/encoded.h"

#include <string.h>

#include "passes/io/proto.h"

/* SequenceProto and OptionalProto are in a schema of their own, and agree on these numbers. */
enum { TENSOR_FIELD = 3, SEQUENCE_FIELD = 5, DELIMITED = 2 };
enum { EXAMPLE_SIZE = 2, MAX_EXAMPLE_COUNT = 1 << 20 };

kiln_status kiln_tensor_proto_parse(kiln_bytes bytes, kiln_arena *arena,
                                    const Onnx__TensorProto **proto, kiln_error *err)
{
    /* A TensorProto cannot hold another, so there is no depth to guard against. */
    *proto = bytes.size_bytes > INT32_MAX ? NULL
                                          : (Onnx__TensorProto *)kiln_proto_unpack_trusted(
                                                &onnx__tensor_proto__descriptor, bytes, arena);
    if (!*proto || !(*proto)->data_type)
        return kiln_fail(err, KILN_ERR_INPUT, "it is damaged, or is not an ONNX tensor");
    size_t count;
    if ((*proto)->n_dims > KILN_MAX_RANK ||
        !kiln_dims_checked_count((*proto)->dims, (*proto)->n_dims, &count) ||
        count > 4 * bytes.size_bytes) /* No type has under two bits. */
        return kiln_fail(err, KILN_ERR_INPUT, "its data does not match its shape");
    return KILN_OK;
}

kiln_status kiln_tensor_proto_copy(const Onnx__TensorProto *proto, void *data, size_t size_bytes,
                                   kiln_error *err)
{
    /* Without raw data, the elements are in one of these lists, each padded to the list's width. */
    const struct {
        const void *items;
        size_t count, stride_bytes;
    } lists[] = {
        {proto->raw_data.data, proto->raw_data.len, 1},
        {proto->float_data, proto->n_float_data, 4},
        {proto->int32_data, proto->n_int32_data, 4},
        {proto->int64_data, proto->n_int64_data, 8},
        {proto->uint64_data, proto->n_uint64_data, 8},
        {proto->double_data, proto->n_double_data, 8},
    };
    size_t element_bytes = KILN_MAX(kiln_dtype_size((kiln_dtype)proto->data_type), 1);
    for (size_t i = 0; i < KILN_COUNT(lists) && size_bytes; i++) {
        size_t width = KILN_MIN(element_bytes, lists[i].stride_bytes);
        if (lists[i].count * width != size_bytes)
            continue;
        for (size_t j = 0; j < lists[i].count; j++)
            memcpy((char *)data + j * width,
                   (const char *)lists[i].items + j * lists[i].stride_bytes, width);
        return KILN_OK;
    }
    return size_bytes ? kiln_fail(err, KILN_ERR_INPUT, "its data does not match its shape")
                      : KILN_OK;
}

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

static uint64_t take_varint(kiln_bytes *rest)
{
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && rest->size_bytes; shift += 7) {
        rest->size_bytes--;
        value |= (uint64_t)(*rest->data & 0x7F) << shift;
        if (*rest->data++ < 0x80)
            break;
    }
    return value;
}

/* Moves on to the next field of that number. The two messages have only numbers and bytes. */
static bool take_field(kiln_bytes *rest, uint64_t number, kiln_bytes *content)
{
    while (rest->size_bytes) {
        uint64_t tag = take_varint(rest), size_bytes = take_varint(rest);
        if ((tag & 7) != DELIMITED)
            continue;
        *content = (kiln_bytes){rest->data, KILN_MIN(size_bytes, rest->size_bytes)};
        *rest =
            (kiln_bytes){rest->data + content->size_bytes, rest->size_bytes - content->size_bytes};
        if (tag >> 3 == number)
            return true;
    }
    return false;
}

static kiln_status decode_sequence(kiln_bytes bytes, kiln_arena *arena, OrtValue **value,
                                   kiln_error *err)
{
    KILN_VECTOR(OrtValue *) parts = {0};
    kiln_status status = KILN_OK;
    for (kiln_bytes part; status == KILN_OK && take_field(&bytes, TENSOR_FIELD, &part);) {
        KILN_ARENA_PUSH(arena, parts, NULL);
        status = decode_tensor(part, arena, &parts.items[parts.count - 1], err);
    }
    if (status == KILN_OK && !parts.count)
        status =
            kiln_fail(err, KILN_ERR_INPUT, "only a sequence of one or more tensors can be fed");
    if (status == KILN_OK)
        status =
            kiln_runtime_check(kiln_runtime->CreateValue((const OrtValue *const *)parts.items,
                                                         parts.count, ONNX_TYPE_SEQUENCE, value),
                               err);
    KILN_EACH (part, parts)
        kiln_runtime->ReleaseValue(*part);
    return status;
}

kiln_status kiln_decode_input(const OrtTypeInfo *type, kiln_bytes bytes, OrtValue **value,
                              kiln_error *err)
{
    enum ONNXType kind;
    *value = NULL;
    KILN_RUNTIME_TRY(GetOnnxTypeFromTypeInfo(type, &kind));
    if (kind == ONNX_TYPE_OPTIONAL) {
        kiln_bytes first = bytes, second = bytes;
        if (take_field(&first, TENSOR_FIELD, &bytes))
            kind = ONNX_TYPE_TENSOR;
        else if (take_field(&second, SEQUENCE_FIELD, &bytes))
            kind = ONNX_TYPE_SEQUENCE;
        else
            return KILN_OK;
    }
    if (kind != ONNX_TYPE_TENSOR && kind != ONNX_TYPE_SEQUENCE)
        return kiln_fail(err, KILN_ERR_INPUT, "Kiln cannot feed a map or a sparse tensor");
    kiln_arena *arena = kiln_arena_create();
    kiln_status status = kind == ONNX_TYPE_TENSOR ? decode_tensor(bytes, arena, value, err)
                                                  : decode_sequence(bytes, arena, value, err);
    kiln_arena_destroy(arena);
    return status;
}

static size_t bits_of(int32_t data_type)
{
    enum { UINT4 = 21, FLOAT4 = 23, UINT2 = 25, INT2 = 26 };
    if (data_type >= UINT4 && data_type <= FLOAT4)
        return 4;
    if (data_type == UINT2 || data_type == INT2)
        return 2;
    return 8 * KILN_MAX(kiln_dtype_size((kiln_dtype)data_type), 1);
}

/* Strings are single digits, and numbers have one byte under 64 each, which no format takes for
 * NaN. */
static bool encode_tensor(const Onnx__TypeProto__Tensor *type, kiln_random *random,
                          kiln_buffer *bytes)
{
    int64_t dims[KILN_MAX_RANK] = {EXAMPLE_SIZE};
    size_t rank = type->shape ? type->shape->n_dim : 1, count;
    for (size_t i = 0; type->shape && i < rank && i < KILN_MAX_RANK; i++) {
        const Onnx__TensorShapeProto__Dimension *dim = type->shape->dim[i];
        bool is_fixed = dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        dims[i] = is_fixed && dim->dim_value >= 0 ? dim->dim_value : EXAMPLE_SIZE;
    }
    if (rank > KILN_MAX_RANK || !kiln_dims_checked_count(dims, rank, &count) ||
        count > MAX_EXAMPLE_COUNT)
        return false;

    Onnx__TensorProto proto = ONNX__TENSOR_PROTO__INIT;
    size_t bits = bits_of(type->elem_type), size_bytes = KILN_CEIL_DIV(count * bits, 8);
    uint8_t *data = kiln_alloc(size_bytes, 1);
    for (size_t end = KILN_CEIL_DIV(bits, 8); end <= size_bytes; end += KILN_CEIL_DIV(bits, 8))
        data[end - 1] =
            type->elem_type == KILN_BOOL ? 1 : (uint8_t)('0' + kiln_random_below(random, 10));
    proto.has_data_type = true;
    proto.data_type = type->elem_type;
    proto.n_dims = rank;
    proto.dims = dims;
    if (type->elem_type == KILN_STRING) {
        proto.string_data = kiln_alloc(count, sizeof *proto.string_data);
        for (; proto.n_string_data < count; proto.n_string_data++)
            proto.string_data[proto.n_string_data] =
                (ProtobufCBinaryData){1, data + proto.n_string_data};
    } else {
        proto.has_raw_data = true;
        proto.raw_data = (ProtobufCBinaryData){size_bytes, data};
    }
    kiln_proto_pack(&proto.base, bytes);
    free(proto.string_data);
    free(data);
    return true;
}

static bool encode_field(const Onnx__TypeProto *type, kiln_random *random, kiln_buffer *bytes)
{
    kiln_buffer content = {0};
    if (!kiln_encode_example(type, random, &content)) {
        kiln_buffer_free(&content);
        return false;
    }
    int number =
        type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE ? TENSOR_FIELD : SEQUENCE_FIELD;
    kiln_buffer_append(bytes, &(uint8_t){(uint8_t)(number << 3 | DELIMITED)}, 1);
    size_t length = content.size_bytes;
    do {
        kiln_buffer_append(bytes, &(uint8_t){(length & 0x7F) | (length > 0x7F ? 0x80 : 0)}, 1);
    } while (length >>= 7);
    kiln_buffer_append(bytes, content.data, content.size_bytes);
    kiln_buffer_free(&content);
    return true;
}

bool kiln_encode_example(const Onnx__TypeProto *type, kiln_random *random, kiln_buffer *bytes)
{
    if (type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return encode_tensor(type->tensor_type, random, bytes);
    if (type && type->value_case == ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE)
        return encode_field(type->optional_type->elem_type, random, bytes);
    if (!type || type->value_case != ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE)
        return false;
    const Onnx__TypeProto *element = type->sequence_type->elem_type;
    bool encoded = element && element->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    for (int i = 0; encoded && i < EXAMPLE_SIZE; i++)
        encoded = encode_field(element, random, bytes);
    return encoded;
}
