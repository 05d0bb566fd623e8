#include "passes/quant/bias.h"

#include <string.h>

#include "passes/quant/int8.h"

enum { MAX_MOVES = 16 };

/* A drift whose square is under this share of the rounding's variance is not worth a move. */
static const double negligible_drift = 0.01;

float *kiln_int8_bias(const kiln_int8 *q, const int8_t *values)
{
    const kiln_matrix *w = &q->weight;
    const size_t width = kiln_matrix_width(w), depth = q->transform.depth;
    float *restrict sums = kiln_arena_alloc(q->arena, w->outputs * w->taps, sizeof *sums);
    float *means = kiln_arena_alloc(q->arena, depth, sizeof *means);
    for (size_t m = 0; w->bias && m < w->outputs; m++)
        sums[m * w->taps] = w->bias[m];
    if (q->applied.correct_bias)
        kiln_transform_row(&q->transform, q->transform.input->channel_mean, means);
    for (size_t c = 0; q->applied.correct_bias && c < depth; c++) {
        const float *row = w->data + c * width, *scales = kiln_int8_row_scales(q, c),
                    mean = means[c];
        for (size_t j = 0, first = c / w->inputs * width; j < width; j++)
            sums[first + j] += mean * (row[j] - (float)values[c * width + j] * scales[j]);
    }
    for (size_t j = 0; j < w->outputs * w->taps; j++) /* Each output gathers its taps. */
        sums[j / w->taps] = j % w->taps ? sums[j / w->taps] + sums[j] : sums[j];
    return sums;
}

/* What giving one weight its other neighbour would add to the output's drift and variance. */
typedef struct {
    size_t at;
    float to, drift, variance;
} move;

/* Fills `moves` for output channel `m`, and returns the drift of rounding to nearest. */
static double list_moves(const kiln_matrix *w, const kiln_tensor_stats *input,
                         const kiln_qparams *qparams, size_t m, move *moves, double *variance)
{
    float scale = qparams->scales[m % qparams->channel_count];
    double drift = *variance = 0;
    for (size_t i = 0; i < w->inputs; i++) {
        size_t channel = kiln_matrix_channel(w, m, i), at = kiln_matrix_offset(w, m, i);
        float mean = input->channel_mean[channel], rms = input->channel_rms[channel];
        float spread = fmaxf(rms * rms - mean * mean, 0);
        for (size_t end = at + w->taps; at < end; at++) {
            kiln_neighbours grid = kiln_qparams_neighbours(qparams->dtype, scale, w->data[at]);
            float near = grid.nearest - w->data[at], far = grid.other - w->data[at];
            drift += near * mean;
            *variance += near * near * spread;
            *moves++ =
                (move){at, grid.other, (far - near) * mean, (far * far - near * near) * spread};
        }
    }
    return drift;
}

static void move_weights(const kiln_matrix *w, move *moves, double drift, double variance,
                         float **moved)
{
    size_t count = w->inputs * w->taps, size_bytes = w->outputs * count * sizeof(float);
    for (int made = 0; made < MAX_MOVES && drift * drift > negligible_drift * variance; made++) {
        move *best = NULL;
        double least = drift * drift;
        for (move *each = moves; each < moves + count; each++) {
            double left = (drift + each->drift) * (drift + each->drift) + each->variance;
            if (left < least)
                best = each, least = left;
        }
        if (!best)
            return;
        if (!*moved)
            *moved = memcpy(kiln_alloc(size_bytes, 1), w->data, size_bytes);
        (*moved)[best->at] = best->to;
        drift += best->drift;
        *best = moves[--count];
    }
}

void kiln_bias_correct(const kiln_matrix *w, const kiln_tensor_stats *input,
                       const kiln_qparams *qparams, kiln_dtype bias_dtype, float *bias,
                       float **moved)
{
    move *moves = kiln_alloc(w->inputs * w->taps, sizeof *moves);
    *moved = NULL;
    for (size_t m = 0; m < w->outputs; m++) {
        double variance, drift = list_moves(w, input, qparams, m, moves, &variance);
        if (bias) {
            float corrected = (float)(w->bias[m] - drift);
            if (bias_dtype != KILN_FLOAT32)
                corrected = kiln_qparams_neighbours(bias_dtype, 1, corrected).nearest;
            bias[m] = isfinite(corrected) ? corrected : w->bias[m];
            drift += isfinite(corrected) ? (double)corrected - w->bias[m] : 0;
        }
        move_weights(w, moves, drift, variance, moved);
    }
    free(moves);
}
