#include "passes/conv/layout.h"

#include "passes/conv/conv.h"

const kiln_twin *kiln_twin_find(const kiln_map *twins, const kiln_value *value,
                                const kiln_graph *graph)
{
    const kiln_twin *twin = value ? kiln_map_get(twins, value->name) : NULL;
    return twin && twin->value->graph == graph ? twin : NULL;
}

static void add_twin(kiln_map *twins, const kiln_value *value, kiln_twin twin)
{
    kiln_map_put(twins, value->name,
                 kiln_arena_copy(value->graph->model->arena, &twin, 1, sizeof twin));
}

/* Where a twin has the value's `axis`, which may count from the end. */
static int64_t moved_axis(int64_t axis, int rank)
{
    axis += axis < 0 ? rank : 0;
    return axis == 0 ? 0 : axis == 1 ? rank - 1 : axis - 1;
}

/* Which of the value's axes each of a twin's is. */
static void find_origins(int rank, int64_t *origins)
{
    for (int axis = 0; axis < rank; axis++)
        origins[moved_axis(axis, rank)] = axis;
}

kiln_value *kiln_twin_for(kiln_map *twins, kiln_value *value, int rank, size_t channels,
                          kiln_node *reader)
{
    const kiln_twin *known = kiln_twin_find(twins, value, reader->graph);
    if (known)
        return known->value;
    int64_t perm[KILN_MAX_RANK];
    find_origins(rank, perm);
    kiln_value *twin = KILN_EMIT(reader, "Transpose", value->type.dtype, value);
    kiln_node_set_ints(twin->producer, "perm", (size_t)rank, perm);
    if (reader->graph == value->graph)
        add_twin(twins, value, (kiln_twin){twin, rank, channels, false});
    return twin;
}

void kiln_twin_give(kiln_map *twins, kiln_node *node, kiln_value *value, int rank, size_t channels)
{
    kiln_value *twin = kiln_value_create(node->graph, value->name);
    kiln_value_set_type(twin, KILN_FLOAT32, -1, NULL);
    kiln_node_set_output(node, 0, twin);

    int64_t perm[KILN_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        perm[axis] = moved_axis(axis, rank);
    kiln_node *back = kiln_node_create(node->graph, node->next, "Transpose", "restore", 1, &twin);
    kiln_node_set_ints(back, "perm", (size_t)rank, perm);
    kiln_node_set_output(back, 0, value);
    add_twin(twins, value, (kiln_twin){twin, rank, channels, true});
}

/* In the functions below, `y` starts as the twin of one input and must end as that of the output.
 * Each changes nothing if it returns false. */

static bool pass_arithmetic(const kiln_map *twins, kiln_node *node, kiln_twin *y)
{
    KILN_EACH (input, node->inputs) {
        const kiln_twin *x = kiln_twin_find(twins, *input, node->graph);
        if (x ? x->rank != y->rank : !kiln_is_channel_constant(*input, y->rank, y->channels))
            return false;
    }
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        kiln_value *input = node->inputs.items[slot];
        const kiln_twin *x = kiln_twin_find(twins, input, node->graph);
        if (x) {
            y->channels = x->channels && y->channels ? KILN_MAX(x->channels, y->channels) : 0;
            kiln_node_set_input(node, slot, x->value);
        } else if (kiln_tensor_count(input->constant) > 1) {
            int64_t count = (int64_t)kiln_tensor_count(input->constant);
            kiln_node_set_input(node, slot,
                                kiln_constant_create(node->graph, input->name, KILN_FLOAT32, 1,
                                                     &count, input->constant->data));
        }
    }
    return true;
}

static bool pass_concat(const kiln_map *twins, kiln_node *node, kiln_twin *y)
{
    int64_t axis = moved_axis(kiln_node_int(node, "axis", 0), y->rank);
    size_t channels = 0;
    bool is_counted = true;
    KILN_EACH (input, node->inputs) {
        const kiln_twin *x = kiln_twin_find(twins, *input, node->graph);
        if (!x)
            return false;
        channels += x->channels;
        is_counted &= x->channels > 0;
    }
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        kiln_node_set_input(node, slot,
                            kiln_twin_find(twins, node->inputs.items[slot], node->graph)->value);
    kiln_node_set_int(node, "axis", axis);
    if (axis == y->rank - 1)
        y->channels = is_counted ? channels : 0;
    return true;
}

static void pass_global_pool(kiln_node *node, const kiln_twin *x)
{
    static const int64_t spatial_axes[KILN_CONV_MAX_RANK] = {1, 2, 3};
    kiln_value *axes = kiln_constant_ints(node->graph, "axes", (size_t)x->rank - 2, spatial_axes);
    kiln_node_become(node, kiln_node_is(node, "GlobalMaxPool") ? "ReduceMax" : "ReduceMean", 2,
                     (kiln_value *[]){x->value, axes});
}

/* Its scales or its sizes, for the twin's axes. */
static void move_resize_input(kiln_node *node, size_t slot, int rank)
{
    kiln_value *list = kiln_node_input(node, slot);
    int64_t origins[KILN_MAX_RANK];
    find_origins(rank, origins);
    if (!list || (list->constant && !kiln_tensor_count(list->constant)))
        return;
    kiln_value *axes = kiln_constant_ints(node->graph, "axes", (size_t)rank, origins);
    kiln_node_set_input(node, slot, KILN_EMIT(node, "Gather", list->type.dtype, list, axes));
}

static bool pass_resize(kiln_node *node, kiln_twin *y)
{
    const kiln_value *scales = kiln_node_input(node, 2);
    if (kiln_link_of(node) != KILN_LINK_SELECTS || kiln_node_attribute(node, "axes") ||
        (scales && !scales->constant))
        return false;
    if (!scales || kiln_tensor_count(scales->constant) < 2 ||
        kiln_tensor_get(scales->constant, 1) != 1)
        y->channels = 0;
    move_resize_input(node, 2, y->rank);
    move_resize_input(node, 3, y->rank);
    kiln_node_set_input(node, 0, y->value);
    return true;
}

/* For ops whose other inputs are no images. */
static bool pass_first_input(kiln_node *node, kiln_twin *y)
{
    if (kiln_node_is(node, "Resize"))
        return pass_resize(node, y);
    if (kiln_node_is_among(node, "GlobalAveragePool GlobalMaxPool"))
        pass_global_pool(node, y);
    else if (kiln_node_is_among(node, "Abs Clip Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu "
                                      "Mish Neg Relu Selu Sigmoid Softplus Sqrt Tanh"))
        kiln_node_set_input(node, 0, y->value);
    else
        return false;
    return true;
}

void kiln_twin_pass_through(kiln_map *twins, kiln_node *node)
{
    kiln_value *output = kiln_node_output(node, 0);
    const kiln_twin *source = NULL, *first = NULL;
    KILN_EACH (input, node->inputs) {
        const kiln_twin *x = kiln_twin_find(twins, *input, node->graph);
        if (!source && x && x->is_source)
            source = x;
        if (input == node->inputs.items)
            first = x;
    }
    if (!source || !output)
        return;
    kiln_twin y = *source;
    if (kiln_node_is_among(node, "Add Div Max Min Mul PRelu Sub Sum")
            ? pass_arithmetic(twins, node, &y)
        : kiln_node_is(node, "Concat") ? pass_concat(twins, node, &y)
                                       : first == source && pass_first_input(node, &y))
        kiln_twin_give(twins, node, output, y.rank, y.channels);
}
