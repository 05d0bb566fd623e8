#include "kernels/reference/shapes.h"

kiln_status kiln_expect_dtype(const kiln_op_spec *spec, const kiln_tensor *inputs, size_t slot,
                              kiln_dtype dtype, kiln_error *err)
{
    const kiln_op_family *family = kiln_op_family_of(spec->family);
    if (!family->has_input(spec, slot) || inputs[slot].dtype == dtype)
        return KILN_OK;
    if (inputs[slot].dtype == KILN_DTYPE_UNKNOWN)
        return kiln_fail(err, KILN_ERR_INPUT, "%s lacks its input '%s'", family->name,
                         family->inputs[slot].name);
    return kiln_fail(err, KILN_ERR_INPUT, "%s's input '%s' is %s, and must be %s", family->name,
                     family->inputs[slot].name, kiln_dtype_name(inputs[slot].dtype),
                     kiln_dtype_name(dtype));
}

kiln_status kiln_fail_shape(const kiln_op_spec *spec, const kiln_tensor *inputs, size_t slot,
                            const char *wanted, kiln_error *err)
{
    const kiln_op_family *family = kiln_op_family_of(spec->family);
    return kiln_fail(err, KILN_ERR_INPUT, "%s's input '%s' has the shape %s, which does not fit %s",
                     family->name, family->inputs[slot].name,
                     kiln_dims_text(inputs[slot].dims, inputs[slot].rank).text, wanted);
}

kiln_status kiln_expect_vector(const kiln_op_spec *spec, const kiln_tensor *inputs, size_t slot,
                               int64_t length, kiln_error *err)
{
    if (!kiln_op_family_of(spec->family)->has_input(spec, slot))
        return KILN_OK;
    KILN_TRY(kiln_expect_dtype(spec, inputs, slot, KILN_FLOAT32, err));
    if (inputs[slot].rank != 1 || inputs[slot].dims[0] != length)
        return kiln_fail_shape(spec, inputs, slot, kiln_dims_text(&length, 1).text, err);
    return KILN_OK;
}

/* The dimension `back` places before the last, where missing ones are 1. */
static int64_t dim_from_end(const kiln_tensor *tensor, int back)
{
    return back < tensor->rank ? tensor->dims[tensor->rank - 1 - back] : 1;
}

bool kiln_broadcast_shape(kiln_tensor *shape, const kiln_tensor *other)
{
    kiln_tensor both = *shape;
    both.rank = KILN_MAX(shape->rank, other->rank);
    for (int back = 0; back < both.rank; back++) {
        int64_t a = dim_from_end(shape, back), b = dim_from_end(other, back);
        if (a != b && a != 1 && b != 1)
            return false;
        both.dims[both.rank - 1 - back] = a == 1 ? b : a;
    }
    *shape = both;
    return true;
}

size_t kiln_broadcast_index(const kiln_tensor *from, const kiln_tensor *to, size_t index)
{
    size_t found = 0, stride = 1;
    for (int back = 0; back < from->rank; back++) {
        size_t length = (size_t)dim_from_end(to, back);
        if (dim_from_end(from, back) != 1) {
            found += index % length * stride;
            stride *= length;
        }
        index /= length;
    }
    return found;
}

size_t kiln_tensor_rows(const kiln_tensor *tensor)
{
    size_t rows = 1;
    for (int axis = 0; axis + 1 < tensor->rank; axis++)
        rows *= (size_t)tensor->dims[axis];
    return rows;
}
