/* Reading one of the runtime's nodes. */
#include <string.h>

#include "kernels/cpu/regions/translate.h"

bool kiln_region_node_read(const OrtNode *node, kiln_arena *arena, kiln_region_node *n)
{
    *n = (kiln_region_node){.node = node};
    if (!kiln_ort_ok(kiln_ort->Node_GetOperatorType(node, &n->op_type)) ||
        !kiln_ort_ok(kiln_ort->Node_GetNumInputs(node, &n->input_count)) ||
        !kiln_ort_ok(kiln_ort->Node_GetNumOutputs(node, &n->output_count)))
        return false;
    n->inputs = kiln_arena_alloc(arena, n->input_count + 1, sizeof *n->inputs);
    n->outputs = kiln_arena_alloc(arena, n->output_count + 1, sizeof *n->outputs);
    return kiln_ort_ok(kiln_ort->Node_GetInputs(node, n->inputs, n->input_count)) &&
           kiln_ort_ok(kiln_ort->Node_GetOutputs(node, n->outputs, n->output_count));
}

const char *kiln_region_name(const OrtValueInfo *value)
{
    const char *name;
    return value && kiln_ort_ok(kiln_ort->GetValueInfoName(value, &name)) && name[0] ? name : NULL;
}

bool kiln_region_has_input(const kiln_region_node *n, size_t slot)
{
    return slot < n->input_count && kiln_region_name(n->inputs[slot]);
}

kiln_tensor kiln_region_constant(const kiln_region_node *n, size_t slot)
{
    bool is_constant = false;
    const OrtValue *value = NULL;
    kiln_tensor constant = {0};
    if (!kiln_region_has_input(n, slot) ||
        !kiln_ort_ok(kiln_ort->ValueInfo_IsConstantInitializer(n->inputs[slot], &is_constant)) ||
        !is_constant ||
        !kiln_ort_ok(kiln_ort->ValueInfo_GetInitializerValue(n->inputs[slot], &value)) ||
        !kiln_ort_ok(kiln_ort_tensor(value, &constant)))
        return (kiln_tensor){0};
    return constant;
}

static const OrtOpAttr *find(const kiln_region_node *n, const char *name)
{
    const OrtOpAttr *attribute = NULL;
    return kiln_ort_ok(kiln_ort->Node_GetAttributeByName(n->node, name, &attribute)) ? attribute
                                                                                     : NULL;
}

bool kiln_region_has(const kiln_region_node *n, const char *name)
{
    return find(n, name) != NULL;
}

/* The bytes read. The runtime has checked the attribute's type against the op's schema. */
static size_t read_into(const OrtOpAttr *attribute, OrtOpAttrType type, void *to, size_t room_bytes)
{
    size_t size_bytes = 0;
    return attribute &&
                   kiln_ort_ok(kiln_ort->ReadOpAttr(attribute, type, to, room_bytes, &size_bytes))
               ? size_bytes
               : 0;
}

int64_t kiln_region_int(const kiln_region_node *n, const char *name, int64_t fallback)
{
    read_into(find(n, name), ORT_OP_ATTR_INT, &fallback, sizeof fallback);
    return fallback;
}

float kiln_region_float(const kiln_region_node *n, const char *name, float fallback)
{
    read_into(find(n, name), ORT_OP_ATTR_FLOAT, &fallback, sizeof fallback);
    return fallback;
}

bool kiln_region_string_is(const kiln_region_node *n, const char *name, const char *fallback,
                           const char *wanted)
{
    char text[64] = {0};
    read_into(find(n, name), ORT_OP_ATTR_STRING, text, sizeof text - 1);
    return strcmp(find(n, name) ? text : fallback, wanted) == 0;
}

bool kiln_region_ints(const kiln_region_node *n, const char *name, int count, int fallback,
                      int *values)
{
    int64_t given[2 * KILN_CONV_MAX_RANK];
    const OrtOpAttr *attribute = find(n, name);
    if (attribute && read_into(attribute, ORT_OP_ATTR_INTS, given, sizeof given) !=
                         (size_t)count * sizeof *given)
        return false;
    for (int i = 0; i < count; i++) {
        int64_t value = attribute ? given[i] : fallback;
        if (value < 0 || value > 1 << 30)
            return false;
        values[i] = (int)value;
    }
    return true;
}
