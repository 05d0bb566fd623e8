/* Raising the opset, around the changes of meaning that ONNX's version converter misses. */
#include <inttypes.h>

#include "passes/onnx.h"
#include "passes/repair/steps.h"

/* The constant that `value` is, whether an initialiser or a Constant node gives it. */
static const kiln_tensor *constant_of(const kiln_value *value)
{
    const kiln_node *node = kiln_produced_by(value, "Constant");
    const kiln_attribute *given = node ? kiln_node_attribute(node, "value") : NULL;
    return given ? given->tensor : value ? value->constant : NULL;
}

/* Resize-10 picks the pixel before along an axis that grows, and the one after along an axis that
 * shrinks. Later versions have one rule for all axes: this gives it, or NULL if there is none.
 * Computed scales are taken to enlarge, as those of Upsample must. */
static const char *nearest_mode(const kiln_value *scales)
{
    const kiln_tensor *tensor = constant_of(scales);
    bool grows = false, shrinks = false;
    for (size_t i = 0; tensor && i < kiln_tensor_count(tensor); i++) {
        grows |= kiln_tensor_get(tensor, i) > 1;
        shrinks |= kiln_tensor_get(tensor, i) < 1;
    }
    return !shrinks ? "floor" : !grows ? "ceil" : NULL;
}

static const kiln_node *find_obstacle(const kiln_model *model)
{
    KILN_EACH_NODE (node, model) {
        if (model->opset < 9 && kiln_node_is(node, "Scan")) /* It has a batch axis. */
            return node;
        if (model->opset == 10 && kiln_node_is(node, "Resize") &&
            kiln_node_string(node, "mode", "nearest")[0] == 'n' &&
            !nearest_mode(kiln_node_input(node, 1)))
            return node;
    }
    return NULL;
}

static void mend_resize(kiln_node *node)
{
    const char *mode = nearest_mode(kiln_node_input(node, 2));
    kiln_node_set_string(node, "coordinate_transformation_mode", "asymmetric");
    kiln_node_set_string(node, "nearest_mode", mode ? mode : "floor");
}

/* Before opset 13, Hardmax spans every axis from `axis` on. */
static void mend_hardmax(kiln_node *node)
{
    kiln_graph *graph = node->graph;
    kiln_value *x = kiln_node_input(node, 0);
    int64_t axis = kiln_node_int(node, "axis", 1);
    if (!x || axis == -1)
        return;
    kiln_value *shape = kiln_node_emit(graph, node, "Shape", KILN_INT64, 1, &x);
    kiln_value *flat = kiln_node_emit(graph, node, "Flatten", x->type.dtype, 1, &x);
    kiln_node_set_int(flat->producer, "axis", axis);
    kiln_value *chosen = kiln_node_emit(graph, node, "Hardmax", x->type.dtype, 1, &flat);
    kiln_node_become(node, "Reshape", 2, (kiln_value *[]){chosen, shape});
}

void kiln_raise_opset(kiln_model *model)
{
    int64_t from = model->opset;
    if (from >= KILN_OP_MIN_OPSET)
        return;
    const kiln_node *obstacle = find_obstacle(model);
    kiln_error err = {.message = "this op has no equal in later opsets"};
    if (obstacle || kiln_model_convert_opset(model, KILN_OP_MIN_OPSET, &err) != KILN_OK) {
        kiln_model_note(model, "repair", obstacle,
                        "the model stays at opset %" PRId64 ", so nothing is fused: %s", from,
                        err.message);
        return;
    }
    KILN_EACH_NODE (node, model) {
        if (from < 11 && kiln_node_is(node, "Resize"))
            mend_resize(node);
        else if (from < 13 && kiln_node_is(node, "Hardmax"))
            mend_hardmax(node);
    }
}
