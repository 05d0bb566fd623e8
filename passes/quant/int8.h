/* Quantising a weight to int8, with a scale for each output channel, by every method. */
#ifndef KILN_PASSES_QUANT_INT8_H
#define KILN_PASSES_QUANT_INT8_H

#include "common/meter.h"
#include "passes/quant/transform.h"

/* Beyond this many products of a uint8 and an int8, their sum may not fit in 32 bits. */
enum { KILN_INT8_MAX_DEPTH = INT32_MAX / (255 * 128) };

typedef struct {
    kiln_matrix weight;
    const kiln_tensor_stats *seen; /* Of the input, or NULL. */
    kiln_choice choice;
    bool is_estimate; /* A sample of the outputs will do. */

    /* If the input's grid is fixed already, these take the place of smoothing and rotation. */
    bool is_equalised;
    const float *gains; /* From kiln_transform_equalise. */

    /* If not 0, scales are raised where the sums, with the bias in steps of x_scale · scale, would
     * come near the limits of int32. Infinite where the bias stays real. */
    float x_scale;
    const float *trained_scales; /* Or NULL. They are kept, and no method applies. */
} kiln_int8_setup;

/* A layer under one choice, before its weight is rounded. */
typedef struct {
    kiln_int8_setup setup;
    kiln_choice applied; /* Without the methods that the layer cannot have. */
    kiln_transform transform;
    kiln_matrix weight; /* By input, and transformed. */
    bool uses_gptq;
    float least, greatest;
    float *scales;        /* For each output channel. */
    float *column_scales; /* The same, for each of its taps. */
    kiln_arena *arena;    /* The caller's. It holds all of this, and the results. */
} kiln_int8;

typedef struct {
    int8_t *values; /* Laid out as the weight was. */
    float *scales, *bias;
} kiln_int8_weight;

/* Keeps GPTQ's results from one plan to the next, for one model and one set of statistics. */
typedef struct {
    kiln_arena *arena;
    kiln_map values;
    kiln_meter *meter; /* Follows the filling of it. May be NULL. */
} kiln_weight_cache;

kiln_weight_cache *kiln_weight_cache_create(void);
void kiln_weight_cache_destroy(kiln_weight_cache *cache);

kiln_int8 kiln_int8_prepare(kiln_arena *arena, kiln_int8_setup setup);

/* `layer` names it in `cache`, which may be NULL, and which may own the values. */
kiln_int8_weight kiln_int8_quantise(const kiln_int8 *q, kiln_weight_cache *cache,
                                    const char *layer);

/* Does a value exceed ±KILN_REDUCED_RANGE_MAX? */
bool kiln_int8_uses_full_range(const int8_t *values, size_t count);

/* noise.c: the mean squared error of an output, from the weight's rounding and from noise of that
 * variance in v. */
double kiln_int8_noise(const kiln_int8 *q, double input_noise);

/* The steps of quantising. Their values are by input. */

int8_t *kiln_int8_round(const kiln_int8 *q);

/* int8_gptq.c: would a sample of the input's rows be of use, and is there one? */
bool kiln_gptq_suits(const kiln_matrix *w);
bool kiln_gptq_has_rows(const kiln_transform *t);
void kiln_int8_round_by_gptq(const kiln_int8 *q, int8_t *values);

/* bias.c: the layer's bias, plus what rounding took from the output's mean if it is to be
 * corrected. */
float *kiln_int8_bias(const kiln_int8 *q, const int8_t *values);

/* The scales along the row of input channel `c`. */
static inline const float *kiln_int8_row_scales(const kiln_int8 *q, size_t c)
{
    return q->column_scales + c / q->weight.inputs * kiln_matrix_width(&q->weight);
}

/* For hot loops whose lanes never mix, so that every instruction set gives the same bits. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define KILN_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define KILN_VECTORISED
#endif

/* Ties go to even. Adding 1.5 × 2²³ rounds without a call, so loops vectorise. */
static inline float kiln_int8_nearest(float value, float least, float greatest)
{
    value = value < least ? least : value;
    value = value > greatest ? greatest : value;
    return value + 0x1.8p23F - 0x1.8p23F;
}

#endif
