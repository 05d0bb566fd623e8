/* Changes of basis that leave x·W as it is, and make both of its operands easier to round.
 *
 * Smoothing scales each channel of x, and the matching row of W the other way (SmoothQuant). That
 * only moves loudness from one to the other. Rotation then mixes each block of channels by a
 * Hadamard matrix, so that a loud one spreads over its whole block, whichever it is in that row. */
#include <math.h>

#include "common/random.h"
#include "kernels/quantise/hadamard.h"
#include "passes/linear/int8.h"

/* A quiet channel is taken to be at least this share of the mean one, so that a channel which the
 * samples hardly used cannot swamp the rest when it wakes. */
static const float least_input_share = 1.0F / 8, least_weight_share = 1.0F / 128;

/* Without rotation the extremes set the step. With it, the powers do. */
static float input_size(const kiln_int8_layer *layer, size_t k)
{
    const kiln_tensor_stats *x = layer->input;
    return layer->rotation ? x->channel_rms[k] : fmaxf(-x->channel_min[k], x->channel_max[k]);
}

static float weight_size(const kiln_int8_layer *layer, size_t k)
{
    const float *row = layer->weight + k * layer->width;
    float size = 0;
    for (size_t j = 0; j < layer->width; j++)
        size = layer->rotation ? size + row[j] * row[j] : KILN_MAX(size, fabsf(row[j]));
    return layer->rotation ? sqrtf(size) : size;
}

/* A channel's input is divided by input^alpha / weight^(1 − alpha). */
static void choose_smoothing(kiln_int8_layer *layer, float alpha)
{
    float mean_input = KILN_LEAST_RANGE, mean_weight = KILN_LEAST_RANGE;
    for (size_t k = 0; k < layer->depth; k++) {
        layer->smooth[k] = weight_size(layer, k);
        mean_input += input_size(layer, k) / (float)layer->depth;
        mean_weight += layer->smooth[k] / (float)layer->depth;
    }
    for (size_t k = 0; k < layer->depth; k++) {
        float input = fmaxf(input_size(layer, k) / mean_input, least_input_share);
        float weight = fmaxf(layer->smooth[k] / mean_weight, least_weight_share);
        layer->smooth[k] = powf(weight, 1 - alpha) / powf(input, alpha);
    }
}

/* Channels that mostly share a sign, as after GELU, would otherwise pile up in one. */
static void scatter_signs(kiln_int8_layer *layer)
{
    kiln_random random = {0};
    for (size_t k = 0; k < layer->depth; k++)
        if (kiln_random_below(&random, 2))
            layer->smooth[k] = -layer->smooth[k];
}

/* H·H is `rotation` times the identity, so the weight takes H / rotation. */
static void transform_weight(kiln_int8_layer *layer)
{
    const size_t width = layer->width, block = KILN_MAX(layer->rotation, 1);
    float *changed =
        layer->own_weight ? layer->own_weight : kiln_alloc(layer->depth * width, sizeof *changed);
    for (size_t first = 0; first < layer->depth; first += block) {
        for (size_t k = first; k < first + block; k++) {
            float gain = 1 / (layer->smooth[k] * (float)block);
            for (size_t j = 0; j < width; j++)
                changed[k * width + j] = layer->weight[k * width + j] * gain;
        }
        kiln_hadamard(changed + first * width, block, width);
    }
    layer->weight = layer->own_weight = changed;
}

void kiln_int8_transform(kiln_int8_layer *layer, const kiln_choice *choice)
{
    if (choice->scaling != KILN_SCALING_STATIC &&
        kiln_rotation_fits(choice->rotation, layer->depth))
        layer->rotation = (size_t)choice->rotation;
    if (!layer->rotation && choice->smoothing == 0)
        return;
    layer->smooth = kiln_alloc(layer->depth, sizeof(float));
    for (size_t k = 0; k < layer->depth; k++)
        layer->smooth[k] = 1;
    if (choice->smoothing > 0)
        choose_smoothing(layer, choice->smoothing);
    if (layer->rotation)
        scatter_signs(layer);
    transform_weight(layer);
}

void kiln_int8_transform_row(const kiln_int8_layer *layer, const float *x, float *v)
{
    for (size_t k = 0; k < layer->depth; k++)
        v[k] = layer->smooth ? x[k] * layer->smooth[k] : x[k];
    for (size_t k = 0; layer->rotation && k < layer->depth; k += layer->rotation)
        kiln_hadamard(v + k, layer->rotation, 1);
}

void kiln_int8_channel_powers(const kiln_int8_layer *layer, bool centred, float *powers)
{
    const size_t block = KILN_MAX(layer->rotation, 1);
    for (size_t first = 0; first < layer->depth; first += block) {
        float sum = 0;
        for (size_t k = first; k < first + block; k++) {
            float rms = layer->input->channel_rms[k], gain = layer->smooth ? layer->smooth[k] : 1;
            float mean = centred ? layer->input->channel_mean[k] : 0;
            sum += fmaxf(rms * rms - mean * mean, 0) * gain * gain;
        }
        for (size_t k = first; k < first + block; k++)
            powers[k] = sum;
    }
}
