/* From a node's attributes to its spec. The runtime shows them in one way while it partitions the
 * graph, and in another when it creates the kernel. */
#include <limits.h>
#include <string.h>

#include "kernels/provider/glue.h"

enum { MAX_ATTRIBUTES = 64, MAX_INTS = 16, MAX_TEXT_BYTES = 32 };

typedef struct {
    int64_t ints[MAX_INTS];
    size_t count;
    float real;
    char text[MAX_TEXT_BYTES];
} attribute;

static bool store_ints(const attribute *value, size_t count, int *to)
{
    if (value->count != count)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (value->ints[i] < INT_MIN || value->ints[i] > INT_MAX)
            return false;
        to[i] = (int)value->ints[i];
    }
    return true;
}

static bool store(const kiln_op_field *field, const attribute *value, kiln_op_spec *spec)
{
    void *to = (char *)spec + field->offset;
    switch (field->kind) {
    case KILN_FIELD_BOOL:
        *(bool *)to = value->ints[0];
        return value->ints[0] == 0 || value->ints[0] == 1;
    case KILN_FIELD_INT:
        return store_ints(value, 1, to);
    case KILN_FIELD_INTS:
        return store_ints(value, field->count, to);
    case KILN_FIELD_FLOAT:
        *(float *)to = value->real;
        return true;
    case KILN_FIELD_NAME:
        *(int *)to = kiln_name_index(field->names, value->text);
        return *(int *)to >= 0;
    }
    return false;
}

static bool read_from_node(const OrtOpAttr *from, kiln_field_kind kind, attribute *value)
{
    *value = (attribute){0};
    size_t size_bytes = 0;
    if (kind == KILN_FIELD_FLOAT)
        return kiln_ort_ok(kiln_ort->ReadOpAttr(from, ORT_OP_ATTR_FLOAT, &value->real,
                                                sizeof value->real, &size_bytes));
    if (kind == KILN_FIELD_NAME)
        return kiln_ort_ok(kiln_ort->ReadOpAttr(from, ORT_OP_ATTR_STRING, value->text,
                                                sizeof value->text - 1, &size_bytes));
    OrtOpAttrType type = kind == KILN_FIELD_INTS ? ORT_OP_ATTR_INTS : ORT_OP_ATTR_INT;
    bool ok =
        kiln_ort_ok(kiln_ort->ReadOpAttr(from, type, value->ints, sizeof value->ints, &size_bytes));
    value->count = size_bytes / sizeof *value->ints;
    return ok;
}

bool kiln_spec_from_node(const OrtNode *node, kiln_op_spec *spec, char body[KILN_BODY_TEXT_BYTES])
{
    const kiln_op_family *family = kiln_op_family_of(spec->family);
    const OrtOpAttr *attributes[MAX_ATTRIBUTES];
    size_t count = 0;
    if (!kiln_ort_ok(kiln_ort->Node_GetNumAttributes(node, &count)) || count > MAX_ATTRIBUTES ||
        !kiln_ort_ok(kiln_ort->Node_GetAttributes(node, attributes, count)))
        return false;

    body[0] = '\0';
    for (size_t i = 0; i < count; i++) {
        const char *name;
        attribute value;
        if (!kiln_ort_ok(kiln_ort->OpAttr_GetName(attributes[i], &name)))
            return false;
        if (strcmp(name, KILN_OP_BODY_ATTRIBUTE) == 0) {
            if (!read_from_node(attributes[i], KILN_FIELD_NAME, &value) ||
                strlen(value.text) != KILN_BODY_TEXT_BYTES - 1)
                return false;
            memcpy(body, value.text, KILN_BODY_TEXT_BYTES);
            continue;
        }
        const kiln_op_field *field = kiln_op_field_named(family, name);
        if (!field || !read_from_node(attributes[i], field->kind, &value) ||
            !store(field, &value, spec))
            return false;
    }
    return body[0] && family->is_valid(spec);
}

bool kiln_ort_spec(const OrtNode *node, kiln_op_spec *spec)
{
    const char *domain, *op_type;
    char body[KILN_BODY_TEXT_BYTES];
    memset(spec, 0, sizeof *spec);
    return kiln_ort_ok(kiln_ort->Node_GetDomain(node, &domain)) &&
           strcmp(domain, KILN_OP_DOMAIN) == 0 &&
           kiln_ort_ok(kiln_ort->Node_GetOperatorType(node, &op_type)) &&
           kiln_op_family_from_type(op_type, &spec->family) &&
           kiln_spec_from_node(node, spec, body);
}

static bool read_from_kernel_info(const OrtKernelInfo *info, const kiln_op_field *field,
                                  attribute *value)
{
    *value = (attribute){.count = field->kind == KILN_FIELD_INTS ? MAX_INTS : 1};
    size_t size_bytes = sizeof value->text;
    switch (field->kind) {
    case KILN_FIELD_FLOAT:
        return kiln_ort_ok(kiln_ort->KernelInfoGetAttribute_float(info, field->name, &value->real));
    case KILN_FIELD_NAME:
        return kiln_ort_ok(
            kiln_ort->KernelInfoGetAttribute_string(info, field->name, value->text, &size_bytes));
    case KILN_FIELD_INTS:
        return kiln_ort_ok(kiln_ort->KernelInfoGetAttributeArray_int64(info, field->name,
                                                                       value->ints, &value->count));
    default:
        return kiln_ort_ok(kiln_ort->KernelInfoGetAttribute_int64(info, field->name, value->ints));
    }
}

bool kiln_spec_from_kernel_info(const OrtKernelInfo *info, kiln_op_spec *spec)
{
    const kiln_op_family *family = kiln_op_family_of(spec->family);
    for (size_t i = 0; i < family->field_count; i++) {
        /* The node passed kiln_spec_from_node, so what cannot be read is absent, and stays zero. */
        attribute value;
        if (read_from_kernel_info(info, &family->fields[i], &value) &&
            !store(&family->fields[i], &value, spec))
            return false;
    }
    return family->is_valid(spec);
}
