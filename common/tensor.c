#include "common/tensor.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

#include "common/memory.h"
#include "common/numbers.h"

typedef struct {
    const char *name;
    size_t size_bytes;
    bool is_float;
} dtype_info;

static dtype_info describe(kiln_dtype dtype)
{
    static const dtype_info table[] = {
        [KILN_FLOAT32] = {"float32", 4, true},
        [KILN_UINT8] = {"uint8", 1, false},
        [KILN_INT8] = {"int8", 1, false},
        [KILN_UINT16] = {"uint16", 2, false},
        [KILN_INT16] = {"int16", 2, false},
        [KILN_INT32] = {"int32", 4, false},
        [KILN_INT64] = {"int64", 8, false},
        [KILN_STRING] = {"string", 0, false},
        [KILN_BOOL] = {"bool", 1, false},
        [KILN_FLOAT16] = {"float16", 2, true},
        [KILN_FLOAT64] = {"float64", 8, true},
        [KILN_UINT32] = {"uint32", 4, false},
        [KILN_UINT64] = {"uint64", 8, false},
        [KILN_BFLOAT16] = {"bfloat16", 2, true},
        [KILN_FLOAT8_E4M3] = {"float8_e4m3fn", 1, true},
        [KILN_INT4] = {"int4", 0, false},
    };
    if ((size_t)dtype < KILN_COUNT(table) && table[dtype].name)
        return table[dtype];
    return (dtype_info){"other", 0, false};
}

size_t kiln_dtype_size(kiln_dtype dtype)
{
    return describe(dtype).size_bytes;
}

bool kiln_dtype_is_float(kiln_dtype dtype)
{
    return describe(dtype).is_float;
}

const char *kiln_dtype_name(kiln_dtype dtype)
{
    return describe(dtype).name;
}

bool kiln_dims_checked_count(const int64_t *dims, size_t rank, size_t *count)
{
    /* The bound leaves room to multiply by any element size, and ignores zeros so that no partial
     * product overflows either. */
    size_t product = 1;
    bool empty = false;
    for (size_t i = 0; i < rank; i++) {
        if (dims[i] < 0 || __builtin_mul_overflow(product, (size_t)KILN_MAX(dims[i], 1), &product))
            return false;
        empty |= dims[i] == 0;
    }
    *count = empty ? 0 : product;
    return product <= SIZE_MAX / 32;
}

size_t kiln_tensor_count(const kiln_tensor *tensor)
{
    size_t count = 1;
    for (int i = 0; i < tensor->rank; i++)
        count *= (size_t)tensor->dims[i];
    return count;
}

size_t kiln_tensor_size_bytes(const kiln_tensor *tensor)
{
    size_t count = kiln_tensor_count(tensor);
    return tensor->dtype == KILN_INT4 ? (count + 1) / 2 : count * kiln_dtype_size(tensor->dtype);
}

bool kiln_tensor_same_shape(const kiln_tensor *a, const kiln_tensor *b)
{
    return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims) == 0;
}

int64_t kiln_tensor_get_int(const kiln_tensor *tensor, size_t index)
{
    switch (tensor->dtype) {
    case KILN_BOOL:
    case KILN_UINT8:
        return ((const uint8_t *)tensor->data)[index];
    case KILN_INT8:
        return ((const int8_t *)tensor->data)[index];
    case KILN_INT4:
        return ((((const uint8_t *)tensor->data)[index / 2] >> index % 2 * 4 & 15) ^ 8) - 8;
    case KILN_UINT16:
        return ((const uint16_t *)tensor->data)[index];
    case KILN_INT16:
        return ((const int16_t *)tensor->data)[index];
    case KILN_UINT32:
        return ((const uint32_t *)tensor->data)[index];
    case KILN_INT32:
        return ((const int32_t *)tensor->data)[index];
    default:
        assert(tensor->dtype == KILN_INT64 || tensor->dtype == KILN_UINT64);
        return ((const int64_t *)tensor->data)[index];
    }
}

double kiln_tensor_get(const kiln_tensor *tensor, size_t index)
{
    switch (tensor->dtype) {
    case KILN_FLOAT32:
        return ((const float *)tensor->data)[index];
    case KILN_FLOAT64:
        return ((const double *)tensor->data)[index];
    case KILN_FLOAT16:
        return kiln_fp16_to_float(((const uint16_t *)tensor->data)[index]);
    case KILN_BFLOAT16:
        return kiln_bf16_to_float(((const uint16_t *)tensor->data)[index]);
    case KILN_FLOAT8_E4M3:
        return kiln_e4m3_to_float(((const uint8_t *)tensor->data)[index]);
    case KILN_UINT64:
        return (double)((const uint64_t *)tensor->data)[index];
    default:
        return (double)kiln_tensor_get_int(tensor, index);
    }
}

void kiln_tensor_set(kiln_tensor *tensor, size_t index, double value)
{
    switch (tensor->dtype) {
    case KILN_FLOAT32:
        ((float *)tensor->data)[index] = (float)value;
        break;
    case KILN_FLOAT64:
        ((double *)tensor->data)[index] = value;
        break;
    case KILN_FLOAT16:
        ((uint16_t *)tensor->data)[index] = kiln_fp16_from_float((float)value);
        break;
    case KILN_BFLOAT16:
        ((uint16_t *)tensor->data)[index] = kiln_bf16_from_float((float)value);
        break;
    case KILN_FLOAT8_E4M3:
        ((uint8_t *)tensor->data)[index] = kiln_e4m3_from_float((float)value);
        break;
    default: {
        /* ONNX data is little-endian, so an integer of any width is the start of a wider one. */
        size_t size_bytes = kiln_dtype_size(tensor->dtype);
        uint64_t whole = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
        assert(size_bytes);
        memcpy((uint8_t *)tensor->data + index * size_bytes, &whole, size_bytes);
    }
    }
}

kiln_shape_text kiln_dims_text(const int64_t *dims, int rank)
{
    enum { ROOM_FOR_ONE = 32 };
    kiln_shape_text shape = {"["};
    size_t at = 1;
    int i = 0;
    for (; i < rank && at + ROOM_FOR_ONE < sizeof shape.text; i++) {
        const char *comma = i ? ", " : "";
        if (dims[i] < 0)
            at += (size_t)sprintf(shape.text + at, "%s?", comma);
        else
            at += (size_t)sprintf(shape.text + at, "%s%" PRId64, comma, dims[i]);
    }
    sprintf(shape.text + at, "%s]", i < rank ? ", ..." : "");
    return shape;
}
