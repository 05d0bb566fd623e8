#include "verify/judge/channels.h"

#include "common/memory.h"

/* A channel is quiet if its peak is under this share of the output's. */
#define QUIET_PEAK 0.02

/* They count if one channel in this many is. A detector of one class has one in five. */
enum { RAREST = 8 };

static int axis_of(const kiln_channel_peaks *channels)
{
    return channels->axis + (channels->axis < 0 ? channels->rank : 0);
}

void kiln_channel_peaks_add(kiln_channel_peaks *channels, const kiln_tensor *tensor)
{
    if (!channels->peaks)
        channels->rank = tensor->rank;
    kiln_rows rows = kiln_rows_along(tensor, axis_of(channels));
    if (!channels->peaks) {
        channels->width = rows.width;
        channels->peaks = kiln_alloc(rows.width + 1, sizeof *channels->peaks);
    }
    channels->varies |= tensor->rank != channels->rank || rows.width != channels->width;
    for (size_t row = 0; !channels->varies && row < rows.count; row++) {
        for (size_t i = 0, at = kiln_row_start(rows, row); i < rows.width; i++, at += rows.stride) {
            double value = kiln_tensor_get(tensor, at);
            if (fabs(value) > channels->peaks[i] && !kiln_is_marker(value))
                channels->peaks[i] = fabs(value);
        }
    }
}

kiln_quiet_channels kiln_quiet_channels_find(const kiln_channel_peaks *channels, kiln_arena *arena)
{
    kiln_quiet_channels quiet = {.axis = axis_of(channels), .width = channels->width};
    if (channels->varies || !channels->width)
        return quiet;
    double peak = 0;
    for (size_t i = 0; i < channels->width; i++)
        peak = fmax(peak, channels->peaks[i]);
    bool *is_quiet = kiln_arena_alloc(arena, channels->width, sizeof *is_quiet);
    for (size_t i = 0; i < channels->width; i++) {
        is_quiet[i] =
            channels->peaks[i] > KILN_ABSOLUTE_FLOOR && channels->peaks[i] < QUIET_PEAK * peak;
        quiet.count += is_quiet[i];
    }
    quiet.is_quiet = is_quiet;
    if (quiet.count * RAREST < quiet.width)
        quiet.count = 0;
    return quiet;
}

void kiln_quiet_channels_add(const kiln_quiet_channels *quiet, const kiln_pair *pair,
                             kiln_ratio *squares)
{
    if (!quiet->count || !pair->got)
        return;
    kiln_rows rows = kiln_rows_along(pair->want, quiet->axis);
    for (size_t row = 0; row < rows.count; row++) {
        for (size_t i = 0, at = kiln_row_start(rows, row); i < rows.width; i++, at += rows.stride) {
            if (!quiet->is_quiet[i])
                continue;
            double a = kiln_tensor_get(pair->want, at), b = kiln_tensor_get(pair->got, at);
            if (!isnan(a) && !kiln_is_marker(a)) {
                squares->part += (a - b) * (a - b);
                squares->whole += a * a;
            }
        }
    }
}
