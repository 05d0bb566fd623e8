/* Finds which axes of the inputs are a batch, a length or an image's sides, and which go together.
 * A wrong guess is harmless: the original then refuses the probe, or takes it as a valid input. */
#include <string.h>

#include "verify/probes/survey.h"

enum { MAX_CHANNELS = 4 };

static const kiln_dim *declared_dim(const kiln_surveyed_input *input, int index)
{
    const kiln_type *type = &input->declared->value->type;
    return index < type->rank ? &type->dims[index] : NULL;
}

static const char *symbol_of(const kiln_surveyed_input *input, int index)
{
    const kiln_dim *dim = declared_dim(input, index);
    return dim ? dim->symbol : NULL;
}

/* Does the model leave it open, and is it not yet spoken for? */
static bool is_free(const kiln_surveyed_input *input, int index)
{
    if (input->role == KILN_INPUT_OPAQUE || index >= input->rank || input->axes[index])
        return false;
    const kiln_dim *dim = declared_dim(input, index);
    return !dim || dim->size < 0;
}

static bool has_sizes_of(const kiln_survey *survey, const kiln_surveyed_input *input, int index,
                         const kiln_axis *axis)
{
    KILN_EACH (sample, survey->all)
        if (input->sightings[*sample].dims[index] != kiln_axis_size(axis, *sample))
            return false;
    return true;
}

static void join(kiln_surveyed_input *input, int index, kiln_axis *axis)
{
    const kiln_input *declared = input->declared;
    input->axes[index] = axis;
    if (input->role == KILN_INPUT_MASK && index == input->rank - 1 &&
        axis->kind == KILN_AXIS_LENGTH)
        axis->mask = input;
    if (index >= declared->form.rank)
        return;
    kiln_size_range stated = {declared->form.dims[index], declared->form.dims[index]};
    if (stated.most < 0)
        stated = declared->ranges[index];
    if (stated.most > 0) {
        axis->allowed.least = KILN_MAX(axis->allowed.least, stated.least);
        axis->allowed.most =
            KILN_MAX(KILN_MIN(axis->allowed.most, stated.most), axis->allowed.least);
        axis->is_stated = true;
    }
}

static kiln_axis *add_axis(kiln_survey *survey, kiln_axis_kind kind, kiln_surveyed_input *input,
                           int index)
{
    if (survey->axis_count == KILN_MAX_PROBED_AXES)
        return NULL;
    kiln_axis *axis = &survey->axes[survey->axis_count++];
    *axis = (kiln_axis){kind, input, index, .seen = {INT64_MAX, 0}, .allowed = {1, INT64_MAX}};
    KILN_EACH (sample, survey->all) {
        axis->seen.least = KILN_MIN(axis->seen.least, kiln_axis_size(axis, *sample));
        axis->seen.most = KILN_MAX(axis->seen.most, kiln_axis_size(axis, *sample));
    }
    join(input, index, axis);
    return axis;
}

static bool has_axis(const kiln_surveyed_input *input, const kiln_axis *axis)
{
    for (int i = 0; i < input->rank; i++)
        if (input->axes[i] == axis)
            return true;
    return false;
}

static bool names_a_length(const char *symbol)
{
    return KILN_MENTIONS(symbol, "seq", "len", "time", "frame", "token") ||
           (symbol && strcasecmp(symbol, "t") == 0);
}

static int find_symbol(const kiln_surveyed_input *input, const char *symbol)
{
    for (int i = 0; i < input->rank; i++)
        if (is_free(input, i) && symbol && KILN_MENTIONS(symbol_of(input, i), symbol))
            return i;
    return -1;
}

/* The first axis, or the second where time or a recurrent net's layers come first. */
static int guess_batch_index(const kiln_surveyed_input *input)
{
    int named = find_symbol(input, "batch");
    if (named >= 0)
        return named;
    int index = is_free(input, 0) && names_a_length(symbol_of(input, 0));
    return input->rank > index + 1 && is_free(input, index) ? index : -1;
}

static void find_batch(kiln_survey *survey)
{
    kiln_axis *batch = NULL;
    KILN_EACH (input, survey->inputs)
        if (!batch && guess_batch_index(input) >= 0)
            batch = add_axis(survey, KILN_AXIS_BATCH, input, guess_batch_index(input));
    KILN_EACH (input, survey->inputs) {
        int guess = batch ? guess_batch_index(input) : 0;
        for (int i = KILN_MAX(guess, 0); batch && i < input->rank && !has_axis(input, batch); i++)
            if (is_free(input, i) && has_sizes_of(survey, input, i, batch) &&
                !names_a_length(symbol_of(input, i)) && i <= KILN_MAX(guess, 1))
                join(input, i, batch);
    }
    survey->batch = batch;
}

/* Joins an axis of that kind with the same sizes, or starts one. A square image's sides stay two.
 */
static void place(kiln_survey *survey, kiln_axis_kind kind, kiln_surveyed_input *input, int index)
{
    for (kiln_axis *axis = survey->axes; axis < survey->axes + survey->axis_count; axis++) {
        if (axis->kind == kind && has_sizes_of(survey, input, index, axis) &&
            !(kind == KILN_AXIS_IMAGE && has_axis(input, axis))) {
            join(input, index, axis);
            return;
        }
    }
    add_axis(survey, kind, input, index);
}

static bool is_side(const kiln_survey *survey, const kiln_surveyed_input *input, int index)
{
    return is_free(input, index) &&
           input->sightings[survey->all.items[0]].dims[index] > MAX_CHANNELS;
}

static bool has_image(const kiln_survey *survey)
{
    for (size_t i = 0; i < survey->axis_count; i++)
        if (survey->axes[i].kind == KILN_AXIS_IMAGE)
            return true;
    return false;
}

/* Two or three open sides, channels first or last. A mask has them only beside an image. */
static void find_sides(kiln_survey *survey, kiln_surveyed_input *input)
{
    if (input->role == KILN_INPUT_OPAQUE || input->rank < 3)
        return;
    const int64_t *dims = input->sightings[survey->all.items[0]].dims;
    bool is_batched = input->axes[0] != NULL,
         is_channels_first = is_side(survey, input, input->rank - 1);
    bool is_picture = input->role == KILN_INPUT_DATA && !KILN_MENTIONS(input->name, "mask") &&
                      (input->rank > 3 ||
                       (!is_batched && KILN_MIN(dims[0], dims[2]) <= MAX_CHANNELS && dims[0] > 1));
    int first = is_picture && input->rank > 3 && is_channels_first ? 2 : 0, sides = 0;
    for (int i = first; i < input->rank; i++)
        sides += is_side(survey, input, i);
    if (sides < 2 || !(is_picture || has_image(survey)))
        return;
    for (int i = first; i < input->rank; i++)
        if (is_side(survey, input, i))
            place(survey, KILN_AXIS_IMAGE, input, i);
}

static bool is_image(const kiln_surveyed_input *input)
{
    for (int i = 0; i < input->rank; i++)
        if (input->axes[i] && input->axes[i]->kind == KILN_AXIS_IMAGE)
            return true;
    return false;
}

static void find_lengths(kiln_survey *survey, kiln_surveyed_input *input)
{
    for (int i = 0; i < input->rank && !is_image(input); i++)
        if (is_free(input, i) && !KILN_MENTIONS(symbol_of(input, i), "channel", "feature"))
            place(survey, KILN_AXIS_LENGTH, input, i);
}

/* A length that the model fixes can still be padded. */
static void find_fixed_length(kiln_survey *survey, kiln_surveyed_input *mask)
{
    int last = mask->rank - 1;
    if (mask->role != KILN_INPUT_MASK || mask->rank != 2 || mask->axes[last])
        return;
    kiln_axis *axis = add_axis(survey, KILN_AXIS_LENGTH, mask, last);
    KILN_EACH (input, survey->inputs)
        if (axis && input->role != KILN_INPUT_OPAQUE && input->rank > last && !input->axes[last] &&
            has_sizes_of(survey, input, last, axis))
            join(input, last, axis);
}

/* It equals that length wherever an item is not padded. */
static bool measures(const kiln_survey *survey, const kiln_surveyed_input *input,
                     const kiln_axis *axis)
{
    bool is_named = KILN_MENTIONS(input->name, "len");
    KILN_EACH (sample, survey->all) {
        double size = (double)kiln_axis_size(axis, *sample), high = input->sightings[*sample].high;
        if (is_named ? high > size : high != size)
            return false;
    }
    return input->low > 0;
}

static void find_measure(kiln_survey *survey, kiln_surveyed_input *input)
{
    bool may_be = input->role == KILN_INPUT_DATA && !kiln_dtype_is_float(input->dtype) &&
                  input->dtype != KILN_BOOL && input->rank < 2 &&
                  (!input->axes[0] || input->axes[0] == survey->batch);
    for (kiln_axis *axis = survey->axes; may_be && axis < survey->axes + survey->axis_count;
         axis++) {
        if (axis->kind == KILN_AXIS_LENGTH && measures(survey, input, axis)) {
            input->role = KILN_INPUT_LENGTHS;
            input->measures = axis;
            return;
        }
    }
}

void kiln_survey_find_axes(kiln_survey *survey)
{
    static void (*const steps[])(kiln_survey *, kiln_surveyed_input *) = {
        find_sides, find_lengths, find_fixed_length, find_measure};
    find_batch(survey);
    for (size_t i = 0; i < KILN_COUNT(steps); i++)
        KILN_EACH (input, survey->inputs)
            steps[i](survey, input);
}
