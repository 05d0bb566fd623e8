#include "verify/judge/channels.h"

/* Up to this many channels, each is taken to mean something by itself. */
enum { FEW_CHANNELS = 16, NAMED_CHANNELS = 4 };

/* A scale of its own is this many times under the whole output's. Among many channels, it must
 * also be that far from the next, or it is only the tail of one distribution. */
#define SCALE_GAP 4.0

/* Among many channels, a smaller one is switched off, and is no part of the answer. */
#define LEAST_LIVE_RMS 1e-4

typedef struct {
    size_t index;
    double rms;
} scale;

static int by_rms(const void *left, const void *right)
{
    const scale *a = left, *b = right;
    return a->rms != b->rms ? (a->rms > b->rms) - (a->rms < b->rms)
                            : (a->index > b->index) - (a->index < b->index);
}

static int by_index(const void *left, const void *right)
{
    const scale *a = left, *b = right;
    return (a->index > b->index) - (a->index < b->index);
}

static kiln_check check_group(const kiln_channels *channels, scale *group, size_t count,
                              kiln_arena *arena)
{
    kiln_check check = kiln_check_default(&kiln_measure_l2);
    kiln_buffer name = {0};
    qsort(group, count, sizeof *group, by_index);
    kiln_buffer_printf(&name, "channel%s", count > 1 ? "s" : "");
    for (size_t i = 0; i < count; i++) {
        KILN_ARENA_PUSH(arena, check.channels, group[i].index);
        if (i < NAMED_CHANNELS)
            kiln_buffer_printf(&name, "%s %zu", i ? "," : "", group[i].index);
    }
    if (count > NAMED_CHANNELS)
        kiln_buffer_printf(&name, " and %zu more", count - NAMED_CHANNELS);
    check.name = kiln_arena_format(arena, "%s of axis %d", name.data, channels->axis);
    check.has_axis = true;
    check.axis = channels->axis;
    kiln_buffer_free(&name);
    return check;
}

/* A channel that is mostly zero, as after a ReLU, is small because it is rare. */
static size_t list_scales(const kiln_channels *channels, scale *scales)
{
    double least = channels->count > FEW_CHANNELS ? LEAST_LIVE_RMS : KILN_ABSOLUTE_FLOOR;
    size_t most_set = 0, count = 0;
    KILN_EACH (channel, *channels)
        most_set = KILN_MAX(most_set, channel->count - channel->zero_count);
    for (size_t i = 0; i < channels->count; i++) {
        const kiln_channel *channel = &channels->items[i];
        if (3 * (channel->count - channel->zero_count) >= most_set &&
            kiln_channel_rms(channel) > least)
            scales[count++] = (scale){i, kiln_channel_rms(channel)};
    }
    qsort(scales, count, sizeof *scales, by_rms);
    return count;
}

static void add_groups(const kiln_channels *channels, double whole_rms, kiln_arena *arena,
                       kiln_checks *checks)
{
    scale *scales = kiln_alloc(channels->count, sizeof *scales);
    size_t count = list_scales(channels, scales), first = 0;
    double squares = 0;
    for (size_t i = 0; i + 1 < count; i++) {
        squares += scales[i].rms * scales[i].rms;
        if (channels->count > FEW_CHANNELS && scales[i + 1].rms < SCALE_GAP * scales[i].rms)
            continue;
        size_t size = i + 1 - first;
        if (SCALE_GAP * sqrt(squares / (double)size) < whole_rms)
            KILN_ARENA_PUSH(arena, *checks, check_group(channels, scales + first, size, arena));
        first = i + 1;
        squares = 0;
    }
    free(scales);
}

kiln_checks kiln_channel_checks(const kiln_profile *profile, kiln_arena *arena)
{
    kiln_checks checks = {0};
    double whole_rms = kiln_channel_rms(&profile->values);
    add_groups(&profile->second_axis, whole_rms, arena, &checks);
    add_groups(&profile->last_axis, whole_rms, arena, &checks);
    return checks;
}
