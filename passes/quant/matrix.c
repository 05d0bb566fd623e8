#include "passes/quant/matrix.h"

#include <math.h>

#include "common/numbers.h"

/* A linear layer's outputs are sampled in runs that fill a cache line. */
enum { SAMPLED_FILTERS = 48, SAMPLED_COLUMNS = 128, SAMPLED_RUN = 16 };

kiln_matrix kiln_matrix_of_linear(const kiln_node *node)
{
    const kiln_tensor *weight = kiln_node_input(node, KILN_LINEAR_WEIGHT)->constant;
    const kiln_value *bias = kiln_node_input(node, KILN_LINEAR_BIAS);
    return (kiln_matrix){.data = weight->data,
                         .bias = bias ? bias->constant->data : NULL,
                         .groups = 1,
                         .outputs = (size_t)weight->dims[1],
                         .inputs = (size_t)weight->dims[0],
                         .taps = 1,
                         .by_input = true};
}

size_t kiln_matrix_channel(const kiln_matrix *w, size_t m, size_t i)
{
    return w->groups == 1 ? i : m / (w->outputs / w->groups) * w->inputs + i;
}

size_t kiln_matrix_offset(const kiln_matrix *w, size_t m, size_t i)
{
    if (!w->by_input || w->groups == 1)
        return (w->by_input ? i * w->outputs + m : m * w->inputs + i) * w->taps;
    size_t outputs = w->outputs / w->groups;
    return (kiln_matrix_channel(w, m, i) * outputs + m % outputs) * w->taps;
}

const kiln_tensor_stats *kiln_matrix_input(const kiln_matrix *w, const kiln_tensor_stats *seen)
{
    bool fits = seen && seen->channel_axis == kiln_matrix_channel_axis(w) &&
                seen->channel_count == kiln_matrix_depth(w);
    return fits ? seen : NULL;
}

/* Compared as integers, magnitudes vectorise, and a NaN is the greatest. */
float kiln_absmax(const float *values, size_t count)
{
    int32_t greatest = 0;
    for (size_t i = 0; i < count; i++)
        greatest = KILN_MAX(greatest, (int32_t)(kiln_float_to_bits(values[i]) & 0x7FFFFFFF));
    return kiln_float_from_bits((uint32_t)greatest);
}

float kiln_matrix_absmax(const kiln_matrix *w, size_t m)
{
    float absmax = 0;
    for (size_t i = 0; i < w->inputs; i++)
        absmax = fmaxf(absmax, kiln_absmax(w->data + kiln_matrix_offset(w, m, i), w->taps));
    return absmax;
}

bool kiln_matrix_is_finite(const kiln_matrix *w)
{
    return isfinite(kiln_absmax(w->data, w->outputs * w->inputs * w->taps)) &&
           (!w->bias || isfinite(kiln_absmax(w->bias, w->outputs)));
}

kiln_matrix kiln_matrix_by_input(kiln_arena *arena, const kiln_matrix *w, bool sampled)
{
    enum { TILE = 16 };
    kiln_matrix copy = *w;
    size_t run = w->spatial_rank || !sampled ? 1 : SAMPLED_RUN;
    if (sampled && w->groups == 1)
        copy.outputs = KILN_MIN(w->outputs, w->spatial_rank ? SAMPLED_FILTERS : SAMPLED_COLUMNS);
    if (w->by_input && copy.outputs == w->outputs)
        return copy;

    float *data = kiln_arena_alloc(arena, copy.outputs * w->inputs, w->taps * sizeof *data);
    copy.data = data, copy.by_input = true;
    copy.bias = copy.outputs == w->outputs ? w->bias : NULL;
    for (size_t first = 0; first < w->inputs; first += TILE)
        for (size_t m = 0; m < copy.outputs; m++) {
            size_t source = m / run * w->outputs / (copy.outputs / run) + m % run;
            for (size_t i = first; i < KILN_MIN(first + TILE, w->inputs); i++)
                for (size_t tap = 0; tap < w->taps; tap++)
                    data[kiln_matrix_offset(&copy, m, i) + tap] =
                        w->data[kiln_matrix_offset(w, source, i) + tap];
        }
    return copy;
}
