/* The standard ops that move pixels or channels, or pool or convolve them. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/regions/translate.h"

enum { MAX_AXES = KILN_CONV_MAX_RANK + 2, MAX_REPEATS = 64 };

/* Only the way that the graph sees the tensor changes. */
static bool transpose(kiln_translation *t, const kiln_region_node *n)
{
    kiln_region_node turned = *n;
    kiln_net_layout from = n->x.layout, *to = &turned.x.layout;
    to->is_channels_last = !from.is_channels_last;
    int perm[MAX_AXES];
    if (!kiln_region_ints(n, "perm", from.rank + 2, -1, perm) || perm[0] != 0 ||
        perm[kiln_channel_axis(*to)] != kiln_channel_axis(from))
        return false;
    for (int axis = 0; axis < from.rank; axis++)
        if (perm[axis + 2 - to->is_channels_last] != axis + 2 - from.is_channels_last)
            return false;
    return kiln_region_give(t, &turned, 0, n->x.tensor);
}

static bool read_padding(const kiln_region_node *n, kiln_conv_spec *window)
{
    int pads[2 * KILN_CONV_MAX_RANK] = {0};
    if (kiln_region_string_is(n, "auto_pad", "NOTSET", "SAME_UPPER"))
        window->padding = KILN_PADDING_SAME_UPPER;
    else if (kiln_region_string_is(n, "auto_pad", "NOTSET", "SAME_LOWER"))
        window->padding = KILN_PADDING_SAME_LOWER;
    else if (!kiln_region_string_is(n, "auto_pad", "NOTSET", "VALID") &&
             !kiln_region_ints(n, "pads", 2 * window->rank, 0, pads))
        return false;
    for (int axis = 0; axis < window->rank; axis++)
        window->pads_before[axis] = pads[axis],
        window->pads_after[axis] = pads[window->rank + axis];
    return true;
}

/* Runtimes differ on a window that holds no pixel, and on the pads of a volume's average, so those
 * are left to them. */
static bool pool(kiln_translation *t, const kiln_region_node *n)
{
    bool is_max = strcmp(n->op_type, "MaxPool") == 0,
         rounds_up = kiln_region_int(n, "ceil_mode", 0);
    kiln_conv_spec window = {.rank = n->x.layout.rank};
    int kernel[KILN_CONV_MAX_RANK];
    if (n->x.layout.is_channels_last || kiln_region_name(n->outputs[1]) ||
        (!is_max && (rounds_up || kiln_net_dtype(t->net, n->x.tensor) != KILN_FLOAT32)) ||
        (rounds_up && !kiln_region_string_is(n, "auto_pad", "NOTSET", "NOTSET")) ||
        !kiln_region_ints(n, "kernel_shape", window.rank, -1, kernel) ||
        !kiln_region_ints(n, "strides", window.rank, 1, window.strides) ||
        !kiln_region_ints(n, "dilations", window.rank, 1, window.dilations) ||
        !read_padding(n, &window))
        return false;
    for (int axis = 0; axis < window.rank; axis++) {
        window.pads_after[axis] += rounds_up ? window.strides[axis] - 1 : 0;
        if (!window.strides[axis] || window.dilations[axis] != 1 ||
            (window.padding && window.strides[axis] > kernel[axis]) ||
            KILN_MAX(window.pads_before[axis], window.pads_after[axis]) >= kernel[axis])
            return false;
    }
    kiln_pool how = is_max                                       ? KILN_POOL_MAX
                    : kiln_region_int(n, "count_include_pad", 0) ? KILN_POOL_AVERAGE_WITH_PADS
                                                                 : KILN_POOL_AVERAGE;
    if (how == KILN_POOL_AVERAGE_WITH_PADS && window.rank == 3)
        return false;
    return kiln_region_give(t, n, 0, kiln_net_pool(t->net, how, &window, kernel, n->x.tensor));
}

/* One that the search left in fp32 would otherwise cut its region in two. */
static bool conv(kiln_translation *t, const kiln_region_node *n)
{
    kiln_tensor constants[KILN_OP_MAX_INPUTS] = {[KILN_PATCH_WEIGHT] = kiln_region_constant(n, 1),
                                                 [KILN_PATCH_BIAS] = kiln_region_constant(n, 2)};
    const kiln_tensor *weight = &constants[KILN_PATCH_WEIGHT];
    kiln_conv_spec window = {.rank = n->x.layout.rank};
    int64_t groups = kiln_region_int(n, "group", 1);
    if (n->x_slot || n->x.layout.is_channels_last || weight->dtype != KILN_FLOAT32 ||
        kiln_net_dtype(t->net, n->x.tensor) != KILN_FLOAT32 || weight->rank != window.rank + 2 ||
        (groups != 1 && (groups != weight->dims[0] || weight->dims[1] != 1)) ||
        groups > INT32_MAX || !read_padding(n, &window) || window.padding)
        return false;
    if (!kiln_region_has_input(n, 2))
        constants[KILN_PATCH_BIAS] =
            (kiln_tensor){KILN_FLOAT32,
                          1,
                          {weight->dims[0]},
                          kiln_arena_alloc(t->arena, (size_t)weight->dims[0], sizeof(float))};

    kiln_op_spec spec = {KILN_FAMILY_PATCH_CONV,
                         .patch = {groups == 1 ? KILN_PATCH_DENSE : KILN_PATCH_DEPTHWISE,
                                   window.rank, .groups = (int)groups}};
    kiln_patch_conv_spec *s = &spec.patch;
    if (!kiln_region_ints(n, "strides", s->rank, 1, s->strides) ||
        !kiln_region_ints(n, "dilations", s->rank, 1, s->dilations))
        return false;
    for (int axis = 0; axis < s->rank; axis++) {
        s->kernel[axis] = (int)KILN_MIN(weight->dims[axis + 2], KILN_PATCH_MAX_KERNEL + 1);
        s->pads_before[axis] = window.pads_before[axis];
        s->pads_after[axis] = window.pads_after[axis];
    }
    kiln_net_signature signature;
    kiln_error unused;
    return constants[KILN_PATCH_BIAS].dtype && kiln_op_family_of(spec.family)->is_valid(&spec) &&
           !kiln_net_conv_signature(&spec, constants, &signature, &unused) &&
           signature.inputs == kiln_net_channels(t->net, n->x.tensor) &&
           kiln_region_give(t, n, 0, kiln_net_conv(t->net, &spec, constants, n->x.tensor, 0));
}

/* It stands before such a convolution, so that the runtime does not round that. */
static bool lone_sum(kiln_translation *t, const kiln_region_node *n)
{
    return n->input_count == 1 && kiln_region_give(t, n, 0, n->x.tensor);
}

static bool give_mean(kiln_translation *t, const kiln_region_node *n)
{
    return kiln_net_dtype(t->net, n->x.tensor) == KILN_FLOAT32 &&
           kiln_region_give(t, n, 0, kiln_net_mean(t->net, n->x.tensor));
}

static bool global_average_pool(kiln_translation *t, const kiln_region_node *n)
{
    return !n->x.layout.is_channels_last && give_mean(t, n);
}

static int64_t from_start(int64_t axis, kiln_net_layout layout)
{
    return axis < 0 ? axis + layout.rank + 2 : axis;
}

static bool reduce_mean(kiln_translation *t, const kiln_region_node *n)
{
    kiln_net_layout layout = n->x.layout;
    kiln_tensor axes = kiln_region_constant(n, 1);
    if (axes.dtype != KILN_INT64 || kiln_tensor_count(&axes) != (size_t)layout.rank ||
        !kiln_region_int(n, "keepdims", 1))
        return false;
    unsigned seen = 0;
    for (size_t i = 0; i < (size_t)layout.rank; i++) {
        int64_t axis =
            from_start(kiln_tensor_get_int(&axes, i), layout) - 2 + layout.is_channels_last;
        seen |= axis >= 0 && axis < layout.rank ? 1U << axis : 0;
    }
    return seen + 1 == 1U << layout.rank && give_mean(t, n);
}

/* How many times Resize enlarges an axis, from its scales or its sizes. */
static double enlargement(const kiln_region_node *n, int axis)
{
    size_t rank = (size_t)n->x.layout.rank + 2;
    kiln_tensor scales = kiln_region_constant(n, 2), sizes = kiln_region_constant(n, 3);
    kiln_tensor x = kiln_ort_declared(n->inputs[0]);
    if (!kiln_region_has_input(n, 3))
        return scales.dtype && kiln_tensor_count(&scales) == rank
                   ? kiln_tensor_get(&scales, (size_t)axis)
                   : NAN;
    return sizes.dtype && kiln_tensor_count(&sizes) == rank && x.rank == (int)rank &&
                   x.dims[axis] > 0 &&
                   kiln_region_string_is(n, "keep_aspect_ratio_policy", "stretch", "stretch")
               ? kiln_tensor_get(&sizes, (size_t)axis) / (double)x.dims[axis]
               : NAN;
}

/* Does place i of the result come from place i / times, rounded down? */
static bool repeats(const kiln_region_node *n, int times)
{
    static const char transform[] = "coordinate_transformation_mode",
                      usual[] = "round_prefer_floor";
    bool rounds = kiln_region_string_is(n, "nearest_mode", usual, usual);
    if (kiln_region_string_is(n, transform, "half_pixel", "asymmetric"))
        return kiln_region_string_is(n, "nearest_mode", usual, "floor") || (rounds && times <= 2);
    return rounds && (kiln_region_string_is(n, transform, "half_pixel", "half_pixel") ||
                      kiln_region_string_is(n, transform, "half_pixel", "pytorch_half_pixel"));
}

static bool resize(kiln_translation *t, const kiln_region_node *n)
{
    kiln_net_layout layout = n->x.layout;
    if (n->x_slot || kiln_region_has(n, "axes") ||
        !kiln_region_string_is(n, "mode", "nearest", "nearest") || enlargement(n, 0) != 1 ||
        enlargement(n, kiln_channel_axis(layout)) != 1)
        return false;
    int times[KILN_CONV_MAX_RANK];
    for (int axis = 0; axis < layout.rank; axis++) {
        double factor = enlargement(n, axis + 2 - layout.is_channels_last);
        if (!(factor >= 1 && factor <= MAX_REPEATS && factor == floor(factor)) ||
            !repeats(n, (int)factor))
            return false;
        times[axis] = (int)factor;
    }
    return kiln_region_give(t, n, 0, kiln_net_repeat(t->net, layout.rank, times, n->x.tensor));
}

static bool is_along_channels(const kiln_region_node *n, int64_t axis)
{
    return from_start(axis, n->x.layout) == kiln_channel_axis(n->x.layout);
}

static bool concat(kiln_translation *t, const kiln_region_node *n)
{
    if (!is_along_channels(n, kiln_region_int(n, "axis", 0)))
        return false;
    int *parts = kiln_arena_alloc(t->arena, n->input_count, sizeof *parts);
    size_t channels = 0;
    for (size_t slot = 0; slot < n->input_count; slot++) {
        parts[slot] = kiln_region_operand(t, n, slot);
        channels += kiln_net_channels(t->net, parts[slot]);
        if (!parts[slot] || channels > INT32_MAX)
            return false;
    }
    return kiln_region_give(t, n, 0, kiln_net_concat(t->net, n->input_count, parts));
}

static bool split(kiln_translation *t, const kiln_region_node *n)
{
    int64_t channels = (int64_t)kiln_net_channels(t->net, n->x.tensor), total = 0;
    kiln_tensor sizes = kiln_region_constant(n, 1);
    bool has_sizes = kiln_region_has_input(n, 1);
    if (n->x_slot || !is_along_channels(n, kiln_region_int(n, "axis", 0)) ||
        (has_sizes && (sizes.dtype != KILN_INT64 || kiln_tensor_count(&sizes) != n->output_count)))
        return false;
    int64_t *counts = kiln_arena_alloc(t->arena, n->output_count, sizeof *counts);
    for (size_t i = 0; i < n->output_count; total += counts[i++]) {
        counts[i] =
            has_sizes ? kiln_tensor_get_int(&sizes, i) : channels / (int64_t)n->output_count;
        if (counts[i] < 1 || counts[i] > channels)
            return false;
    }
    if (total != channels)
        return false;
    for (size_t i = 0, first = 0; i < n->output_count; first += (size_t)counts[i++])
        kiln_region_give(t, n, i, kiln_net_slice(t->net, n->x.tensor, first, (size_t)counts[i]));
    return true;
}

/* Leaves `value` as it is if the input is absent. */
static bool read_index(const kiln_region_node *n, size_t slot, int64_t *value)
{
    kiln_tensor list = kiln_region_constant(n, slot);
    if (!list.dtype || kiln_tensor_count(&list) != 1)
        return !kiln_region_has_input(n, slot);
    *value = kiln_tensor_get_int(&list, 0);
    return true;
}

static int64_t within(int64_t index, int64_t size)
{
    return index < 0 ? KILN_MAX(index + size, 0) : KILN_MIN(index, size);
}

static bool slice(kiln_translation *t, const kiln_region_node *n)
{
    int64_t first = 0, end = 0, axis = 0, step = 1;
    int64_t channels = (int64_t)kiln_net_channels(t->net, n->x.tensor);
    if (n->x_slot || !read_index(n, 1, &first) || !read_index(n, 2, &end) ||
        !read_index(n, 3, &axis) || !read_index(n, 4, &step) || step != 1 ||
        !is_along_channels(n, axis))
        return false;
    first = within(first, channels), end = within(end, channels);
    return first < end &&
           kiln_region_give(
               t, n, 0, kiln_net_slice(t->net, n->x.tensor, (size_t)first, (size_t)(end - first)));
}

const kiln_region_op kiln_spatial_ops[] = {
    {"Transpose", transpose},
    {"Conv", conv},
    {"Sum", lone_sum},
    {"MaxPool", pool},
    {"AveragePool", pool},
    {"GlobalAveragePool", global_average_pool},
    {"ReduceMean", reduce_mean},
    {"Resize", resize},
    {"Concat", concat},
    {"Split", split},
    {"Slice", slice},
    {0},
};
