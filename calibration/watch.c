#include "calibration/watch.h"

#include <string.h>

typedef struct {
    kiln_range extremes;
    double sum, squares;
    size_t count;
} summary;

enum { LANES = 4, PIECE = 64 };

static const kiln_range empty_range = {INFINITY, -INFINITY};

static inline kiln_range widen(kiln_range range, kiln_range other)
{
    return (kiln_range){KILN_MIN(range.min, other.min), KILN_MAX(range.max, other.max)};
}

/* Adds PIECE values in lanes of fp32, which vectorise. False, with nothing added, if one is not
 * finite or their squares are beyond those lanes. */
static bool add_piece(const float *values, summary *result)
{
    float lows[LANES], highs[LANES], sums[LANES] = {0}, squares[LANES] = {0};
    memcpy(lows, values, sizeof lows);
    memcpy(highs, values, sizeof highs);
    for (const float *end = values + PIECE; values < end; values += LANES) {
        for (size_t i = 0; i < LANES; i++) {
            lows[i] = values[i] < lows[i] ? values[i] : lows[i];
            highs[i] = values[i] > highs[i] ? values[i] : highs[i];
            sums[i] += values[i];
            squares[i] += values[i] * values[i];
        }
    }
    summary piece = {.extremes = empty_range};
    for (size_t i = 0; i < LANES; i++) {
        piece.extremes = widen(piece.extremes, (kiln_range){lows[i], highs[i]});
        piece.sum += sums[i];
        piece.squares += squares[i];
    }
    bool is_zero = piece.extremes.min == 0 && piece.extremes.max == 0;
    if (!isfinite(piece.squares) || (piece.squares < 1e-30 && !is_zero))
        return false;
    *result = (summary){widen(result->extremes, piece.extremes), result->sum + piece.sum,
                        result->squares + piece.squares, result->count + PIECE};
    return true;
}

/* Of the finite values. */
static inline summary summarise(const float *values, size_t count)
{
    summary result = {.extremes = empty_range};
    size_t i = 0;
    while (count - i >= PIECE && add_piece(values + i, &result))
        i += PIECE;
    for (; i < count; i++) {
        if (!isfinite(values[i]))
            continue;
        result.extremes = widen(result.extremes, (kiln_range){values[i], values[i]});
        result.sum += values[i];
        result.squares += (double)values[i] * values[i];
        result.count++;
    }
    return result;
}

/* The number of channels, and in `inner` how many elements in a row belong to one. */
static size_t count_channels(const kiln_tensor *tensor, int axis, size_t *inner)
{
    axis += axis < 0 ? tensor->rank : 0;
    *inner = 1;
    for (int i = axis + 1; i < tensor->rank; i++)
        *inner *= (size_t)tensor->dims[i];
    return axis >= 0 && axis < tensor->rank ? (size_t)tensor->dims[axis] : 0;
}

static void start_channels(kiln_watch *watch, size_t count)
{
    kiln_tensor_stats *stats = watch->stats;
    float **arrays[] = {&stats->channel_min, &stats->channel_max, &stats->channel_mean,
                        &stats->channel_rms};
    for (size_t i = 0; i < KILN_COUNT(arrays); i++)
        *arrays[i] = kiln_arena_alloc(watch->room->arena, count, sizeof(float));
    for (size_t i = 0; i < count; i++) {
        stats->channel_min[i] = INFINITY;
        stats->channel_max[i] = -INFINITY;
    }
    stats->channel_count = count;
    watch->channel_sums = kiln_alloc(3 * count, sizeof(double));
    watch->channel_squares = watch->channel_sums + count;
    watch->channel_counts = watch->channel_squares + count;
}

static void add_channels(kiln_watch *watch, const kiln_tensor *tensor)
{
    kiln_tensor_stats *stats = watch->stats;
    size_t inner, channels = count_channels(tensor, stats->channel_axis, &inner);
    if (!watch->channel_sums)
        start_channels(watch, channels);
    if (channels != stats->channel_count)
        stats->channel_count = 0;

    const float *values = tensor->data, *end = values + kiln_tensor_count(tensor);
    while (stats->channel_count && values < end) {
        for (size_t i = 0; i < channels; i++, values += inner) {
            summary part = summarise(values, inner);
            stats->channel_min[i] = KILN_MIN(stats->channel_min[i], part.extremes.min);
            stats->channel_max[i] = KILN_MAX(stats->channel_max[i], part.extremes.max);
            watch->channel_sums[i] += part.sum;
            watch->channel_squares[i] += part.squares;
            watch->channel_counts[i] += (double)part.count;
        }
    }
}

static void start_rows(kiln_watch *watch, size_t width)
{
    kiln_watch_room *room = watch->room;
    size_t row_bytes = width * sizeof(float);
    watch->row_capacity = KILN_MIN(room->row_limit, room->row_bytes_left / row_bytes);
    room->row_bytes_left -= watch->row_capacity * row_bytes;
    watch->stats->row_width = width;
    watch->stats->rows = kiln_arena_alloc(room->arena, watch->row_capacity, row_bytes);
}

static bool row_is_finite(const float *row, size_t width, size_t stride)
{
    for (size_t i = 0; i < width; i++)
        if (!isfinite(row[i * stride]))
            return false;
    return true;
}

/* Reservoir sampling: the nth row takes a random place with probability capacity / n. */
static void add_rows(kiln_watch *watch, const kiln_tensor *tensor, bool all_finite)
{
    kiln_tensor_stats *stats = watch->stats;
    size_t stride = 1, width = 0;
    if (tensor->rank)
        width = count_channels(tensor, stats->channel_axis == 1 ? 1 : -1, &stride);
    width = KILN_MAX(width, 1);
    if (!stats->rows)
        start_rows(watch, width);
    if (width != stats->row_width)
        watch->row_capacity = stats->row_count = 0;

    size_t count = kiln_tensor_count(tensor) / width;
    for (size_t i = 0; watch->row_capacity && i < count; i++) {
        const float *row = (const float *)tensor->data + i / stride * stride * width + i % stride;
        if (!all_finite && !row_is_finite(row, width, stride))
            continue;
        watch->rows_seen++;
        size_t place = stats->row_count < watch->row_capacity
                           ? stats->row_count++
                           : kiln_random_below(&watch->random, watch->rows_seen);
        for (size_t k = 0; place < watch->row_capacity && k < width; k++)
            stats->rows[place * width + k] = row[k * stride];
    }
}

void kiln_watch_add(kiln_watch *watch, const kiln_tensor *tensor)
{
    kiln_tensor_stats *stats = watch->stats;
    size_t count = kiln_tensor_count(tensor);
    if (!count)
        return; /* An empty tensor says no more of its range than an unreached one. */
    if (stats->call_count++ == 0) {
        stats->rank = tensor->rank;
        memcpy(stats->dims, tensor->dims, sizeof stats->dims);
        watch->extremes = empty_range;
        if (stats->wanted & KILN_OBSERVE_HISTOGRAM)
            watch->histogram = kiln_alloc(1, sizeof *watch->histogram);
    }
    summary all = summarise(tensor->data, count);
    stats->has_non_finite |= all.count < count;
    watch->elements += (double)count;
    watch->finite_count += (double)all.count;
    watch->squares += all.squares;
    watch->extremes = widen(watch->extremes, all.extremes);
    double peak = fmaxf(-all.extremes.min, all.extremes.max);
    if (peak > 0) {
        stats->peak_count++;
        watch->log_peaks += log(peak);
        watch->log_peak_squares += log(peak) * log(peak);
    }

    if (watch->histogram)
        kiln_histogram_add(watch->histogram, tensor->data, count, all.extremes);
    if (stats->wanted & KILN_OBSERVE_CHANNELS)
        add_channels(watch, tensor);
    if (stats->wanted & KILN_OBSERVE_ROWS && watch->room->takes_rows)
        add_rows(watch, tensor, all.count == count);
    if (stats->wanted & KILN_OBSERVE_HESSIAN && watch->room->takes_rows)
        kiln_hessian_add(&watch->batch, tensor, watch->room->home, stats);
}

static void finish_channels(const kiln_watch *watch)
{
    kiln_tensor_stats *stats = watch->stats;
    for (size_t i = 0; i < stats->channel_count; i++) {
        double count = watch->channel_counts[i];
        if (count == 0) {
            stats->channel_min[i] = stats->channel_max[i] = 0;
            continue;
        }
        stats->channel_mean[i] = (float)(watch->channel_sums[i] / count);
        stats->channel_rms[i] = (float)sqrt(watch->channel_squares[i] / count);
    }
}

void kiln_watch_finish(kiln_watch *watch, size_t sample_count)
{
    kiln_tensor_stats *stats = watch->stats;
    stats->elements_per_sample = watch->elements / (double)KILN_MAX(sample_count, 1);
    if (watch->finite_count > 0) {
        stats->rms = sqrt(watch->squares / watch->finite_count);
        for (int i = 0; i < KILN_CALIBRATION_COUNT; i++)
            stats->ranges[i] = watch->histogram
                                   ? kiln_histogram_calibrate(watch->histogram, i, watch->extremes)
                                   : watch->extremes;
    }
    if (stats->peak_count > 1) {
        double n = (double)stats->peak_count, mean = watch->log_peaks / n;
        stats->log_peak_mean = mean;
        stats->log_peak_deviation =
            sqrt(fmax(watch->log_peak_squares - n * mean * mean, 0) / (n - 1));
    }
    finish_channels(watch);
    kiln_hessian_finish(&watch->batch, watch->room->home, stats);
    free(watch->histogram);
    free(watch->channel_sums);
}
