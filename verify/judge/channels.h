/* Channels so much smaller than the rest of their output that L2 cannot see them, such as a
 * detector's scores beside its boxes. */
#ifndef KILN_VERIFY_JUDGE_CHANNELS_H
#define KILN_VERIFY_JUDGE_CHANNELS_H

#include "verify/judge/measure.h"

/* Each channel's largest magnitude in the reference. Start it as {.axis = ...}; free `peaks`. */
typedef struct {
    int axis; /* From the end, if negative. */
    int rank;
    size_t width;
    double *peaks;
    bool varies; /* The axis has no fixed size, so it holds no channels. */
} kiln_channel_peaks;

void kiln_channel_peaks_add(kiln_channel_peaks *channels, const kiln_tensor *tensor);

typedef struct {
    int axis;
    size_t count, width; /* How many are quiet, of how many. */
    const bool *is_quiet;
} kiln_quiet_channels;

/* `count` is zero unless they are enough to be a part of the answer. */
kiln_quiet_channels kiln_quiet_channels_find(const kiln_channel_peaks *channels, kiln_arena *arena);

/* Adds the squares of their difference and of their reference. */
void kiln_quiet_channels_add(const kiln_quiet_channels *quiet, const kiln_pair *pair,
                             kiln_ratio *squares);

#endif
