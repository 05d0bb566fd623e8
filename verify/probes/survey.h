/* What the samples show of a model's inputs: their roles, their values, and the axes that vary. */
#ifndef KILN_VERIFY_PROBES_SURVEY_H
#define KILN_VERIFY_PROBES_SURVEY_H

#include "verify/samples.h"
#include "verify/samples/inputs.h"

typedef enum {
    KILN_INPUT_OPAQUE, /* Encoded, absent or empty at times, or of varying rank: never changed. */
    KILN_INPUT_DATA,
    KILN_INPUT_MASK,
    KILN_INPUT_POSITIONS, /* Counts up along its last axis. */
    KILN_INPUT_LENGTHS,   /* Holds each item's length along an axis of another input. */
} kiln_input_role;

/* One input in one sample. */
typedef struct {
    const int64_t *dims;
    double low, high, first;
} kiln_sighting;

typedef struct kiln_axis kiln_axis;

typedef struct {
    const char *name;
    kiln_input_role role;
    kiln_dtype dtype;
    int rank;
    kiln_sighting *sightings; /* By sample. */

    double low, high;
    size_t least_count; /* Of its elements. */
    bool is_whole, has_two_values, counts_up;
    double real_value, pad_value; /* Of a mask. */

    kiln_axis *axes[KILN_MAX_RANK]; /* NULL for an axis that probes leave alone. */
    const kiln_axis *measures;      /* For lengths. */
    const kiln_input *declared;     /* Or NULL. Good only while probes are proposed. */
} kiln_surveyed_input;

typedef enum { KILN_AXIS_BATCH, KILN_AXIS_LENGTH, KILN_AXIS_IMAGE } kiln_axis_kind;

/* Axes of one or more inputs that have the same size in every sample, and so change together. */
struct kiln_axis {
    kiln_axis_kind kind;
    const kiln_surveyed_input *input; /* The first that has it, at `index`. */
    int index;
    const kiln_surveyed_input *mask; /* Or NULL. */

    kiln_size_range seen, allowed;
    bool is_stated; /* `allowed` comes from --input-shapes. */
};

enum { KILN_MAX_PROBED_AXES = 8 };

typedef struct {
    kiln_arena *arena;
    kiln_samples *samples;
    kiln_sample_set all; /* The distinct ones. */
    KILN_VECTOR(kiln_surveyed_input) inputs;
    kiln_axis axes[KILN_MAX_PROBED_AXES];
    size_t axis_count;
    const kiln_axis *batch; /* Or NULL. */
} kiln_survey;

/* Reads every sample once. `survey` comes with its arena and samples. */
kiln_status kiln_survey_take(kiln_survey *survey, const kiln_inputs *declared, kiln_error *err);

/* axes.c: the last step of that. */
void kiln_survey_find_axes(kiln_survey *survey);

/* NULL if there is none of that name. */
const kiln_surveyed_input *kiln_survey_input(const kiln_survey *survey, const char *name);

static inline int64_t kiln_axis_size(const kiln_axis *axis, size_t sample)
{
    return axis->input->sightings[sample].dims[axis->index];
}

static inline int64_t kiln_axis_clamp(const kiln_axis *axis, int64_t size)
{
    return KILN_MIN(KILN_MAX(size, axis->allowed.least), axis->allowed.most);
}

static inline double kiln_sighting_peak(const kiln_sighting *seen)
{
    return fmax(seen->high, -seen->low);
}

/* Could it be louder or quieter? Not if it is a setting, such as a speed, or holds counts. */
bool kiln_input_has_level(const kiln_surveyed_input *input);

/* Does it hold a waveform or pixels, where a step is far less than a token or a frame? */
bool kiln_input_is_signal(const kiln_survey *survey, const kiln_surveyed_input *input);

/* Does `text`, which may be NULL, hold one of these words, in any case? They end with NULL. */
bool kiln_mentions(const char *text, const char *const *words);

#define KILN_MENTIONS(text, ...) kiln_mentions(text, (const char *const[]){__VA_ARGS__, NULL})

#endif
