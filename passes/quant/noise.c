/* The error that int8 is expected to add. Only the ranking of choices depends on it. */
#include "passes/quant/int8.h"

/* About what GPTQ leaves of the weights' noise power. */
static const double gptq_linear_share = 0.3, gptq_conv_share = 0.35;

/* The correlation assumed between the values under one input's taps. */
static const double tap_correlation = 0.5;

/* Each rounding is taken as uniform noise of one step. */
static double uniform_noise(const kiln_int8 *q)
{
    double steps = 0, input = 0;
    for (size_t m = 0; m < q->weight.outputs; m++)
        steps += (double)q->scales[m] * q->scales[m];
    for (size_t c = 0; c < q->transform.depth; c++)
        input += kiln_transform_power(&q->transform, c, q->applied.correct_bias);
    return steps / 12 * input * (q->uses_gptq ? gptq_linear_share : 1);
}

/* A filter has too few weights for that, and its taps' errors add up, so it is really rounded. */
static double measured_noise(const kiln_int8 *q)
{
    const kiln_matrix *w = &q->weight;
    const kiln_transform *t = &q->transform;
    const int8_t *values = kiln_int8_round(q);
    float *means = kiln_arena_alloc(q->arena, 2 * t->depth, sizeof *means),
          *powers = means + t->depth;
    if (t->input && !q->applied.correct_bias)
        kiln_transform_row(t, t->input->channel_mean, means);
    for (size_t c = 0; c < t->depth; c++)
        powers[c] = t->input ? kiln_transform_power(t, c, true) : (float)pow(q->setup.seen->rms, 2);

    double noise = 0;
    for (size_t m = 0; m < w->outputs; m++) {
        double shift = 0;
        for (size_t i = 0; i < w->inputs; i++) {
            double sum = 0, squares = 0;
            for (size_t at = kiln_matrix_offset(w, m, i), end = at + w->taps; at < end; at++) {
                double error = values[at] * (double)q->scales[m] - w->data[at];
                sum += error, squares += error * error;
            }
            size_t c = kiln_matrix_channel(w, m, i);
            noise += powers[c] * ((1 - tap_correlation) * squares + tap_correlation * sum * sum);
            shift += means[c] * sum;
        }
        noise += shift * shift;
    }
    return noise * (q->uses_gptq ? gptq_conv_share : 1);
}

double kiln_int8_noise(const kiln_int8 *q, double input_noise)
{
    const kiln_matrix *w = &q->weight;
    double power = 0;
    for (size_t i = 0; i < w->outputs * w->inputs * w->taps; i++)
        power += (double)w->data[i] * w->data[i];
    double own = q->setup.trained_scales ? 0
                 : w->spatial_rank       ? measured_noise(q)
                                         : uniform_noise(q);
    return (own + power * input_noise) / (double)w->outputs;
}
