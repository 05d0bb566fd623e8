/* Raising the opset, around the changes of meaning that ONNX's version converter misses. An op
 * means what ONNX Runtime computes for it. */
#include <inttypes.h>
#include <string.h>

#include "passes/emit.h"
#include "passes/onnx.h"
#include "passes/repair/steps.h"

enum { MAX_POOL_RANK = 3, MAX_POOL_SIZE = 1 << 30 };

/* Entry `index` of a pool's attribute, if that is a plausible size. Otherwise −1. */
static int64_t size_at(const kiln_node *pool, const char *name, size_t index, int64_t fallback)
{
    const kiln_attribute *given = kiln_node_attribute(pool, name);
    int64_t size = !given ? fallback : index < given->count ? given->ints[index] : -1;
    return size <= MAX_POOL_SIZE ? KILN_MAX(size, -1) : -1;
}

/* The zeros that an AveragePool with count_include_pad adds to its input: before each axis, and
 * then after each. A window that ceil_mode lets hang over the end counts in full, though none
 * starts there. Returns the number of axes, or 0 if the zeros depend on the input's size. */
static size_t find_zeros(const kiln_node *pool, int64_t pads[2 * MAX_POOL_RANK])
{
    const char *padding = kiln_node_string(pool, "auto_pad", "NOTSET");
    size_t rank = kiln_node_attribute(pool, "kernel_shape")->count;
    for (size_t i = 0; i < rank; i++) {
        int64_t kernel = size_at(pool, "kernel_shape", i, 1),
                stride = size_at(pool, "strides", i, 1);
        if (rank > MAX_POOL_RANK || kernel < 1 || stride < 1 || (padding[0] == 'S' && stride > 1))
            return 0;
        pads[i] = padding[0] == 'V' ? 0 : size_at(pool, "pads", i, 0);
        pads[rank + i] = padding[0] == 'V' ? 0 : size_at(pool, "pads", rank + i, 0);
        if (padding[0] == 'S') {
            pads[i] = (kernel - (strcmp(padding, "SAME_UPPER") == 0)) / 2;
            pads[rank + i] = kernel - 1 - pads[i];
        }
        if (kiln_node_int(pool, "ceil_mode", 0))
            pads[rank + i] = KILN_MIN(pads[rank + i] + stride, kernel) - 1;
    }
    return rank;
}

static bool counts_zeros(const kiln_node *node)
{
    return kiln_node_is(node, "AveragePool") && kiln_node_int(node, "count_include_pad", 0);
}

/* Scan-8 has a batch axis, and the mask of an idle Dropout holds zeros until opset 12. */
static const kiln_node *find_obstacle(const kiln_model *model)
{
    int64_t pads[2 * MAX_POOL_RANK];
    KILN_EACH_NODE (node, model)
        if ((model->opset < 9 && kiln_node_is(node, "Scan")) ||
            (model->opset < 12 && kiln_node_is(node, "Dropout") &&
             kiln_value_is_read(kiln_node_output(node, 1))) ||
            (model->opset < 19 && counts_zeros(node) && !find_zeros(node, pads)))
            return node;
    return NULL;
}

void kiln_raise_opset(kiln_model *model)
{
    if (model->opset >= KILN_OP_MIN_OPSET)
        return;
    const kiln_node *obstacle = find_obstacle(model);
    kiln_error err = {.message = "this op has no equal in later opsets"};
    if (obstacle || kiln_model_convert_opset(model, KILN_OP_MIN_OPSET, &err) != KILN_OK)
        kiln_model_note(model, "repair", obstacle,
                        "the model stays at opset %" PRId64 ", so nothing is fused: %s",
                        model->opset, err.message);
}

/* Each of these gets an old node, and the one that now gives its result. */

/* Resize-10 picks the pixel before along an axis that grows, and the one after along an axis that
 * shrinks. Later versions have one rule for all axes, so doing both takes two nodes. */
static void mend_resize(const kiln_node *old, kiln_node *node)
{
    kiln_value *scales = kiln_node_input(node, 2);
    bool grows = !scales->constant, shrinks = grows && kiln_node_is(old, "Resize");
    for (size_t i = 0; scales->constant && i < kiln_tensor_count(scales->constant); i++) {
        grows |= kiln_tensor_get(scales->constant, i) > 1;
        shrinks |= kiln_tensor_get(scales->constant, i) < 1;
    }
    kiln_node_set_string(node, "coordinate_transformation_mode", "asymmetric");
    kiln_node_set_string(node, "nearest_mode", shrinks && !grows ? "ceil" : "floor");
    if (!grows || !shrinks || strcmp(kiln_node_string(node, "mode", "nearest"), "nearest") != 0)
        return;
    kiln_value *x = kiln_node_input(node, 0), *one = kiln_constant_float(node->graph, "one", 1);
    kiln_value *down = KILN_EMIT(node, "Min", KILN_FLOAT32, scales, one);
    x = KILN_EMIT(node, "Resize", x->type.dtype, x, NULL, down);
    kiln_node_set_string(x->producer, "coordinate_transformation_mode", "asymmetric");
    kiln_node_set_string(x->producer, "nearest_mode", "ceil");
    kiln_node_set_input(node, 0, x);
    kiln_node_set_input(node, 2, KILN_EMIT(node, "Max", KILN_FLOAT32, scales, one));
}

/* These span every axis from `axis` on. The converter flattens those for all but Hardmax. */
static void mend_softmax(const kiln_node *old, kiln_node *node)
{
    kiln_value *x = kiln_node_input(node, 0);
    int64_t axis = kiln_node_int(old, "axis", 1);
    if (kiln_node_is(node, "Hardmax") && axis != -1) {
        kiln_value *shape = KILN_EMIT(node, "Shape", KILN_INT64, x);
        kiln_value *flat = KILN_EMIT(node, "Flatten", x->type.dtype, x);
        kiln_node_set_int(flat->producer, "axis", axis);
        kiln_value *chosen = KILN_EMIT(node, "Hardmax", x->type.dtype, flat);
        kiln_node_become(node, "Reshape", 2, (kiln_value *[]){chosen, shape});
    }
    if (kiln_node_is(node, "Reshape"))
        kiln_node_set_int(node, "allowzero", 1);
}

/* The converter makes their numbers fp32 inputs whatever the data's type, and leaves a Pad's
 * `value` behind unless the mode reads it. */
static void mend_numbers(const kiln_node *old, kiln_node *node)
{
    kiln_dtype dtype = kiln_node_input(node, 0)->type.dtype;
    kiln_node_remove_attribute(node, "value");
    if (dtype == KILN_FLOAT32 || dtype == KILN_DTYPE_UNKNOWN)
        return;
    for (size_t slot = kiln_node_is(old, "Pad") ? 2 : 1; slot < node->inputs.count; slot++)
        kiln_node_set_input(node, slot, kiln_emit_cast(node, node->inputs.items[slot], dtype));
}

/* The later kernel does not count what hangs over the pads, and mixes up the pads of different
 * axes. So unless they are all alike, a Pad adds the zeros. With `axes` given, the runtime does not
 * fold it back into the pool. */
static void mend_average_pool(const kiln_node *old, kiln_node *node)
{
    int64_t pads[2 * MAX_POOL_RANK];
    size_t rank = counts_zeros(old) ? find_zeros(old, pads) : 0;
    bool are_alike = true;
    for (size_t i = 1; i < 2 * rank; i++)
        are_alike &= pads[i] == pads[0];
    if (!rank)
        return;
    kiln_node_remove_attribute(node, "auto_pad");
    kiln_node_remove_attribute(node, "ceil_mode");
    if (are_alike) {
        kiln_node_set_ints(node, "pads", 2 * rank, pads);
        return;
    }
    kiln_value *x = kiln_node_input(node, 0);
    kiln_value *zeros = kiln_constant_ints(node->graph, "pads", 2 * rank, pads);
    kiln_value *axes = kiln_constant_ints(node->graph, "axes", rank, (int64_t[]){2, 3, 4});
    kiln_node_set_input(node, 0, KILN_EMIT(node, "Pad", x->type.dtype, x, zeros, NULL, axes));
    kiln_node_remove_attribute(node, "pads");
}

/* Its scale and bias had an entry for each group, and now have one for each channel. */
static void mend_group_norm(const kiln_node *old, kiln_node *node)
{
    kiln_value *x = kiln_node_input(node, 0), *one = KILN_INTS(node, 1);
    kiln_value *channels =
        KILN_EMIT(node, "Gather", KILN_INT64, KILN_EMIT(node, "Shape", KILN_INT64, x), one);
    kiln_value *members = KILN_EMIT(node, "Div", KILN_INT64, channels,
                                    KILN_INTS(node, kiln_node_int(old, "num_groups", 1)));
    for (size_t slot = 1; slot <= 2; slot++) {
        kiln_value *given = kiln_node_input(node, slot);
        kiln_dtype dtype = given->type.dtype;
        given = KILN_EMIT(node, "Expand", dtype, KILN_EMIT(node, "Unsqueeze", dtype, given, one),
                          members);
        kiln_node_set_input(node, slot,
                            KILN_EMIT(node, "Reshape", dtype, given, KILN_INTS(node, -1)));
    }
    if (x->type.dtype == KILN_FLOAT64)
        kiln_node_set_int(node, "stash_type", KILN_FLOAT64);
}

static const struct {
    const char *ops;
    int64_t changed_in;
    void (*mend)(const kiln_node *old, kiln_node *node);
} changes[] = {
    {"Resize Upsample", 11, mend_resize},
    {"Clip Pad", 11, mend_numbers},
    {"Hardmax LogSoftmax Softmax", 13, mend_softmax},
    {"AveragePool", 19, mend_average_pool},
    {"GroupNormalization", 21, mend_group_norm},
};

bool kiln_restore_meaning(kiln_model *model, const kiln_graph *before, int64_t opset)
{
    bool any = false;
    for (const kiln_node *old = before->first; old && opset < model->opset;
         old = kiln_node_walk(old)) {
        for (size_t i = 0; i < KILN_COUNT(changes); i++) {
            if (opset >= changes[i].changed_in || !kiln_node_is_among(old, changes[i].ops))
                continue;
            const kiln_value *result = kiln_model_value(model, kiln_node_output(old, 0)->name);
            if (result && result->producer && result->producer->graph) {
                changes[i].mend(old, result->producer);
                any = true;
            }
        }
    }
    return any;
}
