#include "passes/conv/rounding.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/fingerprint.h"

/* Of a tensor that was all zeros. Products of two such scales are still normal numbers. */
#define LEAST_SCALE 1e-18F

/* Rounding can double a sum of products, and correcting the bias can add as much again. */
#define SUM_LIMIT 0x1p29

/* A channel's extremes come from far fewer values than the tensor's, so they get some room, and a
 * channel that was silent on the samples is not trusted to stay so. */
#define CHANNEL_HEADROOM 2.0F
#define LEAST_GAIN (1.0F / 64)

kiln_grid kiln_grid_unsigned(kiln_range range)
{
    double low = fminf(range.min, 0), high = fmaxf(range.max, 0);
    float scale = fmaxf((float)((high - low) / UINT8_MAX), LEAST_SCALE);
    return (kiln_grid){scale, (int)fmin(rint(-low / scale), UINT8_MAX)};
}

kiln_grid kiln_grid_symmetric(kiln_range range)
{
    return (kiln_grid){fmaxf(fmaxf(-range.min, range.max) / INT8_MAX, LEAST_SCALE), 0};
}

bool kiln_has_channels(const kiln_tensor_stats *seen, int axis, size_t count)
{
    return count && seen->channel_axis == axis && seen->channel_count == count;
}

size_t kiln_filter_offset(const kiln_filter *filter, size_t m, size_t i)
{
    size_t outputs = filter->outputs / filter->groups;
    if (filter->transposed)
        return (kiln_filter_channel(filter, m, i) * outputs + m % outputs) * filter->taps;
    return (m * filter->inputs + i) * filter->taps;
}

size_t kiln_filter_channel(const kiln_filter *filter, size_t m, size_t i)
{
    return m / (filter->outputs / filter->groups) * filter->inputs + i;
}

/* From one input's taps to the next's. */
static size_t input_pitch(const kiln_filter *filter)
{
    return filter->taps * (filter->transposed ? filter->outputs / filter->groups : 1);
}

static float absmax_of(size_t count, const float *values)
{
    float absmax = 0;
    for (size_t i = 0; i < count; i++)
        absmax = KILN_MAX(absmax, fabsf(values[i]));
    return absmax;
}

float kiln_filter_absmax(const kiln_filter *filter, size_t m)
{
    const float *taps = filter->weights + kiln_filter_offset(filter, m, 0);
    size_t pitch = input_pitch(filter);
    float absmax = 0;
    for (size_t i = 0; i < filter->inputs; i++)
        absmax = fmaxf(absmax, absmax_of(filter->taps, taps + i * pitch));
    return absmax;
}

static bool all_finite(size_t count, const float *values)
{
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return false;
    return true;
}

bool kiln_filter_is_finite(const kiln_filter *filter)
{
    return all_finite(filter->outputs * filter->inputs * filter->taps, filter->weights) &&
           (!filter->bias || all_finite(filter->outputs, filter->bias));
}

/* How much of `range` channel `c` needs. */
static float channel_fill(const kiln_tensor_stats *seen, kiln_range range, size_t c)
{
    float up = range.max > 0 ? seen->channel_max[c] / range.max : 0;
    float down = range.min < 0 ? seen->channel_min[c] / range.min : 0;
    return fminf(fmaxf(fmaxf(up, down) * CHANNEL_HEADROOM, LEAST_GAIN), 1);
}

/* For each input channel, its largest weight as a share of the largest in that output channel. */
static float *input_shares(const kiln_filter *filter)
{
    float *shares = kiln_alloc(filter->groups * filter->inputs, sizeof *shares);
    size_t pitch = input_pitch(filter);
    for (size_t m = 0; m < filter->outputs; m++) {
        const float *taps = filter->weights + kiln_filter_offset(filter, m, 0);
        float *share = shares + kiln_filter_channel(filter, m, 0);
        float absmax = fmaxf(kiln_filter_absmax(filter, m), LEAST_SCALE);
        for (size_t i = 0; i < filter->inputs; i++)
            share[i] = fmaxf(share[i], absmax_of(filter->taps, taps + i * pitch) / absmax);
    }
    return shares;
}

float *kiln_gains_find(const kiln_tensor_stats *seen, kiln_range range, const kiln_filter *reader,
                       float alpha)
{
    size_t count = reader ? reader->groups * reader->inputs : seen->channel_count;
    if (!kiln_has_channels(seen, reader ? reader->channel_axis : 1, count))
        return NULL;
    float *gains = kiln_alloc(count, sizeof *gains);
    for (size_t c = 0; c < count; c++)
        gains[c] = channel_fill(seen, range, c);
    if (!reader || reader->inputs == 1) /* Then a gain only changes a weight scale. */
        return gains;

    /* gain = fill^α / share^(1−α), times what makes the fullest channel just fit. */
    float *shares = input_shares(reader), fullest = 0;
    for (size_t c = 0; c < count; c++) {
        float fill = gains[c];
        gains[c] = powf(fill, alpha) / powf(fmaxf(shares[c], LEAST_GAIN), 1 - alpha);
        fullest = fmaxf(fullest, fill / gains[c]);
    }
    for (size_t c = 0; c < count; c++)
        gains[c] = fminf(gains[c] * fullest, 1);
    free(shares);
    return gains;
}

kiln_rounding kiln_rounding_for(const kiln_filter *filter, const kiln_choice *choice,
                                const kiln_tensor_stats *x_seen, float x_scale)
{
    bool correct = choice->correct_bias &&
                   kiln_has_channels(x_seen, filter->channel_axis, filter->groups * filter->inputs);
    /* With strides, an output of a transposed convolution sees only some of the taps. */
    bool sees_all_taps = !filter->transposed || filter->taps == 1;
    return (kiln_rounding){
        .filter = *filter,
        .code_max = choice->full_range ? INT8_MAX : KILN_REDUCED_RANGE_MAX,
        .x_scale = x_scale,
        .x_means = correct && sees_all_taps ? x_seen->channel_mean : NULL,
        .compensate = choice->compensate && sees_all_taps,
    };
}

/* Neighbouring positions of an image are alike, so what matters most is the sum of the errors over
 * one input's taps. This rounds the other way, where that costs least, until the sum is small. */
static void cancel_errors(size_t taps, const float *exact, int code_max, int8_t *codes)
{
    float excess = 0;
    for (size_t k = 0; k < taps; k++)
        excess += (float)codes[k] - exact[k];
    int direction = excess > 0 ? 1 : -1;
    for (long flips = lrintf(fabsf(excess)); flips > 0; flips--) {
        size_t best = taps;
        float largest = 0;
        for (size_t k = 0; k < taps; k++) {
            float error = ((float)codes[k] - exact[k]) * (float)direction;
            if (error > largest && abs(codes[k] - direction) <= code_max) {
                largest = error;
                best = k;
            }
        }
        if (best < taps)
            codes[best] = (int8_t)(codes[best] - direction);
    }
}

/* What the rounding adds to the channel's output, on average. */
static double mean_error(const kiln_rounding *rounding, size_t m,
                         const kiln_rounded_channel *channel)
{
    const kiln_filter *f = &rounding->filter;
    size_t first = kiln_filter_channel(f, m, 0);
    double total = 0;
    for (size_t i = 0; i < f->inputs; i++) {
        float excess = 0, gain = rounding->x_gains ? rounding->x_gains[first + i] : 1;
        for (size_t k = i * f->taps; k < (i + 1) * f->taps; k++)
            excess += (float)channel->codes[k] - channel->exact[k];
        total += (double)excess * rounding->x_means[first + i] / gain;
    }
    return total * channel->scale;
}

void kiln_round_channel(const kiln_rounding *rounding, size_t m, kiln_rounded_channel *channel)
{
    const kiln_filter *f = &rounding->filter;
    const float *taps = f->weights + kiln_filter_offset(f, m, 0);
    size_t count = f->inputs * f->taps, first = kiln_filter_channel(f, m, 0);
    size_t pitch = input_pitch(f);
    double size = 0;
    for (size_t i = 0; i < f->inputs; i++) {
        float gain = rounding->x_gains ? rounding->x_gains[first + i] : 1;
        for (size_t k = 0; k < f->taps; k++) {
            channel->exact[i * f->taps + k] = taps[i * pitch + k] * gain;
            size += fabsf(channel->exact[i * f->taps + k]);
        }
    }

    channel->bias = f->bias ? f->bias[m] : 0;
    double largest_sum = size * UINT8_MAX + (double)fabsf(channel->bias) / rounding->x_scale;
    channel->scale = fmaxf(absmax_of(count, channel->exact) / (float)rounding->code_max,
                           fmaxf((float)(largest_sum / SUM_LIMIT), LEAST_SCALE));
    for (size_t k = 0; k < count; k++) {
        channel->exact[k] /= channel->scale;
        channel->codes[k] = (int8_t)lrintf(channel->exact[k]);
    }
    for (size_t k = 0; rounding->compensate && k < count; k += f->taps)
        cancel_errors(f->taps, channel->exact + k, rounding->code_max, channel->codes + k);
    if (rounding->x_means)
        channel->bias -= (float)mean_error(rounding, m, channel);
}

kiln_rounded_filter kiln_round_filter(const kiln_rounding *rounding)
{
    const kiln_filter *f = &rounding->filter;
    size_t count = f->inputs * f->taps, pitch = input_pitch(f);
    kiln_rounded_filter rounded = {
        .codes = kiln_alloc(f->outputs, count),
        .scales = kiln_alloc(f->outputs, sizeof(float)),
        .bias = kiln_alloc(f->outputs, sizeof(float)),
    };
    kiln_rounded_channel channel = {.exact = kiln_alloc(count, sizeof(float)),
                                    .codes = kiln_alloc(count, 1)};
    for (size_t m = 0; m < f->outputs; m++) {
        kiln_round_channel(rounding, m, &channel);
        int8_t *taps = rounded.codes + kiln_filter_offset(f, m, 0);
        for (size_t i = 0; i < f->inputs; i++)
            for (size_t k = 0; k < f->taps; k++)
                taps[i * pitch + k] = channel.codes[i * f->taps + k];
        rounded.scales[m] = channel.scale;
        rounded.bias[m] = channel.bias;
    }
    free(channel.exact);
    free(channel.codes);
    return rounded;
}

void kiln_rounded_filter_free(kiln_rounded_filter *rounded)
{
    free(rounded->codes);
    free(rounded->scales);
    free(rounded->bias);
}

kiln_value *kiln_constant_share(kiln_map *made, const kiln_value *source, const char *suffix,
                                kiln_dtype dtype, int rank, const int64_t *dims, const void *data)
{
    size_t size_bytes = kiln_dtype_size(dtype);
    for (int axis = 0; axis < rank; axis++)
        size_bytes *= (size_t)dims[axis];
    kiln_arena *arena = source->graph->model->arena;
    const char *hint = kiln_arena_format(arena, "%s_%s", source->name, suffix);
    const char *key = kiln_arena_format(arena, "%s %d %zu %" PRIx64, hint, (int)dtype, size_bytes,
                                        kiln_fingerprint(data, size_bytes));
    kiln_value *constant = kiln_map_get(made, key);
    if (constant && constant->graph == source->graph &&
        memcmp(constant->constant->data, data, size_bytes) == 0)
        return constant;
    constant = kiln_constant_create(source->graph, hint, dtype, rank, dims, data);
    kiln_map_put(made, key, constant);
    return constant;
}
