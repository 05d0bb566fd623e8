#include "kernels/cuda/standard/standard.h"

#include <string.h>

const kiln_standard_op *const kiln_standard_ops[] = {kiln_arithmetic_ops, kiln_layout_ops,
                                                     kiln_layer_ops, NULL};

const kiln_standard_op *kiln_standard_op_find(const char *name)
{
    for (const kiln_standard_op *const *list = kiln_standard_ops; *list; list++)
        for (const kiln_standard_op *op = *list; op->name; op++)
            if (strcmp(op->name, name) == 0)
                return op;
    return NULL;
}

bool kiln_takes_floats(const kiln_standard_call *call)
{
    kiln_dtype dtype = call->inputs[0].dtype;
    return dtype == KILN_FLOAT32 || dtype == KILN_FLOAT16 || dtype == KILN_BFLOAT16;
}

bool kiln_dtype_is_number(kiln_dtype dtype)
{
    return kiln_dtype_size(dtype) && dtype != KILN_FLOAT64 && dtype != KILN_UINT16 &&
           dtype != KILN_UINT32 && dtype != KILN_UINT64;
}

bool kiln_takes_numbers(const kiln_standard_call *call)
{
    for (size_t i = 0; i < call->input_count; i++)
        if (call->inputs[i].dtype && !kiln_dtype_is_number(call->inputs[i].dtype))
            return false;
    return true;
}

bool kiln_takes_any(const kiln_standard_call *call)
{
    return kiln_dtype_size(call->inputs[0].dtype) > 0;
}

int64_t kiln_int_attribute(const kiln_standard_call *call, kiln_attribute_id id, int64_t fallback)
{
    return call->attributes[id].is_set ? call->attributes[id].ints[0] : fallback;
}

float kiln_float_attribute(const kiln_standard_call *call, kiln_attribute_id id, float fallback)
{
    return call->attributes[id].is_set ? call->attributes[id].real : fallback;
}

bool kiln_attribute_is(const kiln_standard_call *call, kiln_attribute_id id, const char *text)
{
    return call->attributes[id].is_set && strcmp(call->attributes[id].text, text) == 0;
}

kiln_tensor kiln_integer_list(const kiln_standard_call *call, size_t slot, kiln_attribute_id id)
{
    const kiln_attribute_value *attribute = &call->attributes[id];
    return call->inputs[slot].dtype
               ? call->inputs[slot]
               : KILN_DENSE(KILN_INT64, attribute->ints, (int64_t)attribute->count);
}

bool kiln_reject(const kiln_standard_call *call, const char *reason)
{
    kiln_buffer shapes = {0};
    for (size_t i = 0; i < call->input_count; i++)
        if (call->inputs[i].dtype)
            kiln_buffer_printf(&shapes, " %s",
                               kiln_dims_text(call->inputs[i].dims, call->inputs[i].rank).text);
    kiln_work_fail(call->work, KILN_ERR_INPUT, "%s of%s: %s", call->op->name,
                   kiln_buffer_text(&shapes), reason);
    kiln_buffer_free(&shapes);
    return false;
}

bool kiln_resolve_axis(const kiln_standard_call *call, int64_t axis, int rank, int *resolved)
{
    *resolved = (int)(axis < 0 ? axis + rank : axis);
    return (axis >= -rank && axis < rank) || kiln_reject(call, "an axis is out of range");
}

bool kiln_mark_axes(const kiln_standard_call *call, const kiln_tensor *list, int rank,
                    bool marked[KILN_MAX_RANK])
{
    memset(marked, 0, KILN_MAX_RANK * sizeof *marked);
    for (size_t i = 0; i < kiln_tensor_count(list); i++) {
        int axis;
        if (!kiln_resolve_axis(call, kiln_tensor_get_int(list, i), rank, &axis))
            return false;
        if (marked[axis])
            return kiln_reject(call, "an axis repeats");
        marked[axis] = true;
    }
    return true;
}
