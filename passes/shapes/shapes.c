#include "passes/shapes/shapes.h"

#include <string.h>

#include "passes/match.h"
#include "passes/shapes/rules.h"

static const kiln_term unknown;

static bool holds_integers(kiln_dtype dtype)
{
    return dtype == KILN_INT64 || dtype == KILN_INT32 || dtype == KILN_BOOL;
}

/* How many elements are worth following in a value of that shape; −1 for none. */
static int tracked_count(const kiln_shape *shape, kiln_dtype dtype)
{
    int64_t count = shape->rank == 0 ? 1 : shape->rank == 1 ? kiln_shape_size(shape, 0) : -1;
    return holds_integers(dtype) && count <= KILN_MAX_RANK ? (int)count : -1;
}

static void name_unknown_dims(kiln_shapes *shapes, kiln_shape *shape)
{
    for (int i = 0; i < shape->rank; i++)
        if (!kiln_term_is_size(shape->dims[i]))
            shape->dims[i] = kiln_term_fresh(&shapes->symbols, unknown);
}

static const kiln_shape *record(kiln_shapes *shapes, const kiln_value *value, kiln_shape shape)
{
    kiln_arena *arena = shapes->symbols.arena;
    shape.dims = kiln_arena_copy(arena, shape.dims, KILN_MAX(shape.rank, 0), sizeof(kiln_term));
    if (shape.elements)
        shape.elements =
            kiln_arena_copy(arena, shape.elements, shape.element_count, sizeof(kiln_term));
    name_unknown_dims(shapes, &shape);
    kiln_shape *kept = kiln_arena_copy(arena, &shape, 1, sizeof shape);
    kiln_map_put(&shapes->by_name, value->name, kept);
    return kept;
}

static const kiln_shape *record_constant(kiln_shapes *shapes, const kiln_value *value)
{
    const kiln_tensor *tensor = value->constant;
    kiln_term dims[KILN_MAX_RANK], elements[KILN_MAX_RANK];
    kiln_shape shape = {.rank = tensor->rank, .dims = dims};
    for (int i = 0; i < tensor->rank; i++)
        dims[i] = kiln_term_number(tensor->dims[i]);
    int count = tracked_count(&shape, tensor->dtype);
    if (count >= 0) {
        shape.elements = elements;
        shape.element_count = count;
        for (int i = 0; i < count; i++)
            elements[i] = kiln_term_number(kiln_tensor_get_int(tensor, i));
    }
    return record(shapes, value, shape);
}

static const kiln_shape *record_type(kiln_shapes *shapes, const kiln_value *value)
{
    const kiln_type *type = &value->type;
    kiln_term dims[KILN_MAX_RANK] = {0};
    kiln_shape shape = {.rank = type->rank <= KILN_MAX_RANK ? type->rank : -1, .dims = dims};
    for (int i = 0; i < shape.rank; i++)
        dims[i] = kiln_term_number(type->dims[i].size);
    return record(shapes, value, shape);
}

const kiln_shape *kiln_shape_of(kiln_shapes *shapes, const kiln_value *value)
{
    static const kiln_shape nothing = {.rank = -1};
    if (!value)
        return &nothing;
    const kiln_shape *shape = kiln_map_get(&shapes->by_name, value->name);
    if (shape)
        return shape;
    return value->constant ? record_constant(shapes, value) : record_type(shapes, value);
}

/* ONNX's inference miscounts the windows of these ops, and takes a declared output at its word.
 * Whatever it works out from such a size is as doubtful. */
static bool inference_holds(kiln_shapes *shapes, const kiln_node *node)
{
    bool pads_dilated_pool = kiln_node_is_among(node, "AveragePool LpPool MaxPool") &&
                             kiln_node_attribute(node, "dilations") &&
                             kiln_node_string(node, "auto_pad", "")[0] == 'S';
    if (kiln_node_is(node, "STFT") || kiln_node_int(node, "ceil_mode", 0) || pads_dilated_pool)
        return false;
    KILN_EACH (input, node->inputs) {
        const kiln_shape *shape = kiln_shape_of(shapes, *input);
        for (int i = 0; *input && i < (*input)->type.rank; i++) {
            int64_t size = kiln_value_dim(*input, i);
            if (size >= 0 && size != kiln_shape_size(shape, i))
                return false;
        }
    }
    return true;
}

static void fill_from_inference(kiln_shape *shape, const kiln_value *value)
{
    for (int i = 0; shape->rank == value->type.rank && i < shape->rank; i++)
        if (!kiln_term_is_size(shape->dims[i]))
            shape->dims[i] = kiln_term_number(kiln_value_dim(value, i));
}

static void follow(kiln_shapes *shapes, const kiln_node *node, size_t slot)
{
    const kiln_value *value = node->outputs.items[slot];
    kiln_term dims[KILN_MAX_RANK] = {0}, elements[KILN_MAX_RANK] = {0};
    kiln_shape_step step = {shapes, node, slot, {.dims = dims, .elements = elements}};
    if (!value)
        return;
    if (!kiln_step_find_dims(&step)) {
        memset(dims, 0, sizeof dims);
        step.out.rank = value->type.rank <= KILN_MAX_RANK ? value->type.rank : -1;
    }
    if (!value->is_graph_output && inference_holds(shapes, node))
        fill_from_inference(&step.out, value);
    step.out.element_count = tracked_count(&step.out, value->type.dtype);
    if (step.out.element_count < 0 || !kiln_step_find_elements(&step)) {
        step.out.elements = NULL;
        step.out.element_count = 0;
    }
    /* What does not fit the type would have wrapped around. */
    for (int i = 0; i < step.out.element_count; i++)
        if (value->type.dtype != KILN_INT64 && elements[i].factor != (int32_t)elements[i].factor)
            elements[i] = unknown;
    record(shapes, value, step.out);
}

kiln_shapes *kiln_shapes_create(const kiln_model *model)
{
    kiln_shapes *shapes = kiln_alloc(1, sizeof *shapes);
    shapes->symbols.arena = kiln_arena_create();
    KILN_EACH_NODE (node, model)
        for (size_t slot = 0; slot < node->outputs.count; slot++)
            follow(shapes, node, slot);
    return shapes;
}

void kiln_shapes_destroy(kiln_shapes *shapes)
{
    if (!shapes)
        return;
    kiln_map_free(&shapes->by_name);
    kiln_map_free(&shapes->symbols.by_name);
    kiln_arena_destroy(shapes->symbols.arena);
    free(shapes);
}

kiln_term kiln_shape_dim(const kiln_shape *shape, int axis)
{
    int64_t at = axis;
    return kiln_axis_resolve(&at, shape->rank) ? shape->dims[at] : unknown;
}

int64_t kiln_shape_size(const kiln_shape *shape, int axis)
{
    kiln_term dim = kiln_shape_dim(shape, axis);
    return kiln_term_is_number(dim) && dim.factor >= 0 ? dim.factor : -1;
}

int64_t kiln_shape_likely_size(const kiln_shapes *shapes, const kiln_shape *shape, int axis)
{
    const kiln_symbol *symbol = kiln_term_symbol(&shapes->symbols, kiln_shape_dim(shape, axis));
    return symbol && symbol->likely > 1 ? symbol->likely : kiln_shape_size(shape, axis);
}

bool kiln_shapes_start_alike(const kiln_shape *a, const kiln_shape *b, int count)
{
    if (count < 0 || a->rank < count || b->rank < count)
        return false;
    for (int i = 0; i < count; i++)
        if (!kiln_term_equal(a->dims[i], b->dims[i]))
            return false;
    return true;
}

bool kiln_shapes_equal(const kiln_shape *a, const kiln_shape *b)
{
    return a->rank == b->rank && kiln_shapes_start_alike(a, b, a->rank);
}

bool kiln_axis_resolve(int64_t *axis, int rank)
{
    if (*axis < -rank || *axis >= rank)
        return false;
    *axis += *axis < 0 ? rank : 0;
    return true;
}

bool kiln_transpose_perm(const kiln_node *node, int rank, int perm[])
{
    const kiln_attribute *given = kiln_node_attribute(node, "perm");
    if (rank < 0 || (given && (given->kind != KILN_ATTRIBUTE_INTS || given->count != (size_t)rank)))
        return false;
    uint64_t seen = 0;
    for (int i = 0; i < rank; i++) {
        int64_t axis = given ? given->ints[i] : rank - 1 - i;
        if (axis < 0 || axis >= rank || seen >> axis & 1)
            return false;
        seen |= UINT64_C(1) << axis;
        perm[i] = (int)axis;
    }
    return true;
}

static kiln_term slice_argument(kiln_shapes *shapes, const kiln_node *node, size_t slot, int index,
                                kiln_term fallback)
{
    const kiln_value *value = kiln_node_input(node, slot);
    const kiln_shape *shape = kiln_shape_of(shapes, value);
    return !value ? fallback : index < shape->element_count ? shape->elements[index] : unknown;
}

bool kiln_slice_read(kiln_shapes *shapes, const kiln_node *node, int index, kiln_slice *slice)
{
    kiln_term axis = slice_argument(shapes, node, 3, index, kiln_term_number(index));
    *slice = (kiln_slice){.axis = axis.factor,
                          .start = slice_argument(shapes, node, 1, index, unknown),
                          .end = slice_argument(shapes, node, 2, index, unknown),
                          .step = slice_argument(shapes, node, 4, index, kiln_term_number(1))};
    return index < kiln_shape_size(kiln_shape_of(shapes, kiln_node_input(node, 1)), 0) &&
           kiln_term_is_number(axis) &&
           kiln_axis_resolve(&slice->axis, kiln_shape_of(shapes, kiln_node_input(node, 0))->rank);
}

static int64_t clamp_index(int64_t index, int64_t size)
{
    return index < 0 ? KILN_MAX(index + size, 0) : KILN_MIN(index, size);
}

bool kiln_slice_range(const kiln_slice *slice, int64_t size, int64_t *first, int64_t *count)
{
    if (size < 0 || !kiln_term_is(slice->step, 1) || !kiln_term_is_number(slice->start) ||
        !kiln_term_is_number(slice->end))
        return false;
    *first = clamp_index(slice->start.factor, size);
    *count = KILN_MAX(clamp_index(slice->end.factor, size) - *first, 0);
    return true;
}

void kiln_shape_node_range(const kiln_node *node, int rank, int *first, int *end)
{
    *first = (int)clamp_index(kiln_node_int(node, "start", 0), rank);
    *end = (int)KILN_MAX(clamp_index(kiln_node_int(node, "end", rank), rank), *first);
}
