/* The runtime shows attributes in one way while it divides the graph, and in another afterwards. */
#include "kernels/cuda/provider/nodes.h"

#define ROW(id, name, kind) {name, ORT_OP_ATTR_##kind},

static const struct {
    const char *name;
    OrtOpAttrType type;
} known[] = {KILN_ATTRIBUTES(ROW)};

static bool read_attribute(const OrtOpAttr *attribute, kiln_attribute_value *values)
{
    const char *name;
    if (!kiln_ort_ok(kiln_ort->OpAttr_GetName(attribute, &name)))
        return false;
    for (size_t id = 0; id < KILN_COUNT(known); id++) {
        if (strcmp(name, known[id].name) != 0)
            continue;
        kiln_attribute_value *value = &values[id];
        size_t size_bytes = 0;
        size_t room =
            known[id].type == ORT_OP_ATTR_STRING ? sizeof value->text - 1 : sizeof value->ints;
        value->is_set = kiln_ort_ok(
            kiln_ort->ReadOpAttr(attribute, known[id].type, value->ints, room, &size_bytes));
        value->count = size_bytes / sizeof *value->ints;
        return value->is_set;
    }
    return false;
}

bool kiln_cuda_attributes_of_node(const OrtNode *node, kiln_attribute_value *values)
{
    const OrtOpAttr *attributes[KILN_ATTRIBUTE_COUNT];
    size_t count = 0;
    bool ok = kiln_ort_ok(kiln_ort->Node_GetNumAttributes(node, &count)) &&
              count <= KILN_COUNT(attributes) &&
              kiln_ort_ok(kiln_ort->Node_GetAttributes(node, attributes, count));
    for (size_t i = 0; ok && i < count; i++)
        ok = read_attribute(attributes[i], values);
    return ok;
}

static OrtStatus *read_from_kernel(const OrtKernelInfo *info, size_t id,
                                   kiln_attribute_value *value)
{
    const char *name = known[id].name;
    value->count = KILN_COUNT(value->ints);
    switch (known[id].type) {
    case ORT_OP_ATTR_FLOAT:
        return kiln_ort->KernelInfoGetAttribute_float(info, name, &value->real);
    case ORT_OP_ATTR_STRING:
        return kiln_ort->KernelInfoGetAttribute_string(info, name, value->text,
                                                       &(size_t){sizeof value->text});
    case ORT_OP_ATTR_INTS:
        return kiln_ort->KernelInfoGetAttributeArray_int64(info, name, value->ints, &value->count);
    default:
        return kiln_ort->KernelInfoGetAttribute_int64(info, name, value->ints);
    }
}

void kiln_cuda_attributes_of_kernel(const OrtKernelInfo *info, kiln_attribute_value *values)
{
    for (size_t id = 0; id < KILN_COUNT(known); id++) {
        values[id].is_set = kiln_ort_ok(read_from_kernel(info, id, &values[id]));
        if (!values[id].is_set)
            values[id].count = 0;
    }
}
