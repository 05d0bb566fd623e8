/* What the graph and the reference have shown of one output, over all the samples. */
#ifndef KILN_VERIFY_MEASURES_PROFILE_H
#define KILN_VERIFY_MEASURES_PROFILE_H

#include "verify/measures/elements.h"
#include "verify/measures/origin.h"

/* The values at one index along an axis, without NaNs and mask values. */
typedef struct {
    double low, high, least_positive, sum, squares;
    size_t count, zero_count;
    bool has_fractions;
    bool exceeds_next_but_one; /* In some row, which a box's first corner never does. */
} kiln_channel;

/* Empty if the axis has no fixed size or a vast one, since it then holds no channels. */
typedef struct {
    kiln_channel *items;
    size_t count;
    int axis;
    kiln_channel row_sums;
} kiln_channels;

typedef struct {
    const char *name;
    kiln_output_origin origin;

    kiln_tensor form; /* Of the last tensor with anything in it. It has no data. */
    bool has_floats;  /* If so, the rest is of the floating-point tensors alone. */
    size_t element_count, nan_count;
    kiln_channel values;
    KILN_VECTOR(double) rms; /* Of each tensor. */
    uint32_t axes_not_summing_to_one;
    kiln_channels second_axis, last_axis;
} kiln_profile;

typedef KILN_VECTOR(const kiln_profile *) kiln_profiles;

/* A profile starts zeroed but for its first two fields, and keeps its memory in `arena`. */
void kiln_profile_add(kiln_profile *profile, const kiln_tensor *tensor, kiln_arena *arena);

/* The root mean square of the tensor that is `share` of the way up; 0 if there was none. */
double kiln_profile_rms(const kiln_profile *profile, double share);

/* Does it stay within [0, 1]? */
bool kiln_profile_is_probability(const kiln_profile *profile);
bool kiln_profile_sums_to_one(const kiln_profile *profile, int axis);

double kiln_channel_rms(const kiln_channel *channel);
double kiln_channel_variance(const kiln_channel *channel);

/* Does a name hold one of these words, in either case? The list ends with NULL. */
bool kiln_name_has(const char *name, const char *const *words);

#endif
