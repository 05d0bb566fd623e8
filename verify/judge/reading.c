/* Tells class scores from embeddings, hidden states and regressions, by what the graph ends in, the
 * output's name and the reference's values. docs/verification.md lists the rules. */
#include "verify/judge/state.h"

/* Regressions of a few numbers are common, and embeddings come in multiples of 16. */
enum { MOST_REGRESSED = 4, EMBEDDING_STEP = 16 };

/* Training by cross-entropy moves a row's logits against one another, so their sum varies by less
 * than this share of their variances. */
#define BALANCED_SHARE 0.15

static const char *const never_classes[] = {"box", "attn", "attention", "mask", NULL};
static const char *const class_words[] = {"logit", "prob", "class", "softmax", NULL};
static const char *const other_words[] = {
    "embed",  "hidden", "feat",  "pool",   "state", "present", "past",     "cache", "latent",
    "vector", "regr",   "coord", "point",  "mark",  "offset",  "delta",    "value", "mel",
    "audio",  "image",  "pose",  "action", "param", "depth",   "forecast", NULL};

static bool is_reconstruction(const kiln_profile *profile)
{
    size_t width = profile->last_axis.count;
    return width > 1 && (int64_t)width == profile->origin.input_width;
}

static bool is_balanced(const kiln_channels *channels)
{
    double variance = 0;
    KILN_EACH (channel, *channels)
        variance += kiln_channel_variance(channel);
    return kiln_channel_variance(&channels->row_sums) < BALANCED_SHARE * variance;
}

static bool looks_like_logits(const kiln_profile *profile, int axis, bool has_scales)
{
    const kiln_channels *channels =
        axis == profile->last_axis.axis ? &profile->last_axis : &profile->second_axis;
    if (profile->origin.ending != KILN_ENDS_IN_LAYER || channels->count < 2 ||
        is_reconstruction(profile) || has_scales)
        return false;
    bool is_one_row = kiln_rows_along(&profile->form, axis).count == (size_t)profile->form.dims[0];
    bool is_named = kiln_name_has(profile->name, (const char *[]){"score", NULL});
    return is_balanced(channels) ||
           (is_one_row &&
            (is_named || (channels->count > MOST_REGRESSED && channels->count % EMBEDDING_STEP)));
}

static bool is_span_end(const kiln_profile *profile)
{
    return profile->form.rank == 2 &&
           (profile->origin.ending == KILN_ENDS_IN_SPLIT_LAYER ||
            kiln_name_has(profile->name, (const char *[]){"start_logit", "end_logit", "start_score",
                                                          "end_score", NULL}));
}

static kiln_reading read_floats(const kiln_profile *profile, bool has_scales, int *axis)
{
    int rank = profile->form.rank;
    bool is_named = kiln_name_has(profile->name, class_words);
    *axis = rank == 4 ? 1 : rank - 1;
    if (kiln_name_has(profile->name, never_classes) || profile->origin.follows_nms ||
        (!is_named && kiln_name_has(profile->name, other_words)))
        return KILN_READ_AS_VALUES;
    if (profile->origin.ending == KILN_ENDS_IN_SIGMOID)
        return rank <= 2 && !is_reconstruction(profile) ? KILN_READ_AS_SIGMOIDS
                                                        : KILN_READ_AS_VALUES;
    for (int i = 0; i < rank; i++) {
        int each = (*axis + i) % rank;
        if (kiln_profile_sums_to_one(profile, each)) {
            *axis = each;
            return is_span_end(profile) ? KILN_READ_AS_SPAN_END : KILN_READ_AS_PROBABILITIES;
        }
    }
    if (rank < 2 || profile->form.dims[*axis] < 2)
        return KILN_READ_AS_VALUES;
    if (is_span_end(profile))
        return KILN_READ_AS_SPAN_END;
    bool are_logits = is_named || profile->origin.ending == KILN_ENDS_IN_LOG_SOFTMAX ||
                      looks_like_logits(profile, *axis, has_scales);
    return are_logits ? KILN_READ_AS_LOGITS : KILN_READ_AS_VALUES;
}

kiln_reading kiln_output_read(const kiln_judged_output *output, bool has_scales, int *axis)
{
    *axis = 0;
    if (kiln_main_check(output)->measure->is_set)
        return KILN_READ_AS_DETECTIONS;
    if (!output->profile.has_floats)
        return output->decision.scores ? KILN_READ_AS_LABELS : KILN_READ_AS_INTEGERS;
    return output->profile.element_count ? read_floats(&output->profile, has_scales, axis)
                                         : KILN_READ_AS_VALUES;
}

const char *const kiln_reading_names[] = {
    [KILN_READ_AS_VALUES] = "values",
    [KILN_READ_AS_INTEGERS] = "integers",
    [KILN_READ_AS_DETECTIONS] = "detections",
    [KILN_READ_AS_LABELS] = "labels",
    [KILN_READ_AS_LOGITS] = "class logits",
    [KILN_READ_AS_PROBABILITIES] = "class probabilities",
    [KILN_READ_AS_SIGMOIDS] = "yes-or-no probabilities",
    [KILN_READ_AS_SPAN_END] = "one end of a span",
};
