/* Element types and dense row-major tensors. */
#ifndef KILN_COMMON_TENSOR_H
#define KILN_COMMON_TENSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { KILN_MAX_RANK = 32 };

/* ONNX's own numbers, which ONNX Runtime shares. Others pass through Kiln untouched. */
typedef enum {
    KILN_DTYPE_UNKNOWN = 0,
    KILN_FLOAT32 = 1,
    KILN_UINT8 = 2,
    KILN_INT8 = 3,
    KILN_UINT16 = 4,
    KILN_INT16 = 5,
    KILN_INT32 = 6,
    KILN_INT64 = 7,
    KILN_STRING = 8,
    KILN_BOOL = 9,
    KILN_FLOAT16 = 10,
    KILN_FLOAT64 = 11,
    KILN_UINT32 = 12,
    KILN_UINT64 = 13,
    KILN_BFLOAT16 = 16,
    KILN_FLOAT8_E4M3 = 17,
    KILN_INT4 = 22, /* Two to a byte, the first in the low bits. Only lowering makes these. */
} kiln_dtype;

/* Bytes an element, or 0 for strings, for int4 and for the types not listed above. */
size_t kiln_dtype_size(kiln_dtype dtype);
bool kiln_dtype_is_float(kiln_dtype dtype);

/* NumPy's name for it, such as "float32". */
const char *kiln_dtype_name(kiln_dtype dtype);

/* A view: whoever hands one out says who owns `data`, which is aligned for its type. */
typedef struct {
    kiln_dtype dtype;
    int rank;
    int64_t dims[KILN_MAX_RANK];
    void *data;
} kiln_tensor;

/* Multiplies dimensions that came from outside. False if one is negative or they overflow. */
bool kiln_dims_checked_count(const int64_t *dims, size_t rank, size_t *count);

size_t kiln_tensor_count(const kiln_tensor *tensor);
size_t kiln_tensor_size_bytes(const kiln_tensor *tensor);
bool kiln_tensor_same_shape(const kiln_tensor *a, const kiln_tensor *b);

/* Element `index` of int4, or of any type that has a size. */
double kiln_tensor_get(const kiln_tensor *tensor, size_t index);

/* Element `index` of an integer or boolean tensor, exactly. */
int64_t kiln_tensor_get_int(const kiln_tensor *tensor, size_t index);

/* Rounds to a floating-point type. For an integer type, `value` must be whole and fit. */
void kiln_tensor_set(kiln_tensor *tensor, size_t index, double value);

/* A shape for a message: "[1, 3, ?]", where ? stands for a negative dimension. */
typedef struct {
    char text[160];
} kiln_shape_text;

kiln_shape_text kiln_dims_text(const int64_t *dims, int rank);

#endif
