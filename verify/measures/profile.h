/* What the reference has shown of one output, over all the samples. */
#ifndef KILN_VERIFY_MEASURES_PROFILE_H
#define KILN_VERIFY_MEASURES_PROFILE_H

#include "common/arena.h"
#include "verify/measures/elements.h"

/* One index along an axis, without its NaNs and mask values. */
typedef struct {
    double low, high, squares;
    size_t count, zero_count;
    bool has_fractions;
} kiln_channel;

/* Empty if the axis has no fixed size, since it then holds no channels. */
typedef struct {
    kiln_channel *items;
    size_t count;
    int axis;
} kiln_channels;

typedef struct {
    const char *name;
    kiln_tensor form; /* Of the last tensor with anything in it. It has no data. */
    bool has_floats;
    size_t float_count, nan_count;
    double low, high;
    KILN_VECTOR(double) rms; /* Of each tensor. */
    uint32_t axes_not_summing_to_one;
    kiln_channels second_axis, last_axis;
} kiln_profile;

/* A profile starts zeroed but for its name, and keeps its memory in `arena`. */
void kiln_profile_add(kiln_profile *profile, const kiln_tensor *tensor, kiln_arena *arena);

/* The root mean square of the tensor that is `share` of the way up; 0 if there was none. */
double kiln_profile_rms(const kiln_profile *profile, double share);

/* Does it stay within [0, 1]? */
bool kiln_profile_is_probability(const kiln_profile *profile);
bool kiln_profile_sums_to_one(const kiln_profile *profile, int axis);

#endif
