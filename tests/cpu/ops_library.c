/* Lets support/fused.py build any variant of a fused op, and run its reference. */
#include <stdio.h>
#include <string.h>

#include "kernels/ops/op.h"
#include "kernels/provider/exports.h"

/* A zeroed spec for an op type such as "Norm_1", or NULL. Free it. */
KILN_EXPORT kiln_op_spec *ops_create(const char *op_type)
{
    kiln_family family;
    if (!kiln_op_family_from_type(op_type, &family))
        return NULL;
    kiln_op_spec *spec = kiln_alloc(1, sizeof *spec);
    spec->family = family;
    return spec;
}

KILN_EXPORT bool ops_set(kiln_op_spec *spec, const char *name, const char *text)
{
    const kiln_op_family *family = kiln_op_family_of(spec->family);
    for (size_t i = 0; i < family->field_count; i++) {
        const kiln_op_field *field = &family->fields[i];
        void *member = (char *)spec + field->offset;
        if (strcmp(field->name, name) != 0)
            continue;
        if (field->kind == KILN_FIELD_FLOAT)
            *(float *)member = strtof(text, NULL);
        else if (field->kind == KILN_FIELD_BOOL)
            *(bool *)member = strtol(text, NULL, 10);
        else if (field->kind == KILN_FIELD_NAME)
            *(int *)member = kiln_name_index(field->names, text);
        else if (field->kind == KILN_FIELD_INTS) /* As Python prints a list. */
            for (size_t at = 0; at < field->count; at++)
                ((int *)member)[at] = (int)strtol(text + 1, (char **)&text, 10);
        else
            *(int *)member = (int)strtol(text, NULL, 10);
        return true;
    }
    return false;
}

/* False if there is no such variant. */
KILN_EXPORT bool ops_write(const kiln_op_spec *spec, const char *op_type, char *to, size_t capacity)
{
    if (!kiln_op_family_of(spec->family)->is_valid(spec))
        return false;
    kiln_buffer text = {0};
    kiln_op_write_function(spec, op_type, KILN_OP_MIN_OPSET, &text);
    snprintf(to, capacity, "%s", text.data);
    kiln_buffer_free(&text);
    return true;
}

KILN_EXPORT bool ops_cpu_runs(const kiln_op_spec *spec)
{
    return kiln_op_has_kernel(spec, KILN_DEVICE_CPU);
}

KILN_EXPORT kiln_status ops_resolve(const kiln_op_spec *spec, const kiln_tensor *inputs,
                                    kiln_tensor *outputs, kiln_error *err)
{
    return kiln_op_family_of(spec->family)->resolve(spec, inputs, outputs, err);
}

KILN_EXPORT void ops_reference(const kiln_op_spec *spec, const kiln_tensor *inputs,
                               kiln_tensor *outputs)
{
    kiln_op_family_of(spec->family)->reference(spec, inputs, outputs);
}
