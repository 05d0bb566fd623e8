/* A batch of unlike samples shows whether one item affects another. One item alone shows whether it
 * leant on its fellows. */
#include "verify/probes/probe.h"

enum { MAX_ITEMS = 4, MAX_ROWS_OF_A_SAMPLE = 4 };

static double peak_of(const kiln_survey *survey, size_t sample)
{
    KILN_EACH (input, survey->inputs)
        if (input->role == KILN_INPUT_DATA && kiln_dtype_is_float(input->dtype))
            return fmax(input->sightings[sample].high, -input->sightings[sample].low);
    return 0;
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
static void bring_to_common_sizes(const kiln_probe *probe, kiln_feed *feed)
{
    const kiln_survey *survey = probe->owner->survey;
    const size_t *picked = probe->details;
    kiln_edit_keep_items(survey, feed, probe->size);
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
    bring_to_common_sizes(probe, feed);
    for (size_t i = 1; i < probe->item_count; i++) {
        kiln_feed item;
        kiln_status status = kiln_samples_read(survey->samples, picked[i], &item, err);
        if (status == KILN_OK) {
            bring_to_common_sizes(probe, &item);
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
    int64_t items =
        KILN_MIN((int64_t)KILN_MIN(maker->probes->part.count, MAX_ITEMS), batch->allowed.most);
    int64_t rows = KILN_MIN(batch->seen.least, (int64_t)MAX_ROWS_OF_A_SAMPLE);
    rows = KILN_MIN(kiln_axis_clamp(batch, items * rows) / items, batch->seen.least);
    if (items < 2 || items * rows < batch->allowed.least)
        return;
    size_t *picked = pick_unlike(survey, maker->probes->part, (size_t)items);
    kiln_probe_offer(maker, (kiln_probe){
                                .name = kiln_arena_format(survey->arena,
                                                          "batch of %d unlike samples", (int)items),
                                .lacking = "samples that are batches of unlike items",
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
                   .lacking = "samples with so small a batch",
                   .edit = keep_fewest,
               });
}
