/* Scales, plain rounding and bias correction. */
#include "passes/linear/int8.h"

#include <math.h>

#include "common/numbers.h"
#include "passes/linear/linear.h"

/* Beyond this many products of a uint8 and an int8, their sum may not fit in 32 bits. */
enum { MAX_DEPTH = INT32_MAX / (255 * 128) };

enum { SAMPLED_RUN = 16 }; /* A cache line of columns. */

/* Compared as integers, magnitudes vectorise, and a NaN is the greatest. */
static float absmax(const float *values, size_t count)
{
    int32_t greatest = 0;
    for (size_t i = 0; i < count; i++)
        greatest = KILN_MAX(greatest, (int32_t)(kiln_float_to_bits(values[i]) & 0x7FFFFFFF));
    return kiln_float_from_bits((uint32_t)greatest);
}

static void sample_columns(kiln_int8_layer *layer, size_t runs)
{
    size_t width = runs * SAMPLED_RUN;
    float *sample = kiln_alloc(layer->depth * width, sizeof *sample);
    for (size_t k = 0; k < layer->depth; k++)
        for (size_t run = 0; run < runs; run++)
            memcpy(sample + k * width + run * SAMPLED_RUN,
                   layer->weight + k * layer->width + run * layer->width / runs,
                   SAMPLED_RUN * sizeof *sample);
    layer->weight = layer->own_weight = sample;
    layer->width = width;
}

static void choose_scales(kiln_int8_layer *layer)
{
    float *restrict scales = layer->scales;
    for (size_t k = 0; k < layer->depth; k++) {
        const float *row = layer->weight + k * layer->width;
        for (size_t j = 0; j < layer->width; j++)
            scales[j] = KILN_MAX(fabsf(row[j]), scales[j]);
    }
    for (size_t j = 0; j < layer->width; j++)
        scales[j] = fmaxf(scales[j], KILN_LEAST_RANGE) / layer->greatest_code;
}

const char *kiln_int8_layer_prepare(const kiln_node *node, const kiln_choice *choice,
                                    const kiln_stats *stats, size_t max_width,
                                    kiln_int8_layer *layer)
{
    const kiln_value *weight = kiln_node_input(node, KILN_LINEAR_WEIGHT);
    const kiln_tensor_stats *input =
        kiln_stats_find(stats, kiln_node_input(node, KILN_LINEAR_X)->name);
    *layer = (kiln_int8_layer){.depth = (size_t)weight->constant->dims[0],
                               .width = (size_t)weight->constant->dims[1],
                               .weight = weight->constant->data,
                               .is_trained = weight->trained_scales != NULL};
    if (input && input->channel_count == layer->depth && input->channel_axis == -1)
        layer->input = input;

    if (layer->depth > MAX_DEPTH)
        return "its sums could overflow 32 bits";
    if (input && input->has_non_finite)
        return "its input holds NaN or infinity";
    if (choice->scaling == KILN_SCALING_STATIC && !layer->input)
        return "its input was not observed";
    if (choice->scaling == KILN_SCALING_NONE || choice->scaling > KILN_SCALING_STATIC)
        return "int8 has no such scaling";

    if (max_width && layer->width > max_width)
        sample_columns(layer, max_width / SAMPLED_RUN);
    if (layer->input && !layer->is_trained && !kiln_linear_shares_weight(node))
        kiln_int8_transform(layer, choice);
    if (!isfinite(absmax(layer->weight, layer->depth * layer->width)))
        return "its weight holds NaN or infinity";

    layer->greatest_code =
        choice->full_range || layer->is_trained ? INT8_MAX : KILN_REDUCED_RANGE_MAX;
    layer->least_code = layer->is_trained ? INT8_MIN : -layer->greatest_code;
    layer->scales = kiln_alloc(layer->width, sizeof(float));
    if (layer->is_trained)
        memcpy(layer->scales, weight->trained_scales, layer->width * sizeof(float));
    else
        choose_scales(layer);
    return NULL;
}

void kiln_int8_layer_free(kiln_int8_layer *layer)
{
    free(layer->own_weight);
    free(layer->smooth);
    free(layer->scales);
}

float kiln_int8_static_scale(const kiln_int8_layer *layer, const kiln_choice *choice,
                             kiln_linear_spec *spec)
{
    /* The histogram is of the tensor as a whole, so it says nothing once that is smoothed. */
    kiln_range range = layer->smooth ? (kiln_range){0} : layer->input->ranges[choice->calibration];
    for (size_t k = 0; k < layer->depth && layer->smooth; k++) {
        range.min = fminf(range.min, layer->input->channel_min[k] * layer->smooth[k]);
        range.max = fmaxf(range.max, layer->input->channel_max[k] * layer->smooth[k]);
    }
    float below = fmaxf(-range.min, 0), above = fmaxf(range.max, KILN_LEAST_RANGE);

    spec->ties_away = choice->ties_away;
    if (choice->bound_max) {
        spec->zero = 0, spec->min = choice->bound_min, spec->max = choice->bound_max;
        return fmaxf(below, above) / (float)choice->bound_max;
    }
    float scale = (below + above) / 255;
    spec->zero = INT8_MIN + (int)rintf(below / scale), spec->min = INT8_MIN, spec->max = INT8_MAX;
    return scale;
}

void kiln_int8_round_nearest(const kiln_int8_layer *layer, int8_t *restrict codes)
{
    const size_t width = layer->width;
    const float least = layer->least_code, greatest = layer->greatest_code, *scales = layer->scales;
    for (size_t k = 0; k < layer->depth; k++) {
        const float *row = layer->weight + k * width;
        for (size_t j = 0; j < width; j++)
            codes[k * width + j] = (int8_t)kiln_int8_nearest(row[j] / scales[j], least, greatest);
    }
}

void kiln_int8_correct_bias(const kiln_int8_layer *layer, const int8_t *codes, float *restrict bias)
{
    const size_t width = layer->width;
    const float *scales = layer->scales;
    float *means = kiln_alloc(layer->depth, sizeof *means);
    kiln_int8_transform_row(layer, layer->input->channel_mean, means);
    for (size_t k = 0; k < layer->depth; k++) {
        const float *row = layer->weight + k * width, mean = means[k];
        for (size_t j = 0; j < width; j++)
            bias[j] += mean * (row[j] - (float)codes[k * width + j] * scales[j]);
    }
    free(means);
}
