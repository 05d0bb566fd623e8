#include "verify/measures/profile.h"

#include "verify/quantile.h"

static bool first_row_sums_to_one(const kiln_tensor *tensor, int axis)
{
    kiln_rows rows = kiln_rows_along(tensor, axis);
    double sum = 0;
    for (size_t i = 0; i < rows.width; i++)
        sum += kiln_row_element(tensor, rows, 0, i);
    return rows.width > 1 && fabs(sum - 1) < 0.01;
}

static void start_channels(kiln_channels *channels, const kiln_tensor *tensor, int axis,
                           kiln_arena *arena)
{
    channels->axis = axis;
    channels->count = axis >= 0 && axis < tensor->rank ? (size_t)tensor->dims[axis] : 0;
    channels->items = kiln_arena_alloc(arena, channels->count, sizeof *channels->items);
    KILN_EACH (channel, *channels)
        *channel = (kiln_channel){.low = INFINITY, .high = -INFINITY};
}

static void add_to_channels(kiln_channels *channels, const kiln_tensor *tensor, int rank)
{
    kiln_rows rows = kiln_rows_along(tensor, channels->axis);
    if (tensor->rank != rank || rows.width != channels->count)
        channels->count = 0;
    for (size_t row = 0; channels->count && row < rows.count; row++) {
        size_t at = kiln_row_start(rows, row);
        for (size_t i = 0; i < rows.width; i++, at += rows.stride) {
            kiln_channel *channel = &channels->items[i];
            double value = kiln_element(tensor, at);
            if (isnan(value) || kiln_is_marker(value))
                continue;
            channel->low = KILN_MIN(channel->low, value);
            channel->high = KILN_MAX(channel->high, value);
            channel->squares += value * value;
            channel->count++;
            channel->zero_count += value == 0;
            channel->has_fractions = channel->has_fractions || value != floor(value);
        }
    }
}

static void add_floats(kiln_profile *profile, const kiln_tensor *tensor, kiln_arena *arena)
{
    size_t count = kiln_tensor_count(tensor), plain_count = 0;
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        double value = kiln_element(tensor, i);
        profile->nan_count += isnan(value) != 0;
        if (isnan(value) || kiln_is_marker(value))
            continue;
        profile->low = KILN_MIN(profile->low, value);
        profile->high = KILN_MAX(profile->high, value);
        squares += value * value;
        plain_count++;
    }
    if (plain_count)
        KILN_ARENA_PUSH(arena, profile->rms, sqrt(squares / (double)plain_count));
    for (int axis = 0; axis < tensor->rank; axis++)
        if (!first_row_sums_to_one(tensor, axis))
            profile->axes_not_summing_to_one |= 1U << axis;

    if (!profile->float_count) {
        profile->form.rank = tensor->rank;
        start_channels(&profile->second_axis, tensor, tensor->rank > 2 ? 1 : -1, arena);
        start_channels(&profile->last_axis, tensor, tensor->rank - 1, arena);
    }
    add_to_channels(&profile->second_axis, tensor, profile->form.rank);
    add_to_channels(&profile->last_axis, tensor, profile->form.rank);
    profile->float_count += count;
}

void kiln_profile_add(kiln_profile *profile, const kiln_tensor *tensor, kiln_arena *arena)
{
    bool is_float = kiln_dtype_is_float(tensor->dtype);
    profile->has_floats |= is_float;
    if (!kiln_tensor_count(tensor) || is_float != profile->has_floats)
        return;
    if (is_float)
        add_floats(profile, tensor, arena);
    profile->form = *tensor;
    profile->form.data = NULL;
}

double kiln_profile_rms(const kiln_profile *profile, double share)
{
    return profile->rms.count ? kiln_quantile(profile->rms.items, profile->rms.count, share) : 0;
}

bool kiln_profile_is_probability(const kiln_profile *profile)
{
    return profile->float_count && profile->low >= 0 && profile->high <= 1;
}

bool kiln_profile_sums_to_one(const kiln_profile *profile, int axis)
{
    return kiln_profile_is_probability(profile) && axis >= 0 && axis < profile->form.rank &&
           !(profile->axes_not_summing_to_one >> axis & 1);
}
