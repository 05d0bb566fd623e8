/* The standard ops that become maps. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "kernels/cpu/regions/translate.h"

static bool is_float(const kiln_translation *t, const kiln_region_node *n)
{
    return kiln_net_dtype(t->net, n->x.tensor) == KILN_FLOAT32;
}

static bool give_map(kiln_translation *t, const kiln_region_node *n, kiln_elementwise map)
{
    return kiln_region_give(t, n, 0, kiln_net_map(t->net, map, n->x.tensor, 0));
}

/* Leaves `value` as it is if the input is absent. */
static bool read_scalar(const kiln_region_node *n, size_t slot, kiln_dtype dtype, float *value)
{
    if (!kiln_region_has_input(n, slot))
        return true;
    kiln_tensor constant = kiln_region_constant(n, slot);
    if (constant.dtype != dtype || constant.rank > 1 || kiln_tensor_count(&constant) != 1)
        return false;
    *value = (float)kiln_tensor_get(&constant, 0);
    return !isnan(*value);
}

/* The scale is such that its ratio to another is finite. */
static bool read_grid(const kiln_region_node *n, kiln_byte_grid *grid)
{
    float scale = 0, zero = 0;
    bool is_read = n->x_slot == 0 && read_scalar(n, 1, KILN_FLOAT32, &scale) &&
                   read_scalar(n, 2, KILN_UINT8, &zero);
    *grid = (kiln_byte_grid){scale, (int)zero};
    return is_read && scale > 1e-15F && scale < 1e15F && !kiln_region_int(n, "block_size", 0) &&
           !kiln_region_int(n, "precision", 0);
}

static bool gives(const kiln_region_node *n, kiln_dtype dtype)
{
    int64_t given = kiln_region_int(n, "output_dtype", 0);
    return !given || given == dtype;
}

static bool quantise(kiln_translation *t, const kiln_region_node *n)
{
    kiln_elementwise map = {0};
    return is_float(t, n) && read_grid(n, &map.result) && gives(n, KILN_UINT8) &&
           give_map(t, n, map);
}

static bool dequantise(kiln_translation *t, const kiln_region_node *n)
{
    kiln_elementwise map = {0};
    return !is_float(t, n) && read_grid(n, &map.operands[0]) && gives(n, KILN_FLOAT32) &&
           give_map(t, n, map);
}

static bool is_named(const kiln_region_node *n, const char *op_type)
{
    return strcmp(n->op_type, op_type) == 0;
}

/* Is it one value, or one for each channel of x? */
static bool goes_by_channel(const kiln_tensor *constant, kiln_net_layout layout, size_t channels)
{
    int axis = kiln_channel_axis(layout) - (layout.rank + 2 - constant->rank);
    size_t count = kiln_tensor_count(constant);
    return constant->dtype == KILN_FLOAT32 && constant->rank <= layout.rank + 2 &&
           (count == 1 ||
            (count == channels && axis >= 0 && constant->dims[axis] == (int64_t)channels));
}

/* Room for an affine map: the gains, and then the shifts. */
static float *new_affine(kiln_translation *t, size_t channels, kiln_affine_map *map)
{
    float *gain = kiln_arena_alloc(t->arena, 2 * channels, sizeof *gain);
    *map = (kiln_affine_map){gain, gain + channels};
    return gain;
}

static bool with_constant(kiln_translation *t, const kiln_region_node *n, const kiln_tensor *other)
{
    size_t channels = kiln_net_channels(t->net, n->x.tensor);
    if (!goes_by_channel(other, n->x.layout, channels) || (is_named(n, "Div") && n->x_slot))
        return false;
    kiln_elementwise map = {0};
    float *gain = new_affine(t, channels, &map.before), *shift = gain + channels;
    for (size_t c = 0; c < channels; c++) {
        float value = ((const float *)other->data)[c % kiln_tensor_count(other)];
        if (is_named(n, "Add"))
            gain[c] = 1, shift[c] = value;
        else if (is_named(n, "Sub"))
            gain[c] = n->x_slot ? -1 : 1, shift[c] = n->x_slot ? value : -value;
        else
            gain[c] = is_named(n, "Mul") ? value : 1 / value;
        if (is_named(n, "Div") && !isnormal(gain[c]))
            return false;
    }
    return give_map(t, n, map);
}

static bool arithmetic(kiln_translation *t, const kiln_region_node *n)
{
    if (!is_float(t, n) || n->input_count != 2)
        return false;
    kiln_tensor constant = kiln_region_constant(n, 1 - n->x_slot);
    if (constant.dtype)
        return with_constant(t, n, &constant);
    if (!is_named(n, "Add") && !is_named(n, "Mul"))
        return false;
    int other = kiln_region_operand(t, n, 1 - n->x_slot);
    kiln_elementwise map = {.combine =
                                is_named(n, "Add") ? KILN_COMBINE_ADD : KILN_COMBINE_MULTIPLY};
    return other && kiln_net_channels(t->net, other) == kiln_net_channels(t->net, n->x.tensor) &&
           kiln_region_give(t, n, 0, kiln_net_map(t->net, map, n->x.tensor, other));
}

static bool clip(kiln_translation *t, const kiln_region_node *n)
{
    kiln_dtype dtype = kiln_net_dtype(t->net, n->x.tensor);
    kiln_elementwise map = {.function = KILN_FUNCTION_CLAMP,
                            .low = is_float(t, n) ? -FLT_MAX : 0,
                            .high = is_float(t, n) ? FLT_MAX : UINT8_MAX};
    if (n->x_slot || !read_scalar(n, 1, dtype, &map.low) || !read_scalar(n, 2, dtype, &map.high))
        return false;
    if (is_float(t, n))
        return give_map(t, n, map);
    return kiln_region_give(
        t, n, 0, kiln_net_clamp_bytes(t->net, n->x.tensor, (uint8_t)map.low, (uint8_t)map.high));
}

static bool relu(kiln_translation *t, const kiln_region_node *n)
{
    return is_float(t, n) &&
           give_map(t, n, (kiln_elementwise){.function = KILN_FUNCTION_CLAMP, .high = INFINITY});
}

static bool leaky_relu(kiln_translation *t, const kiln_region_node *n)
{
    return is_float(t, n) &&
           give_map(t, n,
                    (kiln_elementwise){.function = KILN_FUNCTION_LEAKY,
                                       .slope = kiln_region_float(n, "alpha", 0.01F)});
}

static bool sigmoid(kiln_translation *t, const kiln_region_node *n)
{
    return is_float(t, n) && give_map(t, n, (kiln_elementwise){.function = KILN_FUNCTION_SIGMOID});
}

static bool hard_swish(kiln_translation *t, const kiln_region_node *n)
{
    return is_float(t, n) &&
           give_map(t, n, (kiln_elementwise){.function = KILN_FUNCTION_HARD_SWISH});
}

static bool hard_sigmoid(kiln_translation *t, const kiln_region_node *n)
{
    size_t channels = kiln_net_channels(t->net, n->x.tensor);
    kiln_elementwise map = {.function = KILN_FUNCTION_CLAMP, .low = 0, .high = 1};
    float *gain = new_affine(t, channels, &map.before);
    float alpha = kiln_region_float(n, "alpha", 0.2F), beta = kiln_region_float(n, "beta", 0.5F);
    for (size_t c = 0; c < channels; c++)
        gain[c] = alpha, gain[channels + c] = beta;
    return is_float(t, n) && give_map(t, n, map);
}

static bool identity(kiln_translation *t, const kiln_region_node *n)
{
    return kiln_region_give(t, n, 0, n->x.tensor);
}

const kiln_region_op kiln_elementwise_ops[] = {
    {"QuantizeLinear", quantise},
    {"DequantizeLinear", dequantise},
    {"Add", arithmetic},
    {"Sub", arithmetic},
    {"Mul", arithmetic},
    {"Div", arithmetic},
    {"Clip", clip},
    {"Relu", relu},
    {"LeakyRelu", leaky_relu},
    {"Sigmoid", sigmoid},
    {"HardSigmoid", hard_sigmoid},
    {"HardSwish", hard_swish},
    {"Identity", identity},
    {0},
};
