/* The runtime crashes on an integer division by zero, where it refuses anything else that is wrong
 * with a size. So a model that might do one on a smaller input is not given any. */
#include "verify/probes/probe.h"

enum { MAX_STEPS = 10 };

/* Is `value` an integer that follows from a shape, by way of an op that can bring it to zero? */
static bool may_shrink_to_zero(const kiln_value *value, bool has_shrunk, int steps_left)
{
    static const char *const shrinking[] = {"Div", "Sub", "Mod", "Floor", NULL};
    static const char *const passing[] = {"Gather",     "Slice",  "Squeeze", "Unsqueeze",
                                          "Reshape",    "Concat", "Mul",     "Identity",
                                          "ReduceProd", "Add",    "Cast",    NULL};
    const kiln_node *node = value ? value->producer : NULL;
    if (!node || !steps_left)
        return false;
    if (kiln_node_is(node, "Shape") || kiln_node_is(node, "Size"))
        return has_shrunk;
    bool shrinks = kiln_name_index(shrinking, node->op_type) >= 0;
    bool is_float =
        kiln_node_is(node, "Cast") && kiln_dtype_is_float((kiln_dtype)kiln_node_int(node, "to", 0));
    if ((!shrinks && kiln_name_index(passing, node->op_type) < 0) ||
        (is_float && steps_left == MAX_STEPS))
        return false;
    for (size_t i = 0; i < node->inputs.count && i < 2; i++)
        if (may_shrink_to_zero(node->inputs.items[i], has_shrunk || shrinks, steps_left - 1))
            return true;
    return false;
}

bool kiln_probe_may_shrink(const kiln_model *model)
{
    KILN_EACH_NODE (node, model)
        if ((kiln_node_is(node, "Div") || kiln_node_is(node, "Mod")) &&
            may_shrink_to_zero(kiln_node_input(node, 1), false, MAX_STEPS))
            return false;
    return true;
}
