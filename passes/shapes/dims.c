/* The dimensions of each op's outputs. No rule takes the graph to be valid. */
#include <string.h>

#include "passes/match.h"
#include "passes/shapes/rules.h"

static const kiln_term unknown;

static bool append(kiln_shape_step *s, kiln_term dim)
{
    if (s->out.rank == KILN_MAX_RANK)
        return false;
    s->out.dims[s->out.rank++] = dim;
    return true;
}

static bool append_range(kiln_shape_step *s, const kiln_shape *shape, int64_t first, int64_t end)
{
    bool fits = shape->rank >= 0;
    for (int64_t i = first; fits && i < end; i++)
        fits = append(s, shape->dims[i]);
    return fits;
}

static kiln_term product(const kiln_term *dims, int64_t first, int64_t end)
{
    kiln_term total = kiln_term_number(1);
    for (int64_t i = first; i < end; i++)
        total = kiln_term_multiply(total, dims[i]);
    return total;
}

/* Broadcasts the output so far with `dims`. */
static void stretch(kiln_shape_step *s, const kiln_term *dims, int rank)
{
    kiln_term *out = s->out.dims;
    int extra = KILN_MAX(rank - s->out.rank, 0);
    memmove(out + extra, out, s->out.rank * sizeof *out);
    for (int i = 0; i < extra; i++)
        out[i] = kiln_term_number(1);
    s->out.rank += extra;
    out += s->out.rank - rank;
    for (int i = 0; i < rank; i++)
        out[i] = kiln_term_broadcast(&s->shapes->symbols, out[i], dims[i]);
}

/* The axes that input 1 lists, as bits. */
static bool read_axes(const kiln_shape_step *s, int rank, uint64_t *bits)
{
    const kiln_shape *axes = kiln_step_input(s, 1);
    *bits = 0;
    for (int i = 0; i < axes->element_count; i++) {
        int64_t axis = axes->elements[i].factor;
        if (!kiln_term_is_number(axes->elements[i]) || !kiln_axis_resolve(&axis, rank))
            return false;
        *bits |= UINT64_C(1) << axis;
    }
    return *bits != 0;
}

static bool same(kiln_shape_step *s)
{
    const kiln_shape *x = kiln_step_input(s, 0);
    return s->slot == 0 && append_range(s, x, 0, x->rank);
}

static bool broadcast(kiln_shape_step *s)
{
    for (size_t i = 0; i < s->node->inputs.count; i++) {
        const kiln_shape *x = kiln_step_input(s, i);
        if (x->rank < 0)
            return false;
        stretch(s, x->dims, x->rank);
    }
    return true;
}

/* Convolutions and pools: the batch is the input's, and the rest is left to inference. */
static bool windows(kiln_shape_step *s)
{
    const kiln_shape *x = kiln_step_input(s, 0);
    if (x->rank < 1)
        return false;
    append(s, x->dims[0]);
    for (int i = 1; i < x->rank; i++)
        append(s, unknown);
    if (kiln_node_is(s->node, "Conv") && x->rank > 1)
        s->out.dims[1] = kiln_shape_dim(kiln_step_input(s, 1), 0);
    return true;
}

static bool matmul(kiln_shape_step *s)
{
    const kiln_shape *a = kiln_step_input(s, 0), *b = kiln_step_input(s, 1);
    if (a->rank < 2 || b->rank < 2)
        return false;
    stretch(s, a->dims, a->rank - 2);
    stretch(s, b->dims, b->rank - 2);
    return append(s, kiln_shape_dim(a, -2)) && append(s, kiln_shape_dim(b, -1));
}

/* ONNX's own op, with heads along axis 1. */
static bool attention(kiln_shape_step *s)
{
    if (!same(s) || s->out.rank != 4)
        return false;
    s->out.dims[3] = kiln_shape_dim(kiln_step_input(s, 2), 3);
    return true;
}

static bool gemm(kiln_shape_step *s)
{
    int rows = kiln_node_int(s->node, "transA", 0) != 0;
    int columns = kiln_node_int(s->node, "transB", 0) == 0;
    return append(s, kiln_shape_dim(kiln_step_input(s, 0), rows)) &&
           append(s, kiln_shape_dim(kiln_step_input(s, 1), columns));
}

static bool transpose(kiln_shape_step *s)
{
    const kiln_shape *x = kiln_step_input(s, 0);
    int perm[KILN_MAX_RANK];
    if (!kiln_transpose_perm(s->node, x->rank, perm))
        return false;
    for (int i = 0; i < x->rank; i++)
        append(s, x->dims[perm[i]]);
    return true;
}

/* An output with one dimension for each element of that input. */
static bool from_elements(kiln_shape_step *s, const kiln_shape *target)
{
    int64_t rank = target->rank == 1 ? kiln_shape_size(target, 0) : -1;
    if (rank < 0 || rank > KILN_MAX_RANK)
        return false;
    for (int i = 0; i < rank; i++)
        append(s, target->elements ? target->elements[i] : unknown);
    return true;
}

static bool reshape(kiln_shape_step *s)
{
    const kiln_shape *x = kiln_step_input(s, 0);
    if (!from_elements(s, kiln_step_input(s, 1)))
        return false;
    kiln_term *dims = s->out.dims;
    int open = -1, open_count = 0;
    for (int i = 0; i < s->out.rank; i++) {
        if (kiln_term_is(dims[i], 0) && !kiln_node_int(s->node, "allowzero", 0))
            dims[i] = kiln_shape_dim(x, i);
        if (!kiln_term_is_size(dims[i])) {
            open = i;
            open_count++;
        }
    }
    if (open_count != 1 || x->rank < 0)
        return true;
    dims[open] = kiln_term_number(1);
    dims[open] = kiln_term_quotient(&s->shapes->symbols, product(x->dims, 0, x->rank),
                                    product(dims, 0, s->out.rank));
    return true;
}

static bool flatten(kiln_shape_step *s)
{
    const kiln_shape *x = kiln_step_input(s, 0);
    int64_t axis = kiln_node_int(s->node, "axis", 1);
    return x->rank >= 0 && (axis == x->rank || kiln_axis_resolve(&axis, x->rank)) &&
           append(s, product(x->dims, 0, axis)) && append(s, product(x->dims, axis, x->rank));
}

static bool squeeze(kiln_shape_step *s)
{
    const kiln_shape *x = kiln_step_input(s, 0);
    uint64_t axes;
    if (!read_axes(s, x->rank, &axes)) {
        /* Without axes, only the shape arithmetic's case is sure. */
        return !kiln_node_input(s->node, 1) && x->rank == 1 && kiln_shape_size(x, 0) == 1;
    }
    for (int i = 0; i < x->rank; i++)
        if (!(axes >> i & 1))
            append(s, x->dims[i]);
    return true;
}

static bool unsqueeze(kiln_shape_step *s)
{
    const kiln_shape *x = kiln_step_input(s, 0);
    int added = kiln_step_input(s, 1)->element_count, rank = x->rank + added;
    uint64_t axes;
    if (x->rank < 0 || rank > KILN_MAX_RANK || !read_axes(s, rank, &axes) ||
        __builtin_popcountll(axes) != added)
        return false;
    for (int i = 0, from = 0; i < rank; i++)
        append(s, axes >> i & 1 ? kiln_term_number(1) : x->dims[from++]);
    return true;
}

static bool reduce(kiln_shape_step *s)
{
    const kiln_shape *x = kiln_step_input(s, 0);
    uint64_t axes;
    if (!read_axes(s, x->rank, &axes))
        return false;
    for (int i = 0; i < x->rank; i++)
        if (!(axes >> i & 1) || kiln_node_int(s->node, "keepdims", 1))
            append(s, axes >> i & 1 ? kiln_term_number(1) : x->dims[i]);
    return true;
}

static bool concat(kiln_shape_step *s)
{
    int64_t axis = kiln_node_int(s->node, "axis", 0);
    if (!same(s) || !kiln_axis_resolve(&axis, s->out.rank))
        return false;
    kiln_term *dims = s->out.dims;
    /* The parts agree along the other axes, of which a cache knows less than what joins it. */
    bool follows_cache = kiln_node_input(s->node, 0)->is_graph_input;
    for (size_t slot = 1; slot < s->node->inputs.count; slot++) {
        for (int i = 0; i < s->out.rank; i++) {
            kiln_term dim = kiln_shape_dim(kiln_step_input(s, slot), i);
            if (i == axis)
                dims[i] = kiln_term_add(&s->shapes->symbols, dims[i], dim);
            else if (kiln_term_is_number(dim) || (follows_cache && !kiln_term_is_number(dims[i])))
                dims[i] = dim;
        }
    }
    return true;
}

static bool split(kiln_shape_step *s)
{
    const kiln_shape *x = kiln_step_input(s, 0), *sizes = kiln_step_input(s, 1);
    int64_t axis = kiln_node_int(s->node, "axis", 0);
    if (!kiln_axis_resolve(&axis, x->rank))
        return false;
    append_range(s, x, 0, x->rank);
    if (kiln_node_input(s->node, 1))
        s->out.dims[axis] =
            (int)s->slot < sizes->element_count ? sizes->elements[s->slot] : unknown;
    else
        s->out.dims[axis] =
            kiln_term_divide(x->dims[axis], kiln_term_number((int64_t)s->node->outputs.count));
    return true;
}

static kiln_term sliced_size(kiln_shape_step *s, const kiln_slice *cut, kiln_term size)
{
    int64_t first, count;
    if (kiln_term_is_number(size) && kiln_slice_range(cut, size.factor, &first, &count))
        return kiln_term_number(count);
    if (!kiln_term_is(cut->start, 0) || !kiln_term_is(cut->step, 1) || !kiln_term_is_size(cut->end))
        return unknown;
    if (kiln_term_equal(cut->end, size) || cut->end.factor >= INT32_MAX)
        return size;
    return kiln_term_fresh(&s->shapes->symbols, cut->end);
}

static bool slice(kiln_shape_step *s)
{
    int64_t count = kiln_shape_size(kiln_step_input(s, 1), 0);
    if (count < 0 || count > KILN_MAX_RANK || !same(s))
        return false;
    for (int i = 0; i < count; i++) {
        kiln_slice cut;
        if (!kiln_slice_read(s->shapes, s->node, i, &cut))
            return false;
        s->out.dims[cut.axis] = sliced_size(s, &cut, s->out.dims[cut.axis]);
    }
    return true;
}

static bool gather(kiln_shape_step *s)
{
    const kiln_shape *x = kiln_step_input(s, 0), *indices = kiln_step_input(s, 1);
    int64_t axis = kiln_node_int(s->node, "axis", 0);
    return kiln_axis_resolve(&axis, x->rank) && append_range(s, x, 0, axis) &&
           append_range(s, indices, 0, indices->rank) && append_range(s, x, axis + 1, x->rank);
}

static bool gather_elements(kiln_shape_step *s)
{
    const kiln_shape *indices = kiln_step_input(s, 1);
    return append_range(s, indices, 0, indices->rank);
}

static bool constant_of_shape(kiln_shape_step *s)
{
    return from_elements(s, kiln_step_input(s, 0));
}

static bool expand(kiln_shape_step *s)
{
    const kiln_shape *x = kiln_step_input(s, 0);
    if (x->rank < 0 || !from_elements(s, kiln_step_input(s, 1)))
        return false;
    stretch(s, x->dims, x->rank);
    return true;
}

static kiln_term scalar_input(const kiln_shape_step *s, size_t slot)
{
    const kiln_shape *shape = kiln_step_input(s, slot);
    return shape->element_count == 1 ? shape->elements[0] : unknown;
}

static bool range(kiln_shape_step *s)
{
    bool counts_up = kiln_term_is(scalar_input(s, 2), 1);
    return append(s,
                  counts_up ? kiln_term_subtract(scalar_input(s, 1), scalar_input(s, 0)) : unknown);
}

static bool shape(kiln_shape_step *s)
{
    int rank = kiln_step_input(s, 0)->rank, first, end;
    if (rank < 0)
        return append(s, unknown);
    kiln_shape_node_range(s->node, rank, &first, &end);
    return append(s, kiln_term_number(end - first));
}

static const struct {
    const char *ops;
    bool (*find)(kiln_shape_step *step);
} rules[] = {
    {"Abs BatchNormalization Cast CastLike Ceil Clip Cos CumSum DequantizeLinear Dropout Elu Erf "
     "Exp Floor Gelu GroupNormalization HardSigmoid HardSwish Identity InstanceNormalization IsInf "
     "IsNaN LayerNormalization LeakyRelu Log LogSoftmax Mish Neg Not QuantizeLinear "
     "RMSNormalization Reciprocal Relu RotaryEmbedding Round ScatterElements ScatterND Selu "
     "Sigmoid Sign Sin Softmax Softplus Sqrt Swish Tanh Trilu",
     same},
    {"Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow PRelu "
     "Sub Sum Where Xor",
     broadcast},
    {"AveragePool Conv ConvTranspose GlobalAveragePool GlobalMaxPool MaxPool", windows},
    {"ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum", reduce},
    {"Attention", attention},
    {"Concat", concat},
    {"ConstantOfShape", constant_of_shape},
    {"Expand", expand},
    {"Flatten", flatten},
    {"Gather", gather},
    {"GatherElements", gather_elements},
    {"Gemm", gemm},
    {"MatMul", matmul},
    {"Range", range},
    {"Reshape", reshape},
    {"Shape", shape},
    {"Slice", slice},
    {"Split", split},
    {"Squeeze", squeeze},
    {"Transpose", transpose},
    {"Unsqueeze", unsqueeze},
};

bool kiln_step_find_dims(kiln_shape_step *step)
{
    for (size_t i = 0; i < KILN_COUNT(rules); i++)
        if (kiln_node_is_among(step->node, rules[i].ops))
            return rules[i].find(step);
    return false;
}
