/* Scales, smoothing, plain rounding and bias correction. */
#include "passes/linear/int8.h"

#include <math.h>

#include "common/numbers.h"
#include "passes/linear/linear.h"

/* Beyond this many products of a uint8 and an int8, their sum may not fit in 32 bits. */
enum { MAX_DEPTH = INT32_MAX / (255 * 128) };

/* A quiet channel is taken to be at least this share of the mean one, so that a channel which the
 * samples hardly used cannot swamp the rest when it wakes. */
static const float least_input_share = 1.0F / 8, least_weight_share = 1.0F / 128;

/* The factor that takes a spared channel out of the int8 product. Not 0, as it is also divided by.
 */
static const float silence = 0x1p-40F;

/* Compared as integers, magnitudes vectorise, and a NaN is the greatest. */
static float absmax(const float *values, size_t count)
{
    int32_t greatest = 0;
    for (size_t i = 0; i < count; i++)
        greatest = KILN_MAX(greatest, (int32_t)(kiln_float_to_bits(values[i]) & 0x7FFFFFFF));
    return kiln_float_from_bits((uint32_t)greatest);
}

static float input_absmax(const kiln_int8_layer *layer, size_t k)
{
    return fmaxf(fabsf(layer->input->channel_min[k]), fabsf(layer->input->channel_max[k]));
}

/* SmoothQuant: a channel's input is divided by input^alpha / weight^(1 − alpha). `smooth` holds
 * each weight row's absmax on entry. */
static void choose_smoothing(kiln_int8_layer *layer, float alpha)
{
    float mean_input = KILN_LEAST_RANGE, mean_weight = KILN_LEAST_RANGE;
    for (size_t k = 0; k < layer->depth; k++) {
        mean_input += input_absmax(layer, k) / (float)layer->depth;
        mean_weight += layer->smooth[k] / (float)layer->depth;
    }
    for (size_t k = 0; k < layer->depth; k++) {
        float input = fmaxf(input_absmax(layer, k) / mean_input, least_input_share);
        float weight = fmaxf(layer->smooth[k] / mean_weight, least_weight_share);
        layer->smooth[k] = powf(weight, 1 - alpha) / powf(input, alpha);
    }
}

/* A channel that is loud in both input and weight is beyond smoothing, which only moves loudness
 * from one to the other. `smooth` holds each weight row's absmax, and gets 0 for those taken. */
static void choose_spared(kiln_int8_layer *layer, size_t count)
{
    size_t size_bytes = layer->depth * layer->width * sizeof(float);
    layer->weight = layer->rest = memcpy(kiln_alloc(size_bytes, 1), layer->weight, size_bytes);
    while (layer->spared_count < count) {
        size_t loudest = 0;
        for (size_t k = 1; k < layer->depth; k++)
            if (input_absmax(layer, k) * layer->smooth[k] >
                input_absmax(layer, loudest) * layer->smooth[loudest])
                loudest = k;
        if (layer->smooth[loudest] == 0)
            break;
        layer->smooth[loudest] = 0;
        layer->spared[layer->spared_count++] = (int64_t)loudest;
        memset(layer->rest + loudest * layer->width, 0, layer->width * sizeof(float));
    }
}

static void choose_scales(kiln_int8_layer *layer)
{
    float *restrict scales = layer->scales;
    for (size_t k = 0; k < layer->depth; k++) {
        const float *row = layer->weight + k * layer->width;
        float gain = 1 / layer->smooth[k];
        for (size_t j = 0; j < layer->width; j++)
            scales[j] = KILN_MAX(fabsf(row[j] * gain), scales[j]);
    }
    for (size_t j = 0; j < layer->width; j++)
        scales[j] = fmaxf(scales[j], KILN_LEAST_RANGE) / layer->greatest_code;
}

/* The spared channels' product arrives as the residual, which is added after the activation. */
bool kiln_linear_can_spare(const kiln_node *node)
{
    enum { LEAST_DEPTH = 32 * KILN_MAX_SPARED }; /* So that it is a small part of the work. */
    return node->fused->linear.activation == KILN_ACTIVATION_NONE &&
           kiln_value_dim(kiln_node_input(node, KILN_LINEAR_WEIGHT), 0) >= LEAST_DEPTH;
}

const char *kiln_int8_layer_prepare(const kiln_node *node, const kiln_choice *choice,
                                    const kiln_stats *stats, kiln_int8_layer *layer)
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
    layer->smooth = kiln_alloc(layer->depth, sizeof(float));
    layer->scales = kiln_alloc(layer->width, sizeof(float));

    if (layer->depth > MAX_DEPTH)
        return "its sums could overflow 32 bits";
    if (input && input->has_non_finite)
        return "its input holds NaN or infinity";
    if (choice->scaling == KILN_SCALING_STATIC && !layer->input)
        return "its input was not observed";
    if (choice->scaling == KILN_SCALING_NONE || choice->scaling > KILN_SCALING_STATIC)
        return "int8 has no such scaling";
    for (size_t k = 0; k < layer->depth; k++)
        if (!isfinite(layer->smooth[k] = absmax(layer->weight + k * layer->width, layer->width)))
            return "its weight holds NaN or infinity";

    bool may_change = layer->input && !layer->is_trained && !kiln_linear_shares_weight(node);
    if (may_change && choice->spared > 0 && kiln_linear_can_spare(node))
        choose_spared(layer, KILN_MIN((size_t)choice->spared, KILN_MAX_SPARED));
    layer->is_smoothed = may_change && (choice->smoothing > 0 || layer->spared_count);
    if (may_change && choice->smoothing > 0)
        choose_smoothing(layer, choice->smoothing);
    else
        for (size_t k = 0; k < layer->depth; k++)
            layer->smooth[k] = 1;
    for (size_t i = 0; i < layer->spared_count; i++)
        layer->smooth[layer->spared[i]] = silence;

    layer->greatest_code = choice->wide || layer->is_trained ? INT8_MAX : KILN_NARROW_WEIGHT_MAX;
    layer->least_code = layer->is_trained ? INT8_MIN : -layer->greatest_code;
    if (layer->is_trained)
        memcpy(layer->scales, weight->trained_scales, layer->width * sizeof(float));
    else
        choose_scales(layer);
    return NULL;
}

void kiln_int8_layer_free(kiln_int8_layer *layer)
{
    free(layer->rest);
    free(layer->smooth);
    free(layer->scales);
}

float kiln_int8_channel_power(const kiln_int8_layer *layer, size_t k, bool corrects_bias)
{
    float rms = layer->input->channel_rms[k],
          mean = corrects_bias ? layer->input->channel_mean[k] : 0;
    return fmaxf(rms * rms - mean * mean, 0) * layer->smooth[k] * layer->smooth[k];
}

float kiln_int8_static_scale(const kiln_int8_layer *layer, const kiln_choice *choice,
                             kiln_linear_spec *spec)
{
    /* The histogram is of the tensor as a whole, so it says nothing once that is smoothed. */
    kiln_range range =
        layer->is_smoothed ? (kiln_range){0} : layer->input->ranges[choice->calibration];
    for (size_t k = 0; k < layer->depth && layer->is_smoothed; k++) {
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
        const float *row = layer->weight + k * width, smooth = layer->smooth[k];
        for (size_t j = 0; j < width; j++)
            codes[k * width + j] =
                (int8_t)kiln_int8_nearest(row[j] / (smooth * scales[j]), least, greatest);
    }
}

void kiln_int8_correct_bias(const kiln_int8_layer *layer, const int8_t *codes, float *restrict bias)
{
    const size_t width = layer->width;
    const float *scales = layer->scales;
    for (size_t k = 0; k < layer->depth; k++) {
        const float *row = layer->weight + k * width;
        float mean = layer->input->channel_mean[k], smooth = layer->smooth[k];
        for (size_t j = 0; j < width; j++)
            bias[j] += mean * (row[j] - (float)codes[k * width + j] * scales[j] * smooth);
    }
}
