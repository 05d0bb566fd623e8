#include "verify/measures/profile.h"

#include <string.h>

#include "verify/quantile.h"

enum { MAX_CHANNELS = 1 << 18 };

static const kiln_channel empty_channel = {
    .low = INFINITY, .high = -INFINITY, .least_positive = INFINITY};

static inline bool add_value(kiln_channel *channel, double value)
{
    if (isnan(value) || kiln_is_marker(value))
        return false;
    channel->low = KILN_MIN(channel->low, value);
    channel->high = KILN_MAX(channel->high, value);
    if (value > 0 && value < channel->least_positive)
        channel->least_positive = value;
    channel->sum += value;
    channel->squares += value * value;
    channel->count++;
    channel->zero_count += value == 0;
    channel->has_fractions = channel->has_fractions || value != floor(value);
    return true;
}

static bool first_row_sums_to_one(const kiln_tensor *tensor, int axis)
{
    kiln_rows rows = kiln_rows_along(tensor, axis);
    double sum = 0;
    for (size_t i = 0; i < rows.width; i++)
        sum += kiln_row_element(tensor, rows, 0, i);
    return rows.width > 1 && fabs(sum - 1) < 0.01;
}

static kiln_channels start_channels(const kiln_tensor *tensor, int axis, kiln_arena *arena)
{
    size_t count = axis >= 0 && tensor->dims[axis] <= MAX_CHANNELS ? (size_t)tensor->dims[axis] : 0;
    kiln_channels channels = {kiln_arena_alloc(arena, count, sizeof(kiln_channel)), count, axis,
                              empty_channel};
    KILN_EACH (channel, channels)
        *channel = empty_channel;
    return channels;
}

static void add_to_channels(kiln_channels *channels, const kiln_tensor *tensor, int rank)
{
    kiln_rows rows = kiln_rows_along(tensor, channels->axis);
    if (tensor->rank != rank || rows.width != channels->count)
        channels->count = 0;
    for (size_t row = 0; channels->count && row < rows.count; row++) {
        double sum = 0, before[2] = {0};
        size_t at = kiln_row_start(rows, row);
        for (size_t i = 0; i < rows.width; i++, at += rows.stride) {
            double value = kiln_element(tensor, at);
            sum += add_value(&channels->items[i], value) ? value : 0;
            if (i >= 2 && before[i % 2] > value)
                channels->items[i - 2].exceeds_next_but_one = true;
            before[i % 2] = value;
        }
        add_value(&channels->row_sums, sum);
    }
}

static void add_values(kiln_profile *profile, const kiln_tensor *tensor, kiln_arena *arena)
{
    kiln_channel values = profile->values;
    values.squares = 0;
    for (size_t i = 0, count = kiln_tensor_count(tensor); i < count; i++) {
        double value = kiln_element(tensor, i);
        profile->nan_count += !add_value(&values, value) && isnan(value);
    }
    size_t added = values.count - profile->values.count;
    if (added)
        KILN_ARENA_PUSH(arena, profile->rms, sqrt(values.squares / (double)added));
    values.squares += profile->values.squares;
    profile->values = values;
}

void kiln_profile_add(kiln_profile *profile, const kiln_tensor *tensor, kiln_arena *arena)
{
    bool is_float = kiln_dtype_is_float(tensor->dtype);
    if (is_float && !profile->has_floats)
        *profile =
            (kiln_profile){.name = profile->name, .origin = profile->origin, .has_floats = true};
    if (!kiln_tensor_count(tensor) || is_float != profile->has_floats)
        return;
    if (!profile->element_count) {
        profile->form.rank = tensor->rank;
        profile->values = empty_channel;
        profile->second_axis = start_channels(tensor, tensor->rank > 2 ? 1 : -1, arena);
        profile->last_axis = start_channels(tensor, tensor->rank - 1, arena);
    }
    add_values(profile, tensor, arena);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (!first_row_sums_to_one(tensor, axis))
            profile->axes_not_summing_to_one |= 1U << axis;
    add_to_channels(&profile->second_axis, tensor, profile->form.rank);
    add_to_channels(&profile->last_axis, tensor, profile->form.rank);
    profile->element_count += kiln_tensor_count(tensor);
    profile->form = *tensor;
    profile->form.data = NULL;
}

double kiln_profile_rms(const kiln_profile *profile, double share)
{
    return profile->rms.count ? kiln_quantile(profile->rms.items, profile->rms.count, share) : 0;
}

bool kiln_profile_is_probability(const kiln_profile *profile)
{
    return profile->has_floats && profile->element_count && profile->values.low >= 0 &&
           profile->values.high <= 1;
}

bool kiln_profile_sums_to_one(const kiln_profile *profile, int axis)
{
    return kiln_profile_is_probability(profile) && axis >= 0 && axis < profile->form.rank &&
           !(profile->axes_not_summing_to_one >> axis & 1);
}

double kiln_channel_rms(const kiln_channel *channel)
{
    return channel->count ? sqrt(channel->squares / (double)channel->count) : 0;
}

double kiln_channel_variance(const kiln_channel *channel)
{
    double count = fmax((double)channel->count, 1), mean = channel->sum / count;
    return fmax(channel->squares / count - mean * mean, 0);
}

bool kiln_name_has(const char *name, const char *const *words)
{
    for (; *words; words++)
        if (strcasestr(name, *words))
            return true;
    return false;
}
