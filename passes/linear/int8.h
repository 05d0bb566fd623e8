/* The arithmetic of lowering a linear layer to int8. */
#ifndef KILN_PASSES_LINEAR_INT8_H
#define KILN_PASSES_LINEAR_INT8_H

#include "passes/plan.h"

enum { KILN_MAX_SPARED = 8 };

/* A layer under one choice, before its weight is rounded. Release with kiln_int8_layer_free. */
typedef struct {
    size_t depth, width; /* K and N. */
    const float *weight;
    const kiln_tensor_stats *input; /* NULL unless its channels were observed. */

    bool is_trained, is_smoothed;
    float *smooth; /* [K]: the input is multiplied by it, and the weight divided. */
    float *scales; /* [N] */
    float least_code, greatest_code;

    /* The channels that stay in fp32. `weight` is then `rest`, a copy with zeros in their rows. */
    size_t spared_count;
    int64_t spared[KILN_MAX_SPARED];
    float *rest;
} kiln_int8_layer;

/* Returns NULL, or why the layer cannot be lowered. */
const char *kiln_int8_layer_prepare(const kiln_node *node, const kiln_choice *choice,
                                    const kiln_stats *stats, kiln_int8_layer *layer);
void kiln_int8_layer_free(kiln_int8_layer *layer);

/* The variance of an input channel, or its mean square if the mean is not corrected for. */
float kiln_int8_channel_power(const kiln_int8_layer *layer, size_t k, bool corrects_bias);

/* The scale, zero point and bounds for KILN_SCALING_STATIC. Needs `layer->input`. */
float kiln_int8_static_scale(const kiln_int8_layer *layer, const kiln_choice *choice,
                             kiln_linear_spec *spec);

void kiln_int8_round_nearest(const kiln_int8_layer *layer, int8_t *codes);

/* Is there a sample of the input's rows, which the next function needs? */
bool kiln_int8_can_compensate(const kiln_int8_layer *layer);
void kiln_int8_round_compensating(const kiln_int8_layer *layer, bool corrects_bias, int8_t *codes);

/* Adds to `bias` what rounding to `codes` took from the output's mean. Needs `layer->input`. */
void kiln_int8_correct_bias(const kiln_int8_layer *layer, const int8_t *codes, float *bias);

/* The nearest code, ties to even. Adding 1.5 × 2²³ rounds without a call, so loops vectorise. */
static inline float kiln_int8_nearest(float value, float least, float greatest)
{
    value = value < least ? least : value;
    value = value > greatest ? greatest : value;
    return value + 0x1.8p23F - 0x1.8p23F;
}

#endif
