#include "passes/quant/int8.h"

#include <inttypes.h>

#include "common/fingerprint.h"

/* Rounding can double a sum of products, and correcting the bias can add as much again. */
#define SUM_LIMIT 0x1p29

static void choose_scales(kiln_int8 *q)
{
    const kiln_matrix *w = &q->weight;
    const size_t width = kiln_matrix_width(w), columns = w->outputs * w->taps;
    const float x_scale = q->setup.x_scale, *trained = q->setup.trained_scales;
    float *peaks = q->column_scales = kiln_arena_alloc(q->arena, columns, sizeof(float));
    double *sums = kiln_arena_alloc(q->arena, columns, sizeof *sums);
    for (size_t c = 0; c < q->transform.depth; c++) {
        const float *row = w->data + c * width;
        const size_t first = c / w->inputs * width;
        for (size_t j = 0; j < width; j++)
            peaks[first + j] = KILN_MAX(fabsf(row[j]), peaks[first + j]);
        for (size_t j = 0; x_scale > 0 && j < width; j++)
            sums[first + j] += fabsf(row[j]);
    }

    q->scales = kiln_arena_alloc(q->arena, w->outputs, sizeof(float));
    for (size_t m = 0; m < w->outputs; m++) {
        float scale =
            fmaxf(kiln_absmax(peaks + m * w->taps, w->taps), KILN_LEAST_RANGE) / q->greatest;
        if (x_scale > 0) {
            double largest_sum = w->bias ? (double)fabsf(w->bias[m]) / x_scale : 0;
            for (size_t j = m * w->taps; j < (m + 1) * w->taps; j++)
                largest_sum += sums[j] * UINT8_MAX;
            scale = fmaxf(scale, fmaxf((float)(largest_sum / SUM_LIMIT), KILN_LEAST_SCALE));
        }
        q->scales[m] = trained ? trained[m] : scale;
        for (size_t j = m * w->taps; j < (m + 1) * w->taps; j++)
            q->column_scales[j] = q->scales[m];
    }
}

kiln_int8 kiln_int8_prepare(kiln_arena *arena, kiln_int8_setup setup)
{
    const kiln_matrix *w = &setup.weight;
    kiln_int8 q = {.setup = setup,
                   .applied = setup.choice,
                   .transform = {.depth = kiln_matrix_depth(w), kiln_matrix_input(w, setup.seen)},
                   .weight = kiln_matrix_by_input(arena, w, setup.is_estimate),
                   .arena = arena};
    kiln_transform *t = &q.transform;
    if (setup.gains) {
        t->gains = setup.gains, t->smooth = kiln_arena_alloc(arena, t->depth, sizeof(float));
        for (size_t c = 0; c < t->depth; c++)
            t->smooth[c] = 1 / setup.gains[c];
    } else if (!setup.is_equalised && !setup.trained_scales) {
        kiln_transform_choose(arena, w->by_input ? &q.weight : w, &setup.choice, t);
    }
    kiln_transform_weight(arena, t, &q.weight);

    /* With strides, an output of a transposed convolution sees only some of the taps. */
    bool may_adjust = !setup.trained_scales && (!w->by_input || w->taps == 1);
    q.uses_gptq = setup.choice.gptq && may_adjust && kiln_gptq_suits(w) && kiln_gptq_has_rows(t);
    q.applied.gptq &= q.uses_gptq || (may_adjust && w->taps > 1);
    q.applied.correct_bias &= may_adjust && t->input;
    q.applied.smoothing = t->smooth ? setup.choice.smoothing : 0;
    q.applied.outliers = (int)t->outlier_count;
    q.applied.rotation = (int)t->rotation;
    q.applied.granularity = KILN_GRANULARITY_CHANNEL;
    if (setup.is_equalised)
        q.applied.scaling = KILN_SCALING_STATIC;
    if (setup.is_equalised || q.applied.scaling != KILN_SCALING_STATIC)
        q.applied.ties_away = false, q.applied.bound_min = q.applied.bound_max = 0;

    q.greatest =
        setup.choice.full_range || setup.trained_scales ? INT8_MAX : KILN_REDUCED_RANGE_MAX;
    q.least = setup.trained_scales ? INT8_MIN : -q.greatest;
    choose_scales(&q);
    return q;
}

/* Neighbouring positions of an image are alike, so what matters most is the sum of the errors over
 * one input's taps. This rounds the other way, where that costs least, until the sum is small. */
static void cancel_tap_errors(const kiln_int8 *q, const float *taps, float scale, int8_t *values)
{
    const size_t count = q->weight.taps;
    float excess = 0;
    for (size_t k = 0; k < count; k++)
        excess += (float)values[k] - taps[k] / scale;
    int direction = excess > 0 ? 1 : -1;
    for (long flips = lrintf(fabsf(excess)); flips > 0; flips--) {
        size_t best = count;
        float largest = 0;
        for (size_t k = 0; k < count; k++) {
            float error = ((float)values[k] - taps[k] / scale) * (float)direction;
            if (error > largest && abs(values[k] - direction) <= (int)q->greatest)
                largest = error, best = k;
        }
        if (best < count)
            values[best] = (int8_t)(values[best] - direction);
    }
}

int8_t *kiln_int8_round(const kiln_int8 *q)
{
    const size_t width = kiln_matrix_width(&q->weight);
    const float least = q->least, greatest = q->greatest;
    int8_t *all = kiln_arena_alloc(q->arena, q->transform.depth, width);
    for (size_t c = 0; c < q->transform.depth; c++) {
        int8_t *restrict values = all + c * width;
        const float *row = q->weight.data + c * width, *scales = kiln_int8_row_scales(q, c);
        for (size_t j = 0; j < width; j++)
            values[j] = (int8_t)kiln_int8_nearest(row[j] / scales[j], least, greatest);
        for (size_t j = 0; q->applied.gptq && !q->uses_gptq && j < width; j += q->weight.taps)
            cancel_tap_errors(q, row + j, scales[j], values + j);
    }
    return all;
}

kiln_weight_cache *kiln_weight_cache_create(void)
{
    kiln_arena *arena = kiln_arena_create();
    return kiln_arena_copy(arena, &(kiln_weight_cache){.arena = arena}, 1,
                           sizeof(kiln_weight_cache));
}

void kiln_weight_cache_destroy(kiln_weight_cache *cache)
{
    if (!cache)
        return;
    kiln_map_free(&cache->values);
    kiln_arena_destroy(cache->arena);
}

/* The key names all that the values depend on. */
static int8_t *round_by_gptq(const kiln_int8 *q, kiln_weight_cache *cache, const char *layer)
{
    const kiln_transform *t = &q->transform;
    const char *key = kiln_arena_format(
        q->arena, "%g %d %zu %" PRIx64 " %" PRIx64 " %s", q->greatest, q->applied.correct_bias,
        t->rotation, kiln_fingerprint(t->smooth, t->smooth ? t->depth * sizeof(float) : 0),
        kiln_fingerprint(q->scales, q->weight.outputs * sizeof(float)), layer);
    int8_t *values = cache ? kiln_map_get(&cache->values, key) : NULL;
    if (values)
        return values;
    values =
        kiln_arena_alloc(cache ? cache->arena : q->arena, t->depth, kiln_matrix_width(&q->weight));
    kiln_int8_round_by_gptq(q, values);
    if (cache)
        kiln_map_put(&cache->values, kiln_arena_strdup(cache->arena, key), values);
    return values;
}

kiln_int8_weight kiln_int8_quantise(const kiln_int8 *q, kiln_weight_cache *cache, const char *layer)
{
    const kiln_matrix *w = &q->setup.weight;
    int8_t *values = q->uses_gptq ? round_by_gptq(q, cache, layer) : kiln_int8_round(q);
    kiln_int8_weight result = {values, q->scales, kiln_int8_bias(q, values)};
    if (w->by_input)
        return result;

    int8_t *next = result.values = kiln_arena_alloc(q->arena, w->outputs, w->inputs * w->taps);
    for (size_t m = 0; m < w->outputs; m++)
        for (size_t i = 0; i < w->inputs; i++)
            for (size_t at = kiln_matrix_offset(&q->weight, m, i), end = at + w->taps; at < end;
                 at++)
                *next++ = values[at];
    return result;
}

bool kiln_int8_uses_full_range(const int8_t *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (abs(values[i]) > KILN_REDUCED_RANGE_MAX)
            return true;
    return false;
}
