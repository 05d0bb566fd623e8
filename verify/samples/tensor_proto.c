/* The input_K.pb files of ONNX's test data. */
#include <onnx-ml.pb-c.h>
#include <string.h>

#include "verify/samples/array.h"

/* Without raw data, the elements are in the list for their type, each padded to the list's width.
 */
static kiln_bytes find_elements(const Onnx__TensorProto *proto, size_t *stride_bytes)
{
    *stride_bytes = kiln_dtype_size((kiln_dtype)proto->data_type);
    if (proto->has_raw_data)
        return (kiln_bytes){proto->raw_data.data, proto->raw_data.len};
    if (proto->data_type == KILN_FLOAT32)
        return (kiln_bytes){(uint8_t *)proto->float_data, proto->n_float_data * 4};
    if (proto->data_type == KILN_FLOAT64)
        return (kiln_bytes){(uint8_t *)proto->double_data, proto->n_double_data * 8};
    if (proto->data_type == KILN_INT64)
        return (kiln_bytes){(uint8_t *)proto->int64_data, proto->n_int64_data * 8};
    if (proto->data_type == KILN_UINT32 || proto->data_type == KILN_UINT64) {
        *stride_bytes = 8;
        return (kiln_bytes){(uint8_t *)proto->uint64_data, proto->n_uint64_data * 8};
    }
    *stride_bytes = 4;
    return (kiln_bytes){(uint8_t *)proto->int32_data, proto->n_int32_data * 4};
}

static kiln_status add_tensor(kiln_arrays *arrays, const Onnx__TensorProto *proto, kiln_error *err)
{
    size_t count, stride_bytes, element_bytes = kiln_dtype_size((kiln_dtype)proto->data_type);
    if (!element_bytes)
        return kiln_fail(err, KILN_ERR_INPUT, "it is not an ONNX tensor of plain numbers");
    kiln_bytes elements = find_elements(proto, &stride_bytes);
    if (proto->n_dims > KILN_MAX_RANK ||
        !kiln_dims_checked_count(proto->dims, proto->n_dims, &count) ||
        elements.size_bytes != count * stride_bytes)
        return kiln_fail(err, KILN_ERR_INPUT, "its data does not match its shape");

    kiln_array array = {.name = kiln_arena_strdup(arrays->arena, proto->name ? proto->name : ""),
                        .stored = {.dtype = (kiln_dtype)proto->data_type}};
    for (size_t i = 0; i < proto->n_dims; i++)
        array.stored.dims[array.stored.rank++] = proto->dims[i];
    uint8_t *data = array.stored.data = kiln_arena_alloc(arrays->arena, count, element_bytes);
    for (size_t i = 0; i < count; i++)
        memcpy(data + i * element_bytes, elements.data + i * stride_bytes, element_bytes);
    KILN_ARENA_PUSH(arrays->arena, arrays->list, array);
    return KILN_OK;
}

kiln_status kiln_arrays_add_tensor_proto(kiln_arrays *arrays, kiln_bytes content, kiln_error *err)
{
    /* A TensorProto cannot hold another, so there is no depth to guard against. */
    Onnx__TensorProto *proto =
        content.size_bytes > INT32_MAX
            ? NULL
            : onnx__tensor_proto__unpack(NULL, content.size_bytes, content.data);
    if (!proto)
        return kiln_fail(err, KILN_ERR_INPUT, "it is damaged, or is not an ONNX tensor");
    kiln_status status = add_tensor(arrays, proto, err);
    onnx__tensor_proto__free_unpacked(proto, NULL);
    return status;
}
