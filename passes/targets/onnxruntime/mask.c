/* Attention masks. Exporters write them as arithmetic, and the runtime takes only zeros and ones.
 */
#include <math.h>

#include "passes/targets/onnxruntime/spell.h"

enum { MAX_DEPTH = 32 };

/* A score is lost in a sum with this,
 * so that adding is the same as replacing. */
static const float absorbing_fill = -1e9F;

/* The two numbers, perhaps equal, that a tensor's elements can be. */
typedef struct {
    double a, b;
    bool is_assumed; /* It rests on an input of integers being 0 or 1. */
} two_values;

static bool find_values(const kiln_value *value, int depth, two_values *found);

static bool join(two_values *into, double number)
{
    if (into->a == into->b)
        into->b = number;
    return number == into->a || number == into->b;
}

static bool values_of_constant(const kiln_tensor *constant, two_values *found)
{
    size_t count = kiln_tensor_count(constant);
    if (!count || !kiln_dtype_size(constant->dtype))
        return false;
    double first = kiln_tensor_get(constant, 0);
    *found = (two_values){first, first, false};
    for (size_t i = 1; i < count; i++)
        if (!join(found, kiln_tensor_get(constant, i)))
            return false;
    return true;
}

/* masked_fill(x.bool(), c) leaves x only where it is 0. */
static bool values_of_where(const kiln_node *node, int depth, two_values *found)
{
    const kiln_node *cast = kiln_produced_by(kiln_node_input(node, 0), "Cast");
    const kiln_value *otherwise = kiln_node_input(node, 2);
    two_values others = {0};
    if (!(cast && kiln_node_input(cast, 0) == otherwise) && !find_values(otherwise, depth, &others))
        return false;
    if (!find_values(kiln_node_input(node, 1), depth, found))
        return false;
    found->is_assumed |= others.is_assumed;
    return join(found, others.a) && join(found, others.b);
}

static double apply(const kiln_node *node, size_t slot, double own, double scalar)
{
    if (kiln_node_is(node, "Mul"))
        return own * scalar;
    return kiln_node_is(node, "Add") ? own + scalar : slot == 0 ? own - scalar : scalar - own;
}

static bool values_of_arithmetic(const kiln_node *node, int depth, two_values *found)
{
    double scalar;
    size_t slot = !kiln_is_scalar(kiln_node_input(node, 1), &scalar);
    if ((slot && !kiln_is_scalar(kiln_node_input(node, 0), &scalar)) ||
        !find_values(kiln_node_input(node, slot), depth, found))
        return false;
    found->a = apply(node, slot, found->a, scalar);
    found->b = apply(node, slot, found->b, scalar);
    return true;
}

static bool find_values(const kiln_value *value, int depth, two_values *found)
{
    const kiln_node *node = value->producer;
    kiln_dtype dtype = value->type.dtype;
    if (value->constant)
        return values_of_constant(value->constant, found);
    if (dtype == KILN_BOOL || value->is_graph_input) {
        *found = (two_values){0, 1, dtype != KILN_BOOL};
        return dtype && !kiln_dtype_is_float(dtype);
    }
    if (++depth > MAX_DEPTH ||
        (dtype != KILN_FLOAT32 && dtype != KILN_INT64 && dtype != KILN_INT32))
        return false;
    if (kiln_node_is(node, "Where"))
        return values_of_where(node, depth, found);
    if (kiln_node_is_among(node, "Add Mul Sub"))
        return values_of_arithmetic(node, depth, found);
    if (kiln_node_is(node, "Cast") && dtype != KILN_FLOAT32 &&
        kiln_dtype_is_float(kiln_node_input(node, 0)->type.dtype))
        return false;
    return kiln_node_is_among(node, "Cast Expand Identity Reshape Slice Squeeze Tile Unsqueeze") &&
           find_values(kiln_node_input(node, 0), depth, found);
}

static bool find_filter(const kiln_attention_spec *spec, const kiln_value *source, float *filter)
{
    if (spec->has_keep) {
        *filter = spec->fill;
        return spec->fill <= absorbing_fill;
    }
    two_values found;
    if (!find_values(source, 0, &found) || (found.a != 0 && found.b != 0))
        return false;
    *filter = (float)(found.a + found.b);
    return *filter <= (found.is_assumed ? KILN_HIDING_FILL : 0);
}

static kiln_value *emit_index(kiln_node *before, kiln_value *source, int rank, bool is_by_query,
                              kiln_value *x)
{
    kiln_graph *graph = before->graph;
    kiln_value *keep = source;
    if (source->type.dtype == KILN_FLOAT32)
        keep = KILN_EMIT(before, "Equal", KILN_BOOL, source, kiln_constant_float(graph, "zero", 0));
    kiln_value *index = kiln_emit_cast(before, keep, KILN_INT32);

    int64_t axes[2];
    size_t count = 0;
    if (rank >= 3)
        axes[count++] = -3;
    if (rank >= 2 && !is_by_query)
        axes[count++] = -2;
    if (count)
        index = KILN_EMIT(before, "Squeeze", KILN_INT32, index,
                          kiln_constant_ints(graph, "axes", count, axes));

    kiln_value *shape = KILN_EMIT(before, "Shape", KILN_INT64, x);
    kiln_node_set_int(shape->producer, "end", 2);
    if (is_by_query)
        shape = KILN_EMIT(before, "Gather", KILN_INT64, shape,
                          kiln_constant_ints(graph, "axes", 3, (int64_t[]){0, 1, 1}));
    return KILN_EMIT(before, "Expand", KILN_INT32, index, shape);
}

bool kiln_ort_mask_index(kiln_speller *s, const kiln_node *attention, kiln_value *x,
                         kiln_node *before, kiln_mask_index *mask)
{
    const kiln_attention_spec *spec = &attention->fused->attention;
    kiln_value *source =
        kiln_node_input(attention, spec->has_keep ? KILN_ATTENTION_KEEP : KILN_ATTENTION_MASK);
    const kiln_shape *shape = kiln_shape_of(s->shapes, source);
    *mask = (kiln_mask_index){source,
                              .is_by_query = shape->rank >= 2 && kiln_shape_size(shape, -2) != 1};
    if (shape->rank < 0 || (shape->rank >= 3 && kiln_shape_size(shape, -3) != 1) ||
        !find_filter(spec, source, &mask->filter))
        return false;

    /* Layers that read a mask made from the model's inputs have those inputs' rows. If not, the
     * runtime refuses the index for its shape. */
    KILN_EACH (made, s->masks)
        if (made->source == source && !source->constant && made->index->graph == before->graph)
            mask->index = made->index;
    if (!mask->index) {
        mask->index = emit_index(before, source, shape->rank, mask->is_by_query, x);
        KILN_ARENA_PUSH(before->graph->model->arena, s->masks, *mask);
    }
    return true;
}
