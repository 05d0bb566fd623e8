/* Channels so much smaller than the rest of their output that its relative L2 cannot see them, such
 * as a detector's scores beside its boxes. */
#ifndef KILN_VERIFY_JUDGE_CHANNELS_H
#define KILN_VERIFY_JUDGE_CHANNELS_H

#include "verify/measures/measure.h"

typedef KILN_VECTOR(kiln_check) kiln_checks;

/* A check of relative L2 for each channel, or group of them, with a scale of its own. */
kiln_checks kiln_channel_checks(const kiln_profile *profile, kiln_arena *arena);

#endif
