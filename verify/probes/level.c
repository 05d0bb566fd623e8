/* Louder and partly silent inputs, where nothing bounds the samples' values. */
#include "verify/probes/probe.h"
#include "verify/quantile.h"

enum { SILENT_FRACTION = 4, MAX_FEATURES = 4096, MAX_SURVEYED = 64, MAX_INPUTS = 2 };

/* The loud probe lies this many standard deviations up the samples' log levels, but between these
 * multiples of the loudest. */
static const double reach = 3, least_gain = 1.25, most_gain = 4;

typedef struct {
    double *centres; /* The mean of each feature along the last axis, or one for all. */
    size_t width;
    double target_rms; /* About the centres. */
    double ceiling;    /* Of the peak, which grows no more than the level does. */
} level;

/* Pixels and clipped or normalised signals come up against one limit again and again. */
static bool has_open_range(const kiln_survey *survey, const kiln_surveyed_input *input)
{
    size_t near_limit = 0;
    KILN_EACH (sample, survey->all)
        near_limit +=
            kiln_sighting_peak(&input->sightings[*sample]) > 0.99 * fmax(input->high, -input->low);
    return near_limit < KILN_MAX(survey->all.count / 4, 3);
}

static double rms_about(const level *l, const kiln_tensor *tensor)
{
    size_t count = kiln_tensor_count(tensor);
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += pow(kiln_tensor_get(tensor, i) - l->centres[i % l->width], 2);
    return sqrt(squares / (double)count);
}

/* One pass for the centres and one for each sample's level about them. */
static kiln_status measure(const kiln_survey *survey, const kiln_surveyed_input *input,
                           kiln_sample_set set, level *l, double *levels, kiln_error *err)
{
    for (size_t i = 0; i < 2 * set.count; i++) {
        kiln_feed feed;
        kiln_status status =
            kiln_samples_read(survey->samples, set.items[i % set.count], &feed, err);
        const kiln_tensor *tensor = status == KILN_OK ? kiln_edit_tensor(&feed, input) : NULL;
        size_t count = tensor && i < set.count ? kiln_tensor_count(tensor) : 0;
        for (size_t j = 0; j < count; j++)
            l->centres[j % l->width] +=
                kiln_tensor_get(tensor, j) * (double)l->width / (double)(count * set.count);
        if (tensor && i >= set.count)
            levels[i - set.count] = rms_about(l, tensor);
        kiln_feed_free(&feed);
        KILN_TRY(status);
    }
    return KILN_OK;
}

/* Zero if the levels are all the same, as those of unit vectors are. */
static double extrapolate(const double *levels, size_t count)
{
    double sum = 0, squares = 0, loudest = 0, audible = 0;
    for (size_t i = 0; i < count; i++) {
        double log_level = levels[i] > 0 ? log(levels[i]) : 0;
        sum += log_level, squares += log_level * log_level, audible += levels[i] > 0;
        loudest = fmax(loudest, levels[i]);
    }
    if (audible < 2)
        return least_gain * loudest;
    double mean = sum / audible, deviation = sqrt(fmax(squares / audible - mean * mean, 0));
    return fmin(fmax(exp(mean + reach * deviation), least_gain * loudest), most_gain * loudest);
}

/* NULL after a failure. */
static level *survey_level(kiln_probe_maker *maker, const kiln_surveyed_input *input)
{
    const kiln_survey *survey = maker->survey;
    kiln_sample_set set = kiln_sample_set_first(survey->all, MAX_SURVEYED);
    int last = input->rank - 1;
    size_t width = (size_t)input->sightings[set.items[0]].dims[last];
    level *l = kiln_arena_alloc(survey->arena, 1, sizeof *l);
    l->width = input->axes[last] || width > MAX_FEATURES || input->rank > 3 ? 1 : width;
    l->centres = kiln_arena_alloc(survey->arena, l->width, sizeof *l->centres);

    double levels[MAX_SURVEYED], peak = fmax(input->high, -input->low);
    maker->has_failed |= measure(survey, input, set, l, levels, maker->err) != KILN_OK;
    if (maker->has_failed)
        return NULL;
    l->target_rms = extrapolate(levels, set.count);
    /* Samples that stay within one of the usual full scales are taken to be bound by it. */
    double full_scale = peak <= 1                                      ? 1
                        : input->low >= 0 && peak > 128 && peak <= 255 ? 255
                                                                       : INFINITY;
    l->ceiling = fmin(peak * l->target_rms / kiln_quantile(levels, set.count, 1), full_scale);
    return l;
}

static kiln_status amplify(const kiln_probe *probe, const kiln_drive *drive, kiln_feed *feed,
                           kiln_error *err)
{
    const level *l = probe->details;
    kiln_tensor *tensor = kiln_edit_tensor(feed, probe->input);
    double rms = rms_about(l, tensor),
           peak = kiln_sighting_peak(&probe->input->sightings[drive->sample]);
    if (rms == 0)
        return kiln_fail(err, KILN_ERR_INPUT, "the sample is silent");
    double gain = fmin(l->target_rms / rms, l->ceiling / peak);
    double floor = probe->input->low >= 0 ? probe->input->low : -INFINITY;
    for (size_t i = 0, count = kiln_tensor_count(tensor); i < count; i++) {
        double centre = l->centres[i % l->width];
        kiln_tensor_set(tensor, i,
                        fmax(centre + gain * (kiln_tensor_get(tensor, i) - centre), floor));
    }
    return KILN_OK;
}

static const size_t *find_loudest(kiln_sample_set part, const kiln_surveyed_input *input)
{
    const size_t *loudest = part.items;
    KILN_EACH (sample, part)
        if (kiln_sighting_peak(&input->sightings[*sample]) >
            kiln_sighting_peak(&input->sightings[*loudest]))
            loudest = sample;
    return loudest;
}

void kiln_probe_louder(kiln_probe_maker *maker)
{
    const kiln_survey *survey = maker->survey;
    size_t count = 0;
    KILN_EACH (input, survey->inputs) {
        if (!kiln_input_has_level(input) || !has_open_range(survey, input) || count++ >= MAX_INPUTS)
            continue;
        kiln_probe_offer(
            maker, (kiln_probe){
                       .name = kiln_arena_format(survey->arena, "louder '%s'", input->name),
                       .remedy = kiln_arena_format(survey->arena,
                                                   "Add samples where '%s' has the largest values "
                                                   "that it will ever have",
                                                   input->name),
                       .shows = "louder inputs",
                       .edit = amplify,
                       .input = input,
                       .details = survey_level(maker, input),
                       .sources = {find_loudest(maker->probes->part, input), 1},
                   });
    }
}

/* A length or a side if there is one, and otherwise the longest axis. */
static int find_axis_to_silence(const kiln_survey *survey, const kiln_surveyed_input *input)
{
    const int64_t *dims = input->sightings[survey->all.items[0]].dims;
    int longest = input->rank - 1;
    for (int i = 0; i < input->rank; i++) {
        if (input->axes[i] && input->axes[i] != survey->batch)
            return i;
        longest = i > 0 && dims[i] > dims[longest] ? i : longest;
    }
    return longest;
}

static kiln_status silence(const kiln_probe *probe, const kiln_drive *drive, kiln_feed *feed,
                           kiln_error *err)
{
    (void)drive, (void)err;
    kiln_tensor *tensor = kiln_edit_tensor(feed, probe->input);
    int axis = (int)probe->size;
    kiln_tensor_fill_span(tensor, axis, tensor->dims[axis] - tensor->dims[axis] / SILENT_FRACTION,
                          tensor->dims[axis], 0);
    return KILN_OK;
}

/* Zero means nothing to a feature that lies far from it, such as a year or a pressure. */
static bool is_near_zero(const level *l)
{
    for (size_t i = 0; i < l->width; i++)
        if (fabs(l->centres[i]) > 2 * l->target_rms)
            return false;
    return true;
}

void kiln_probe_silence(kiln_probe_maker *maker)
{
    const kiln_survey *survey = maker->survey;
    KILN_EACH (input, survey->inputs) {
        if (!kiln_input_has_level(input))
            continue;
        int axis = find_axis_to_silence(survey, input);
        if (input->sightings[maker->probes->part.items[0]].dims[axis] < SILENT_FRACTION)
            continue;
        bool is_clip = input->axes[axis] && input->axes[axis]->kind == KILN_AXIS_LENGTH;
        const level *l =
            is_clip || has_open_range(survey, input) ? survey_level(maker, input) : NULL;
        if (!l || !is_near_zero(l))
            continue;
        kiln_probe_offer(
            maker, (kiln_probe){
                       .name = kiln_arena_format(survey->arena, "partly silent '%s'", input->name),
                       .remedy = kiln_arena_format(
                           survey->arena, "Add samples where part of '%s' is zero", input->name),
                       .shows = "partly silent inputs",
                       .edit = silence,
                       .input = input,
                       .size = axis,
                   });
        return;
    }
}
