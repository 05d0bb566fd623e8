/* A batch of unlike samples shows whether one item affects another. One item alone shows whether it
 * leant on its fellows. */
#include "verify/probes/probe.h"

enum { MAX_ITEMS = 4, MAX_ROWS_OF_A_SAMPLE = 4 };

/* Items of more elements than this come only in pairs, to bound the memory. */
enum { LARGE_ITEM = 1 << 20 };

static const kiln_surveyed_input *find_level(const kiln_survey *survey)
{
    KILN_EACH (input, survey->inputs)
        if (kiln_input_has_level(input))
            return input;
    return NULL;
}

static double peak_of(const kiln_survey *survey, size_t sample)
{
    const kiln_surveyed_input *input = find_level(survey);
    return input ? kiln_sighting_peak(&input->sightings[sample]) : 0;
}

/* A part has few samples, so its loudest and its quietest, items 0 and 1, are taken to the levels
 * of the loudest and the quietest of all. Levels within a factor of two are left as they are. */
static void stretch_level(const kiln_survey *survey, size_t item, size_t sample, kiln_feed *feed)
{
    double own = peak_of(survey, sample), least = own, most = own;
    KILN_EACH (other, survey->all) {
        double peak = peak_of(survey, *other);
        least = peak > 0 ? fmin(least, peak) : least;
        most = fmax(most, peak);
    }
    if (item > 1 || own == 0 || most < 2 * least)
        return;
    kiln_tensor *tensor = kiln_edit_tensor(feed, find_level(survey));
    for (size_t i = 0, count = kiln_tensor_count(tensor); i < count; i++)
        kiln_tensor_set(tensor, i, kiln_tensor_get(tensor, i) * (item ? least : most) / own);
}

static double length_of(const kiln_survey *survey, size_t sample)
{
    for (const kiln_axis *axis = survey->axes; axis < survey->axes + survey->axis_count; axis++)
        if (axis->kind == KILN_AXIS_LENGTH)
            return (double)kiln_axis_size(axis, sample);
    return 0;
}

static bool is_among(const size_t *samples, size_t count, size_t sample)
{
    for (size_t i = 0; i < count; i++)
        if (samples[i] == sample)
            return true;
    return false;
}

/* The samples with the largest and the smallest values, then the longest and the shortest. */
static size_t *pick_unlike(const kiln_survey *survey, kiln_sample_set part, size_t count)
{
    size_t *picked = kiln_arena_alloc(survey->arena, count, sizeof *picked);
    for (size_t i = 0; i < count; i++) {
        double best = NAN;
        KILN_EACH (sample, part) {
            double merit = (i < 2 ? peak_of : length_of)(survey, *sample) * (i % 2 ? -1 : 1);
            if (!is_among(picked, i, *sample) && !(merit <= best))
                best = merit, picked[i] = *sample;
        }
    }
    return picked;
}

/* Items are padded to the longest where there is a mask, and otherwise cut to the smallest. */
static void prepare_item(const kiln_probe *probe, size_t item, kiln_feed *feed)
{
    const kiln_survey *survey = probe->owner->survey;
    const size_t *picked = probe->details;
    kiln_edit_keep_items(survey, feed, probe->size);
    stretch_level(survey, item, picked[item], feed);
    for (const kiln_axis *axis = survey->axes; axis < survey->axes + survey->axis_count; axis++) {
        int64_t size = kiln_axis_size(axis, picked[0]);
        for (size_t i = 1; i < probe->item_count; i++)
            size = axis->mask ? KILN_MAX(size, kiln_axis_size(axis, picked[i]))
                              : KILN_MIN(size, kiln_axis_size(axis, picked[i]));
        if (axis->kind == KILN_AXIS_BATCH || size == kiln_edit_size(feed, axis))
            continue;
        int64_t real = KILN_MIN(kiln_edit_real_length(feed, axis), size);
        if (axis->kind == KILN_AXIS_LENGTH)
            kiln_edit_length(survey, feed, axis, (kiln_steps){0, real, size - real});
        else
            kiln_edit_side(survey, feed, axis, size);
    }
}

static kiln_status make_batch(const kiln_probe *probe, const kiln_drive *drive, kiln_feed *feed,
                              kiln_error *err)
{
    const kiln_survey *survey = probe->owner->survey;
    const size_t *picked = probe->details;
    (void)drive;
    prepare_item(probe, 0, feed);
    for (size_t i = 1; i < probe->item_count; i++) {
        kiln_feed item;
        kiln_status status = kiln_samples_read(survey->samples, picked[i], &item, err);
        if (status == KILN_OK) {
            prepare_item(probe, i, &item);
            if (!kiln_edit_append(survey, feed, &item))
                status = kiln_fail(err, KILN_ERR_INPUT, "the samples do not fit in one batch");
        }
        kiln_feed_free(&item);
        KILN_TRY(status);
    }
    return KILN_OK;
}

void kiln_probe_batch(kiln_probe_maker *maker)
{
    const kiln_survey *survey = maker->survey;
    const kiln_axis *batch = survey->batch;
    if (!batch)
        return;
    bool is_large = batch->input->least_count > LARGE_ITEM;
    size_t wanted = KILN_MIN(maker->probes->part.count, is_large ? 2U : MAX_ITEMS);
    int64_t items = KILN_MIN((int64_t)wanted, batch->allowed.most);
    int64_t rows = is_large ? 1 : KILN_MIN(batch->seen.least, (int64_t)MAX_ROWS_OF_A_SAMPLE);
    rows = KILN_MIN(kiln_axis_clamp(batch, items * rows) / items, batch->seen.least);
    if (items < 2 || items * rows < batch->allowed.least)
        return;
    size_t *picked = pick_unlike(survey, maker->probes->part, (size_t)items);
    kiln_probe_offer(maker, (kiln_probe){
                                .name = kiln_arena_format(survey->arena,
                                                          "batch of %d unlike samples", (int)items),
                                .remedy = "Add samples that are batches of unlike items",
                                .edit = make_batch,
                                .size = rows,
                                .details = picked,
                                .sources = {picked, 1},
                                .item_count = (size_t)items,
                            });
}

static kiln_status keep_fewest(const kiln_probe *probe, const kiln_drive *drive, kiln_feed *feed,
                               kiln_error *err)
{
    (void)drive, (void)err;
    kiln_edit_keep_fewest_items(probe->owner->survey, feed);
    return KILN_OK;
}

void kiln_probe_alone(kiln_probe_maker *maker)
{
    const kiln_axis *batch = maker->survey->batch;
    if (!batch || batch->seen.most <= batch->allowed.least)
        return;
    kiln_probe_offer(
        maker, (kiln_probe){
                   .name = batch->allowed.least == 1 ? "one sample alone" : "the smallest batch",
                   .remedy = "Add samples with so small a batch",
                   .edit = keep_fewest,
               });
}
