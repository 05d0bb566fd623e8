#include "verify/encoded.h"

#include <containers.pb-c.h>
#include <string.h>

#include "passes/io/proto.h"

enum { EXAMPLE_SIZE = 2, MAX_EXAMPLE_COUNT = 1 << 20 };

/* None of the messages that come here can hold one of its own kind, so their depth is bounded. */
void *kiln_encoded_unpack(const ProtobufCMessageDescriptor *descriptor, kiln_bytes bytes,
                          kiln_arena *arena)
{
    return bytes.size_bytes > INT32_MAX ? NULL
                                        : kiln_proto_unpack_trusted(descriptor, bytes, arena);
}

kiln_status kiln_tensor_proto_parse(kiln_bytes bytes, kiln_arena *arena,
                                    const Onnx__TensorProto **proto, kiln_error *err)
{
    *proto = kiln_encoded_unpack(&onnx__tensor_proto__descriptor, bytes, arena);
    size_t count;
    if (!*proto || !(*proto)->data_type)
        return kiln_fail(err, KILN_ERR_INPUT, "it is damaged, or is not an ONNX tensor");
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

static ProtobufCBinaryData binary_of(const kiln_buffer *bytes)
{
    return (ProtobufCBinaryData){bytes->size_bytes, (uint8_t *)bytes->data};
}

static bool is_tensor(const Onnx__TypeProto *type)
{
    return type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
}

static bool encode_sequence(const Onnx__TypeProto *element, kiln_random *random, kiln_buffer *bytes)
{
    kiln_buffer contents[EXAMPLE_SIZE] = {0};
    ProtobufCBinaryData tensors[EXAMPLE_SIZE] = {0};
    bool encoded = is_tensor(element);
    for (int i = 0; encoded && i < EXAMPLE_SIZE; i++) {
        encoded = encode_tensor(element->tensor_type, random, &contents[i]);
        tensors[i] = binary_of(&contents[i]);
    }
    Kiln__Sequence sequence = KILN__SEQUENCE__INIT;
    sequence.n_tensor_values = EXAMPLE_SIZE;
    sequence.tensor_values = tensors;
    if (encoded)
        kiln_proto_pack(&sequence.base, bytes);
    for (int i = 0; i < EXAMPLE_SIZE; i++)
        kiln_buffer_free(&contents[i]);
    return encoded;
}

static bool encode_optional(const Onnx__TypeProto *element, kiln_random *random, kiln_buffer *bytes)
{
    kiln_buffer content = {0};
    bool encoded = kiln_encode_example(element, random, &content);
    Kiln__Optional optional = KILN__OPTIONAL__INIT;
    optional.has_tensor_value = is_tensor(element);
    optional.has_sequence_value = !optional.has_tensor_value;
    optional.tensor_value = optional.sequence_value = binary_of(&content);
    if (encoded)
        kiln_proto_pack(&optional.base, bytes);
    kiln_buffer_free(&content);
    return encoded;
}

bool kiln_encode_example(const Onnx__TypeProto *type, kiln_random *random, kiln_buffer *bytes)
{
    if (is_tensor(type))
        return encode_tensor(type->tensor_type, random, bytes);
    if (type && type->value_case == ONNX__TYPE_PROTO__VALUE_OPTIONAL_TYPE)
        return encode_optional(type->optional_type->elem_type, random, bytes);
    return type && type->value_case == ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE &&
           encode_sequence(type->sequence_type->elem_type, random, bytes);
}
