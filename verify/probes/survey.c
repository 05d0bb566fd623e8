#include "verify/probes/survey.h"

#include <string.h>

/* Steps of a signal have fewer channels than this. */
enum { LEAST_FEATURES = 8 };

/* Settings have fewer elements than this. */
enum { LEAST_ELEMENTS = 16 };

bool kiln_mentions(const char *text, const char *const *words)
{
    for (; text && *words; words++)
        if (strcasestr(text, *words))
            return true;
    return false;
}

const kiln_surveyed_input *kiln_survey_input(const kiln_survey *survey, const char *name)
{
    KILN_EACH (input, survey->inputs)
        if (strcmp(input->name, name) == 0)
            return input;
    return NULL;
}

bool kiln_input_has_level(const kiln_surveyed_input *input)
{
    return input->role == KILN_INPUT_DATA && kiln_dtype_is_float(input->dtype) &&
           input->least_count >= LEAST_ELEMENTS && !input->is_whole &&
           isfinite(input->high - input->low);
}

bool kiln_input_is_signal(const kiln_survey *survey, const kiln_surveyed_input *input)
{
    const int64_t *dims = input->sightings[survey->all.items[0]].dims;
    int64_t features = 1;
    for (int i = 1; i < input->rank; i++)
        features *= input->axes[i] ? 1 : dims[i];
    bool holds_numbers = kiln_dtype_is_float(input->dtype) || input->dtype == KILN_UINT8;
    return holds_numbers && (features < LEAST_FEATURES || (input->rank > 3 && dims[1] <= 4));
}

static void list_inputs(kiln_survey *survey, const kiln_feed *feed, const kiln_inputs *declared)
{
    size_t sample_count = kiln_samples_describe(survey->samples)->count;
    for (size_t i = 0; i < feed->count; i++) {
        kiln_surveyed_input input = {
            .name = kiln_arena_strdup(survey->arena, feed->names[i]),
            .role = KILN_INPUT_DATA,
            .dtype = feed->tensors[i].dtype,
            .rank = feed->tensors[i].rank,
            .sightings = kiln_arena_alloc(survey->arena, sample_count, sizeof(kiln_sighting)),
            .low = INFINITY,
            .high = -INFINITY,
            .least_count = SIZE_MAX,
            .is_whole = true,
            .has_two_values = true,
            .counts_up = !kiln_dtype_is_float(feed->tensors[i].dtype),
        };
        KILN_EACH (known, *declared)
            if (strcmp(known->value->name, input.name) == 0)
                input.declared = known;
        if (!input.declared || input.declared->is_encoded)
            input.role = KILN_INPUT_OPAQUE;
        KILN_ARENA_PUSH(survey->arena, survey->inputs, input);
    }
}

/* A third value is one that differs from both ends of the range so far. */
static void look_at_values(kiln_surveyed_input *input, const kiln_tensor *tensor,
                           kiln_sighting *seen)
{
    size_t count = kiln_tensor_count(tensor);
    size_t width = tensor->rank ? (size_t)tensor->dims[tensor->rank - 1] : 1;
    seen->low = INFINITY, seen->high = -INFINITY, seen->first = kiln_tensor_get(tensor, 0);
    for (size_t i = 0; i < count; i++) {
        double value = kiln_tensor_get(tensor, i);
        if (input->low < input->high && value != input->low && value != input->high)
            input->has_two_values = false;
        input->is_whole = input->is_whole && value == floor(value);
        input->counts_up = input->counts_up && value == seen->first + (double)(i % width);
        seen->low = KILN_MIN(value, seen->low), seen->high = KILN_MAX(value, seen->high);
        input->low = KILN_MIN(value, input->low), input->high = KILN_MAX(value, input->high);
    }
    input->least_count = KILN_MIN(input->least_count, count);
}

static void look_at_sample(kiln_survey *survey, const kiln_feed *feed, size_t sample)
{
    KILN_EACH (input, survey->inputs) {
        const kiln_tensor *tensor = kiln_feed_find(feed, input->name);
        if (!tensor || tensor->rank != input->rank || !kiln_tensor_count(tensor))
            input->role = KILN_INPUT_OPAQUE;
        if (!tensor || input->role == KILN_INPUT_OPAQUE)
            continue;
        input->sightings[sample].dims =
            kiln_arena_copy(survey->arena, tensor->dims, (size_t)tensor->rank, sizeof(int64_t));
        look_at_values(input, tensor, &input->sightings[sample]);
    }
}

static bool always_starts_with(const kiln_survey *survey, const kiln_surveyed_input *input,
                               double value)
{
    KILN_EACH (sample, survey->all)
        if (input->sightings[*sample].first != value)
            return false;
    return true;
}

/* Most masks have 1 for a real step. One that marks the padding, or is added to scores, has 0. */
static bool read_as_mask(const kiln_survey *survey, kiln_surveyed_input *input)
{
    bool is_named = KILN_MENTIONS(input->name, "mask");
    if (survey->inputs.count < 2 || input->rank < 2 || !input->has_two_values)
        return false;
    if (is_named && input->high == 0 && input->low < 0) {
        input->pad_value = input->low;
        return true;
    }
    if (!input->is_whole || input->low < 0 || input->high > 1)
        return false;
    bool marks_padding = input->high == 0 ? !kiln_dtype_is_float(input->dtype)
                                          : KILN_MENTIONS(input->name, "pad") &&
                                                always_starts_with(survey, input, 0);
    input->real_value = !marks_padding;
    input->pad_value = marks_padding;
    return is_named ? marks_padding || input->high == 1 : always_starts_with(survey, input, 1);
}

static void find_role(const kiln_survey *survey, kiln_surveyed_input *input)
{
    if (input->role == KILN_INPUT_OPAQUE)
        return;
    if (read_as_mask(survey, input))
        input->role = KILN_INPUT_MASK;
    else if (input->counts_up && input->rank &&
             input->sightings[survey->all.items[0]].dims[input->rank - 1] > 1)
        input->role = KILN_INPUT_POSITIONS;
}

static kiln_sample_set list_distinct(kiln_survey *survey)
{
    const kiln_samples_info *info = kiln_samples_describe(survey->samples);
    KILN_VECTOR(size_t) all = {0};
    KILN_EACH (sample, info->held_out)
        KILN_ARENA_PUSH(survey->arena, all, *sample);
    KILN_EACH (sample, info->tuning)
        if (info->held_out.count < info->distinct_count)
            KILN_ARENA_PUSH(survey->arena, all, *sample);
    return (kiln_sample_set){all.items, all.count};
}

kiln_status kiln_survey_take(kiln_survey *survey, const kiln_inputs *declared, kiln_error *err)
{
    survey->all = list_distinct(survey);
    KILN_EACH (sample, survey->all) {
        kiln_feed feed;
        kiln_status status = kiln_samples_read(survey->samples, *sample, &feed, err);
        if (status == KILN_OK && sample == survey->all.items)
            list_inputs(survey, &feed, declared);
        if (status == KILN_OK)
            look_at_sample(survey, &feed, *sample);
        kiln_feed_free(&feed);
        KILN_TRY(status);
    }
    KILN_EACH (input, survey->inputs)
        find_role(survey, input);
    kiln_survey_find_axes(survey);
    return KILN_OK;
}
