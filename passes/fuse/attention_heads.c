/* Looking back through the nodes that split a projection into heads. Each step leaves `h` true. */
#include <math.h>
#include <string.h>

#include "passes/fuse/attention.h"

static const int heads_first[] = {0, 1, 2, 3}, length_first[] = {0, 2, 1, 3};

static bool has_order(const kiln_heads *h, const int order[])
{
    return memcmp(h->axes, order, h->rank * sizeof *order) == 0;
}

/* The first input of the node that makes `value`, if that is one of `op_types`. */
static kiln_value *source(const kiln_value *value, const char *op_types)
{
    return value && kiln_node_is_among(value->producer, op_types)
               ? kiln_node_input(value->producer, 0)
               : NULL;
}

static bool undo_scaling(const kiln_match *m, kiln_heads *h)
{
    double factor;
    kiln_value *x = kiln_match_scaling(m, h->value->producer, &factor);
    if (!x || !(factor > 0) || !isfinite(factor))
        return false;
    h->value = x;
    h->scale *= factor;
    return true;
}

/* Moves `*value` back over a Transpose, and `axes` with it. */
static bool undo_transpose(kiln_value **value, int rank, int axes[])
{
    kiln_value *x = source(*value, "Transpose");
    int perm[KILN_MAX_RANK];
    if (!x || !kiln_transpose_perm((*value)->producer, rank, perm))
        return false;
    for (int i = 0; i < rank; i++)
        axes[i] = perm[axes[i]];
    *value = x;
    return true;
}

/* PyTorch's dynamo exporter swaps the last two axes with the leading ones flattened. */
static bool undo_flat_transpose(const kiln_match *m, kiln_heads *h)
{
    kiln_value *flat = source(h->value, "Reshape");
    int axes[] = {0, 1, 2};
    if (h->rank != 4 || !undo_transpose(&flat, 3, axes) || axes[0] != 0 || axes[1] != 2)
        return false;
    kiln_value *x = source(flat, "Reshape");
    const kiln_shape *in = kiln_match_shape(m, x), *middle = kiln_match_shape(m, flat);
    const kiln_shape *out = kiln_match_shape(m, h->value);
    if (in->rank != 4 || middle->rank != 3 || !kiln_shapes_start_alike(in, out, 2) ||
        !kiln_same_dim(in, 2, middle, 1) || !kiln_same_dim(in, 3, middle, 2) ||
        !kiln_same_dim(in, 2, out, 3) || !kiln_same_dim(in, 3, out, 2))
        return false;
    for (int i = 0; i < 4; i++)
        h->axes[i] ^= h->axes[i] >= 2;
    h->value = x;
    return true;
}

/* [b, g, l, d] → [b, g, 1, l, d] → [b, g, r, l, d] → [b, g·r, l, d] */
static bool undo_repeat(const kiln_match *m, kiln_heads *h)
{
    kiln_value *repeated = source(h->value, "Reshape"), *opened = source(repeated, "Expand");
    kiln_value *x = source(opened, "Reshape Unsqueeze");
    const kiln_shape *in = kiln_match_shape(m, x), *out = kiln_match_shape(m, h->value);
    const kiln_shape *one = kiln_match_shape(m, opened), *many = kiln_match_shape(m, repeated);
    if (h->rank != 4 || !has_order(h, heads_first) || in->rank != 4 || one->rank != 5 ||
        many->rank != 5 || kiln_shape_size(one, 2) != 1 || kiln_shape_size(in, 1) < 1 ||
        !kiln_shapes_start_alike(in, one, 2) || !kiln_shapes_start_alike(in, many, 2) ||
        !kiln_same_dim(in, 0, out, 0))
        return false;
    for (int axis = -2; axis < 0; axis++)
        if (!kiln_same_dim(in, axis, one, axis) || !kiln_same_dim(in, axis, many, axis) ||
            !kiln_same_dim(in, axis, out, axis))
            return false;
    h->value = x;
    h->heads = kiln_shape_size(in, 1);
    return true;
}

/* If `value` is a run of a fixed size along one axis of another: that one. */
static kiln_value *undo_cut(const kiln_match *m, const kiln_value *value, int64_t *axis,
                            int64_t *first)
{
    kiln_value *x = source(value, "Slice Split");
    if (!x)
        return NULL;
    const kiln_node *node = value->producer;
    const kiln_shape *whole = kiln_match_shape(m, x);
    if (kiln_node_is(node, "Slice")) {
        kiln_slice cut;
        int64_t count;
        if (kiln_shape_size(kiln_match_shape(m, kiln_node_input(node, 1)), 0) != 1 ||
            !kiln_slice_read((kiln_shapes *)m->context, node, 0, &cut))
            return NULL;
        *axis = cut.axis;
        return kiln_slice_range(&cut, kiln_shape_size(whole, (int)*axis), first, &count) ? x : NULL;
    }
    *axis = kiln_node_int(node, "axis", 0);
    *first = 0;
    if (!kiln_axis_resolve(axis, whole->rank))
        return NULL;
    for (size_t i = 0; node->outputs.items[i] != value; i++) {
        int64_t size = kiln_shape_size(kiln_match_shape(m, node->outputs.items[i]), (int)*axis);
        if (size < 0 || __builtin_add_overflow(*first, size, first))
            return NULL;
    }
    return x;
}

/* If `value` is another at one index of one axis, without that axis: the other. */
static kiln_value *undo_pick(const kiln_match *m, const kiln_value *value, int64_t *axis,
                             int64_t *index)
{
    kiln_value *x = source(value, "Gather Squeeze");
    const kiln_shape *shape = kiln_match_shape(m, x);
    double number;
    if (shape->rank != 5 || !kiln_is_scalar(kiln_node_input(value->producer, 1), &number))
        return NULL;
    if (kiln_node_is(value->producer, "Squeeze")) {
        kiln_value *whole = undo_cut(m, x, axis, index);
        return whole && (number == (double)*axis || number == (double)*axis - 5) ? whole : NULL;
    }
    *axis = kiln_node_int(value->producer, "axis", 0);
    *index = kiln_tensor_get_int(kiln_node_input(value->producer, 1)->constant, 0);
    bool is_valid = kiln_axis_resolve(axis, 5) &&
                    kiln_axis_resolve(index, (int)kiln_shape_size(shape, (int)*axis));
    return is_valid ? x : NULL;
}

/* Steps to the input of a Reshape that makes `split` by dividing the last of three axes. */
static bool undo_split(const kiln_match *m, kiln_heads *h, const kiln_value *split)
{
    kiln_value *x = source(split, "Reshape");
    const kiln_shape *rows = kiln_match_shape(m, x);
    if (h->is_guess || rows->rank != 3 ||
        !kiln_shapes_start_alike(rows, kiln_match_shape(m, split), 2))
        return false;
    h->value = x;
    h->in_rows = true;
    return true;
}

/* One of the parts of a projection that was reshaped to [batch, length, parts, heads, size]. */
static bool undo_packing(const kiln_match *m, kiln_heads *h)
{
    int64_t axis, index;
    kiln_value *packed = undo_pick(m, h->value, &axis, &index);
    if (!packed)
        return false;
    int axes[5] = {[4] = (int)axis};
    for (int i = 0; i < 4; i++)
        axes[i] = h->axes[i] + (h->axes[i] >= axis);
    undo_transpose(&packed, 5, axes);
    if (memcmp(axes, (int[]){0, 3, 1, 4, 2}, sizeof axes) != 0 || index > INT16_MAX ||
        !undo_split(m, h, packed))
        return false;
    h->offset = index * h->heads * h->size;
    return true;
}

static bool undo_columns(const kiln_match *m, kiln_heads *h)
{
    int64_t axis, first;
    kiln_value *x = undo_cut(m, h->value, &axis, &first);
    if (!x || axis != 2 || first > INT32_MAX)
        return false;
    h->value = x;
    h->offset += first;
    return true;
}

static bool undo_merging(const kiln_match *m, kiln_heads *h, int64_t heads)
{
    kiln_value *x = source(h->value, "Reshape");
    const kiln_shape *in = kiln_match_shape(m, x), *out = kiln_match_shape(m, h->value);
    if (h->axes[0] != 0 || in->rank != 4 || kiln_shape_size(in, 1) != heads ||
        !kiln_same_dim(in, 2, out, 1) || !kiln_same_dim(in, 3, out, 2))
        return false;
    memcpy(h->axes, (int[]){0, 1, h->axes[1] + 1, h->axes[2] + 1}, sizeof h->axes);
    h->value = x;
    h->rank = 4;
    h->heads = heads;
    return true;
}

static bool step_back(const kiln_match *m, kiln_heads *h, unsigned flags, int64_t merged_heads)
{
    if (flags & KILN_HEADS_SCALED && undo_scaling(m, h))
        return true;
    if (h->in_rows)
        return undo_columns(m, h);
    if (h->rank == 3 && merged_heads)
        return undo_transpose(&h->value, 3, h->axes) || undo_merging(m, h, merged_heads);
    if (h->rank == 3)
        return (h->in_rows = has_order(h, heads_first)) || undo_transpose(&h->value, 3, h->axes);
    return undo_transpose(&h->value, 4, h->axes) || undo_flat_transpose(m, h) ||
           (flags & KILN_HEADS_GROUPED && undo_repeat(m, h)) || undo_packing(m, h) ||
           (has_order(h, length_first) && undo_split(m, h, h->value));
}

kiln_heads kiln_heads_trace(const kiln_match *m, kiln_value *value, unsigned flags,
                            int64_t merged_heads)
{
    const kiln_shape *shape = kiln_match_shape(m, value);
    int rank = shape->rank;
    kiln_heads h = {.value = value, .rank = rank, .axes = {0, 1, 2, 3}, .scale = 1};
    if (flags & KILN_HEADS_TRANSPOSED) {
        h.axes[rank - 2] = rank - 1;
        h.axes[rank - 1] = rank - 2;
    }
    h.heads = rank == 4 ? kiln_shape_likely_size(m->context, shape, 1) : 1;
    h.is_guess = rank == 4 && kiln_shape_size(shape, 1) < 0;
    h.size = kiln_shape_size(shape, h.axes[rank - 1]);
    if (h.heads > KILN_ATTENTION_MAX_HEADS || h.size > INT32_MAX)
        h.heads = h.size = -1;
    while (step_back(m, &h, flags, merged_heads))
        continue;
    return h;
}

kiln_value *kiln_heads_emit(const kiln_heads *h, kiln_node *before, kiln_layout *layout)
{
    bool flattens = !h->in_rows && !h->is_guess && h->rank == 4 && has_order(h, length_first);
    *layout = h->in_rows || flattens || h->rank == 3 ? KILN_LAYOUT_ROWS : KILN_LAYOUT_HEADS;
    if (h->in_rows || has_order(h, heads_first))
        return h->value;

    kiln_value *result;
    if (flattens) {
        kiln_value *shape =
            kiln_constant_ints(before->graph, "rows", 3, (int64_t[]){0, 0, h->heads * h->size});
        result = KILN_EMIT(before, "Reshape", KILN_FLOAT32, h->value, shape);
    } else {
        result = KILN_EMIT(before, "Transpose", KILN_FLOAT32, h->value);
        kiln_node_set_ints(result->producer, "perm", h->rank,
                           (int64_t[]){h->axes[0], h->axes[1], h->axes[2], h->axes[3]});
    }
    kiln_value_set_type(result, KILN_FLOAT32, flattens ? 3 : h->rank, NULL);
    return result;
}
