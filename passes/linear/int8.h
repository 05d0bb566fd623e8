/* The arithmetic of lowering a linear layer to int8. */
#ifndef KILN_PASSES_LINEAR_INT8_H
#define KILN_PASSES_LINEAR_INT8_H

#include "passes/plan.h"

/* A layer under one choice, before its weight is rounded. Release with kiln_int8_layer_free. */
typedef struct {
    size_t depth, width;            /* K and N. */
    const kiln_tensor_stats *input; /* Of x. NULL unless its channels were observed. */
    bool is_trained;

    /* What is rounded is v and `weight`, whose product is x·W. kernels/ops/linear.h defines v. */
    const float *weight;
    float *own_weight; /* The same, if it is a copy. */
    float *smooth;     /* [K], or NULL if v is x. */
    size_t rotation;

    float *scales; /* [N] */
    float least_code, greatest_code;
} kiln_int8_layer;

/* Returns NULL, or why the layer cannot be lowered. With a `max_width`, the layer may get only a
 * sample of the weight's columns, which serves for estimates. */
const char *kiln_int8_layer_prepare(const kiln_node *node, const kiln_choice *choice,
                                    const kiln_stats *stats, size_t max_width,
                                    kiln_int8_layer *layer);
void kiln_int8_layer_free(kiln_int8_layer *layer);

void kiln_int8_round_nearest(const kiln_int8_layer *layer, int8_t *codes);

/* The functions from here on need `layer->input`. */

/* The scale, zero point and bounds for KILN_SCALING_STATIC. */
float kiln_int8_static_scale(const kiln_int8_layer *layer, const kiln_choice *choice,
                             kiln_linear_spec *spec);

/* Adds to `bias` what rounding to `codes` took from the output's mean. */
void kiln_int8_correct_bias(const kiln_int8_layer *layer, const int8_t *codes, float *bias);

/* transform.c */

/* Sets `smooth` and `rotation`, and changes `weight` to match. */
void kiln_int8_transform(kiln_int8_layer *layer, const kiln_choice *choice);
void kiln_int8_transform_row(const kiln_int8_layer *layer, const float *x, float *v);

/* The variance or mean square of each channel of v, taking those of x to be independent. */
void kiln_int8_channel_powers(const kiln_int8_layer *layer, bool centred, float *powers);

/* compensate.c */

/* Is there a sample of the input's rows, which the next function needs? */
bool kiln_int8_can_compensate(const kiln_int8_layer *layer);
void kiln_int8_round_compensating(const kiln_int8_layer *layer, bool corrects_bias, int8_t *codes);

/* The nearest code, ties to even. Adding 1.5 × 2²³ rounds without a call, so loops vectorise. */
static inline float kiln_int8_nearest(float value, float least, float greatest)
{
    value = value < least ? least : value;
    value = value > greatest ? greatest : value;
    return value + 0x1.8p23F - 0x1.8p23F;
}

#endif
