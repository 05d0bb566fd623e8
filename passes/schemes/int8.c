#include "passes/schemes/int8.h"

#include <math.h>

#include "passes/conv/conv.h"

/* A method that costs time in every run must cut the error to this share to be taken. */
static const double costly_method_share = 0.9, rotation_share = 0.96;

/* Of the time that int8 saves, the share left with full-range weights on a CPU. */
static const double full_range_time_saved = 0.4;

/* About what clipping adds to the squared error of Gaussian channels, times the rows seen. */
static const double clipped_power = 0.1;

double kiln_integer_estimate(const kiln_layer *layer, const kiln_choice *choice,
                             const kiln_stats *stats)
{
    return layer->kind == KILN_LAYER_CONV ? kiln_conv_estimate_error(layer->node, choice, stats)
                                          : kiln_linear_estimate_error(layer->node, choice, stats);
}

void kiln_int8_use_full_range(kiln_choice *choice)
{
    choice->full_range = true;
}

/* How many rows or pixels the statistics of the layer's input come from. */
static double rows_seen(const kiln_query *q)
{
    const kiln_tensor *weight = kiln_layer_weight(&q->layer)->constant;
    return weight ? q->macs * (double)q->sample_count / (double)kiln_tensor_count(weight)
                  : INFINITY;
}

/* Smoothing stretches every channel's extremes toward the ends of a static range. A new row passes
 * those of n others with a chance of 2 / n and is clipped, which the same rows cannot show. */
static double noise_of(const kiln_query *q, const kiln_choice *choice)
{
    bool clips = choice->scaling == KILN_SCALING_STATIC && choice->smoothing > 0;
    return kiln_query_noise(q, choice) + (clips ? clipped_power / rows_seen(q) : 0);
}

/* Takes `choice` if its error is under `share` of the best so far. */
static void consider(const kiln_query *q, kiln_candidate *best, kiln_choice choice, double share)
{
    double noise = noise_of(q, &choice);
    if (noise < best->noise * share * share)
        best->choice = choice, best->noise = noise;
}

static size_t input_channels(const kiln_layer *layer)
{
    return (size_t)kiln_value_dim(kiln_layer_weight(layer), layer->kind == KILN_LAYER_CONV);
}

/* The extremes of a few rows are no guide to those of the next, and smoothing by them does harm
 * that the same rows cannot show. Rotation needs none. */
static bool must_rotate_to_smooth(const kiln_query *q)
{
    enum { LEAST_ROWS = 32 };
    if (q->layer.kind != KILN_LAYER_LINEAR || q->forced & KILN_METHOD_SMOOTH ||
        q->forbidden & KILN_METHOD_ROTATE ||
        !kiln_rotation_fits(KILN_MIN_ROTATION, input_channels(&q->layer)))
        return false;
    return rows_seen(q) < LEAST_ROWS;
}

static void choose_calibration(const kiln_query *q, kiln_candidate *best)
{
    if (q->forced & KILN_METHOD_CALIBRATION || best->choice.scaling != KILN_SCALING_STATIC)
        return;
    for (kiln_choice choice = best->choice; ++choice.calibration < KILN_CALIBRATION_COUNT;)
        consider(q, best, choice, 1);
}

static void choose_smoothing(const kiln_query *q, kiln_candidate *best)
{
    static const float alphas[] = {0.3F, 0.5F, 0.65F, 0.8F};
    if (q->forbidden & KILN_METHOD_SMOOTH ||
        (best->choice.scaling != KILN_SCALING_STATIC && must_rotate_to_smooth(q)))
        return;
    kiln_candidate smoothed = *best;
    smoothed.noise = INFINITY;
    for (size_t i = 0; i < KILN_COUNT(alphas); i++) {
        kiln_choice choice = best->choice;
        choice.smoothing = alphas[i];
        consider(q, &smoothed, choice, 1);
    }
    if (isfinite(smoothed.noise) &&
        (q->forced & KILN_METHOD_SMOOTH || smoothed.noise < best->noise * costly_method_share))
        *best = smoothed;
}

/* On the stock runtime a rotation costs in proportion to its size, so the smaller goes first: 32,
 * which is cheap, and then the longest that fits. */
static void choose_rotation(const kiln_query *q, kiln_choice choice, kiln_candidate *best)
{
    if (!kiln_query_wants(q, KILN_METHOD_ROTATE, KILN_EFFORT_COSTLY) ||
        choice.scaling == KILN_SCALING_STATIC)
        return;
    size_t channels = input_channels(&q->layer);
    choice.smoothing = q->forbidden & KILN_METHOD_SMOOTH ? 0 : 0.5F;
    for (choice.rotation = KILN_MIN_ROTATION; choice.rotation <= KILN_MAX_ROTATION;
         choice.rotation *= 2) {
        bool is_owed = q->forced & KILN_METHOD_ROTATE && !best->choice.rotation;
        if (kiln_rotation_fits(choice.rotation, channels) &&
            (choice.rotation == 32 || !kiln_rotation_fits(2 * choice.rotation, channels)))
            consider(q, best, choice, is_owed ? INFINITY : rotation_share);
    }
}

static bool may_become_affine(const kiln_query *q, const kiln_choice *choice)
{
    return choice->scaling == KILN_SCALING_ROW && !(q->forced & KILN_METHOD_SCALINGS);
}

/* It then costs only where the file runs without the provider, or on an older processor. */
static bool affords_full_range(const kiln_query *q)
{
    return q->effort >= KILN_EFFORT_COSTLY && q->layer.kind == KILN_LAYER_CONV &&
           q->scheme->make_safer && q->policy->has_dot_product;
}

void kiln_int8_candidates(const kiln_query *q, kiln_scaling scaling, kiln_candidates *candidates)
{
    const kiln_overrides *overrides = &q->policy->overrides;
    kiln_choice start = {
        .precision = KILN_PRECISION_INT8,
        .scaling = scaling,
        .full_range = affords_full_range(q),
        .calibration = q->forced & KILN_METHOD_CALIBRATION ? overrides->calibration : 0,
        .correct_bias = kiln_query_wants(q, KILN_METHOD_CORRECT_BIAS, KILN_EFFORT_PLAIN),
        .gptq = kiln_query_wants(q, KILN_METHOD_GPTQ, KILN_EFFORT_FITTED),
        .ties_away = q->forced & KILN_METHOD_TIES_AWAY};
    if (q->forced & KILN_METHOD_BOUNDS)
        start.bound_min = overrides->bound_min, start.bound_max = overrides->bound_max;

    kiln_candidate best = {start, noise_of(q, &start), .weight_bits = 8, .time_saved = 1};
    choose_calibration(q, &best);
    choose_smoothing(q, &best);
    if (may_become_affine(q, &start) && q->effort >= KILN_EFFORT_COSTLY) {
        kiln_choice affine = best.choice;
        affine.scaling = KILN_SCALING_ROW_AFFINE;
        consider(q, &best, affine, costly_method_share);
    }
    choose_rotation(q, start, &best);
    kiln_int8_add_both_ranges(q, best, candidates);
}

void kiln_int8_add_both_ranges(const kiln_query *q, kiln_candidate best,
                               kiln_candidates *candidates)
{
    kiln_candidates_add(candidates, q, best);
    if (!q->scheme->make_safer || best.choice.full_range)
        return;
    q->scheme->make_safer(&best.choice);
    best.noise = noise_of(q, &best.choice);
    best.time_saved = q->policy->device == KILN_DEVICE_CPU ? full_range_time_saved : 1;
    kiln_candidates_add(candidates, q, best);
}

size_t kiln_int8_alternatives(const kiln_query *q, const kiln_choice *choice, kiln_choice *others)
{
    static const float alphas[KILN_MAX_ALTERNATIVES] = {0.9F, 0.75F, 0.5F, 0};
    bool is_static = choice->scaling == KILN_SCALING_STATIC;
    size_t count = 0;
    for (size_t i = 0; i < KILN_MAX_ALTERNATIVES; i++) {
        kiln_choice other = *choice;
        if (is_static && !(q->forced & KILN_METHOD_CALIBRATION))
            other.calibration = (kiln_calibration)(i % KILN_CALIBRATION_COUNT);
        if (may_become_affine(q, choice) && !choice->rotation)
            other.scaling = KILN_SCALING_ROW_AFFINE;
        if (!is_static && !((q->forced | q->forbidden) & KILN_METHOD_SMOOTH) &&
            (choice->rotation || !must_rotate_to_smooth(q)))
            other.smoothing = alphas[i];
        if (!kiln_choice_equal(&other, count ? &others[count - 1] : choice))
            others[count++] = other;
    }
    return count;
}
