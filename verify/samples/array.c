#include "verify/samples/array.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>

#include "common/files.h"

kiln_arrays kiln_arrays_create(const char *scratch)
{
    return (kiln_arrays){.arena = kiln_arena_create(), .scratch = scratch};
}

void kiln_arrays_free(kiln_arrays *arrays)
{
    KILN_EACH (mapping, arrays->mappings)
        kiln_file_unmap(mapping);
    kiln_arena_destroy(arrays->arena);
    *arrays = (kiln_arrays){0};
}

kiln_status kiln_arrays_map(kiln_arrays *arrays, const char *path, kiln_bytes *content,
                            kiln_error *err)
{
    KILN_TRY(kiln_file_map(path, content, err));
    KILN_ARENA_PUSH(arrays->arena, arrays->mappings, *content);
    return KILN_OK;
}

void kiln_arrays_release_pages(const kiln_arrays *arrays)
{
    KILN_EACH (mapping, arrays->mappings)
        if (mapping->size_bytes)
            madvise((void *)mapping->data, mapping->size_bytes, MADV_DONTNEED);
}

/* Where a column-major array keeps the element whose row-major index is `index`. */
static size_t fortran_place(const kiln_tensor *stored, size_t index)
{
    size_t place = 0;
    for (int axis = stored->rank - 1; axis >= 0; axis--) {
        size_t size = (size_t)stored->dims[axis];
        place = place * size + index % size;
        index /= size;
    }
    return place;
}

static void load_element(const kiln_array *array, size_t index, size_t size_bytes, uint8_t *element)
{
    size_t place = array->fortran_order ? fortran_place(&array->stored, index) : index;
    const uint8_t *from = (const uint8_t *)array->stored.data + place * size_bytes;
    for (size_t i = 0; i < size_bytes; i++)
        element[i] = from[array->big_endian ? size_bytes - 1 - i : i];
}

/* Stores a value of another type. False if that changed more than its last digits. */
static bool convert_element(double value, kiln_tensor *tensor, size_t index)
{
    if (kiln_dtype_is_float(tensor->dtype)) {
        kiln_tensor_set(tensor, index, value);
        return !isfinite(value) || isfinite(kiln_tensor_get(tensor, index));
    }
    if (!(fabs(value) <= 0x1p53) || (tensor->dtype == KILN_BOOL && value > 1))
        return false;
    kiln_tensor_set(tensor, index, value);
    return kiln_tensor_get(tensor, index) == value;
}

kiln_status kiln_array_copy(const kiln_array *array, size_t first, kiln_tensor *tensor,
                            kiln_error *err)
{
    size_t count = kiln_tensor_count(tensor), size_bytes = kiln_dtype_size(array->stored.dtype);
    bool same_type = array->stored.dtype == tensor->dtype;
    if (count && same_type && !array->big_endian && !array->fortran_order) {
        memcpy(tensor->data, (const uint8_t *)array->stored.data + first * size_bytes,
               count * size_bytes);
    } else if (same_type) {
        for (size_t i = 0; i < count; i++)
            load_element(array, first + i, size_bytes, (uint8_t *)tensor->data + i * size_bytes);
    } else {
        _Alignas(double) uint8_t bytes[sizeof(double)];
        kiln_tensor element = {.dtype = array->stored.dtype, .data = bytes};
        for (size_t i = 0; i < count; i++) {
            load_element(array, first + i, size_bytes, bytes);
            double value = kiln_tensor_get(&element, 0);
            if (!convert_element(value, tensor, i))
                return kiln_fail(err, KILN_ERR_INPUT,
                                 "it is %s and holds %.17g, which does not fit the model's %s",
                                 kiln_dtype_name(element.dtype), value,
                                 kiln_dtype_name(tensor->dtype));
        }
    }
    return KILN_OK;
}
