/* Scores a candidate that is blind to its input: it answers each held-out sample with the
 * reference's answer to the next. A real candidate has shown something only if it does far better.
 */
#include "verify/judge/tally.h"

static kiln_tensor first_rows(const kiln_tensor *tensor, size_t count, size_t width)
{
    return (kiln_tensor){
        tensor->dtype, 2, {(int64_t)(count / width), (int64_t)width}, tensor->data};
}

/* Inputs of other sizes give outputs of other sizes, which are compared as far as both go. */
static bool trim_alike(const kiln_check *check, kiln_tensor *a, kiln_tensor *b)
{
    size_t count = KILN_MIN(kiln_tensor_count(a), kiln_tensor_count(b));
    kiln_rows rows = {.width = 1, .stride = 1};
    if (kiln_tensor_same_shape(a, b) || !count || check->labels || check->measure->is_set)
        return false;
    if (check->measure->layout != KILN_READS_ELEMENTS) {
        rows = kiln_check_rows(check, a);
        if (rows.stride != 1 || kiln_check_rows(check, b).width != rows.width)
            return false;
    }
    *a = first_rows(a, count, rows.width);
    *b = first_rows(b, count, rows.width);
    return true;
}

static kiln_status tally_blindly(kiln_judge *judge, kiln_judged_output *output,
                                 const kiln_evidence *seen, kiln_series *series, kiln_error *err)
{
    kiln_output want = kiln_record_output(seen->want, output->name);
    kiln_output got = kiln_record_output(seen->got, output->name);
    KILN_EACH (tensor, want)
        output->is_empty &= kiln_tensor_count(tensor) == 0;

    kiln_judged_check plain = output->checks.items[0];
    plain.exposure = (kiln_moments){0};
    kiln_tensor a, b;
    if (want.count == 1 && got.count == 1) {
        a = *want.items;
        b = *got.items;
        want.items = &a;
        got.items = &b;
        if (trim_alike(&plain.check, &a, &b))
            plain.check.has_axis = false;
    }
    kiln_pair shared;
    KILN_TRY(kiln_evidence_pair(judge, output, seen, &shared, err));
    shared.scores = NULL;
    series->output = output;
    series->judged = &plain;
    kiln_series_add(series, 1, seen->sample, &shared, &want, &got, judge->budget);
    series->judged = output->checks.items;
    return KILN_OK;
}

static kiln_status tally_neighbours(kiln_judge *judge, size_t sample, size_t next,
                                    kiln_series *series, kiln_error *err)
{
    kiln_evidence seen;
    kiln_feed records[2] = {0};
    bool failed = kiln_evidence_open(judge, sample, &records[0], &records[1], &seen, err) ||
                  kiln_spool_read(judge->reference, sample, &records[0], err) ||
                  kiln_spool_read(judge->reference, next, &records[1], err);
    for (size_t i = 0; !failed && i < judge->outputs.count; i++)
        failed = tally_blindly(judge, &judge->outputs.items[i], &seen, &series[i], err);
    kiln_feed_free(&records[0]);
    kiln_feed_free(&records[1]);
    kiln_evidence_close(&seen);
    return failed ? err->status : KILN_OK;
}

kiln_status kiln_judge_score_blindly(kiln_judge *judge, kiln_error *err)
{
    kiln_sample_set set = kiln_samples_describe(judge->samples)->held_out;
    kiln_series *series = kiln_alloc(judge->outputs.count, sizeof *series);
    kiln_status status = KILN_OK;
    KILN_EACH (output, judge->outputs)
        output->is_empty = true;
    for (size_t i = 0; status == KILN_OK && i < set.count; i++)
        status = tally_neighbours(judge, set.items[i], set.items[(i + 1) % set.count], series, err);
    for (size_t i = 0; i < judge->outputs.count; i++) {
        if (status == KILN_OK)
            judge->outputs.items[i].blind_error = kiln_series_error(&series[i]);
        free(series[i].entries.items);
    }
    free(series);
    return status;
}
