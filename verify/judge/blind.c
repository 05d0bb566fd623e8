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
static bool trim_alike(const kiln_measure *measure, kiln_tensor *a, kiln_tensor *b)
{
    size_t count = KILN_MIN(kiln_tensor_count(a), kiln_tensor_count(b));
    kiln_rows rows = {.width = 1, .stride = 1};
    if (kiln_tensor_same_shape(a, b) || !count || measure->labels)
        return false;
    if (kiln_measure_reads_rows(measure)) {
        rows = kiln_measure_rows(measure, a);
        if (rows.stride != 1 || kiln_measure_rows(measure, b).width != rows.width)
            return false;
    }
    *a = first_rows(a, count, rows.width);
    *b = first_rows(b, count, rows.width);
    return true;
}

static kiln_status tally_blindly(kiln_judge *judge, kiln_judged_output *output,
                                 const kiln_evidence *seen, const kiln_feed *other,
                                 kiln_tally *tally, kiln_error *err)
{
    kiln_output want = kiln_record_output(&seen->reference, output->name);
    kiln_output got = kiln_record_output(other, output->name);
    KILN_EACH (tensor, want)
        output->is_empty &= kiln_tensor_count(tensor) == 0;

    kiln_judged_output plain = {.measure = output->measure,
                                .has_floats = output->has_floats,
                                .peak = output->peak,
                                .tie_margin = output->tie_margin};
    kiln_tensor a, b;
    if (want.count == 1 && got.count == 1) {
        a = *want.items;
        b = *got.items;
        want.items = &a;
        got.items = &b;
        if (trim_alike(&plain.measure, &a, &b))
            plain.measure.has_axis = false;
    }
    return kiln_tally_output(judge, &plain, seen, &want, &got, tally, err);
}

/* Writes each output's tally `stride` apart. */
static kiln_status tally_neighbours(kiln_judge *judge, size_t sample, size_t next,
                                    kiln_tally *tallies, size_t stride, kiln_error *err)
{
    kiln_evidence seen = {.sample = sample};
    kiln_feed other = {0};
    kiln_status status = kiln_spool_read(judge->reference, sample, &seen.reference, err);
    if (status == KILN_OK)
        status = kiln_spool_read(judge->reference, next, &other, err);
    for (size_t i = 0; status == KILN_OK && i < judge->outputs.count; i++)
        status = tally_blindly(judge, &judge->outputs.items[i], &seen, &other, &tallies[i * stride],
                               err);
    kiln_feed_free(&seen.reference);
    kiln_feed_free(&other);
    return status;
}

kiln_status kiln_judge_score_blindly(kiln_judge *judge, kiln_error *err)
{
    kiln_sample_set set = kiln_samples_describe(judge->samples)->held_out;
    kiln_tally *tallies = kiln_alloc(judge->outputs.count * set.count, sizeof *tallies);
    kiln_status status = KILN_OK;
    KILN_EACH (output, judge->outputs)
        output->is_empty = true;
    for (size_t i = 0; status == KILN_OK && i < set.count; i++)
        status = tally_neighbours(judge, set.items[i], set.items[(i + 1) % set.count], &tallies[i],
                                  set.count, err);
    for (size_t i = 0; status == KILN_OK && i < judge->outputs.count; i++)
        judge->outputs.items[i].blind_error =
            kiln_tallies_error(&judge->outputs.items[i], &tallies[i * set.count], set.count);
    free(tallies);
    return status;
}
