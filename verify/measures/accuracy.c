/* The drop in accuracy against labels that come with the samples. */
#include "verify/measures/measure.h"

static size_t count_answers(const kiln_check *check, const kiln_tensor *tensor)
{
    return kiln_dtype_is_float(tensor->dtype) ? kiln_check_rows(check, tensor).count
                                              : kiln_tensor_count(tensor);
}

static int64_t answer(const kiln_tensor *tensor, kiln_rows rows, size_t index)
{
    return kiln_dtype_is_float(tensor->dtype)
               ? (int64_t)kiln_row_best(tensor, rows, index, SIZE_MAX)
               : kiln_tensor_get_int(tensor, index);
}

/* An input without labels takes the reference's answers for them. */
static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    kiln_rows rows = kiln_check_rows(check, pair->want);
    size_t count = count_answers(check, pair->want);
    for (size_t i = 0; i < count; i++) {
        int64_t wanted = answer(pair->want, rows, i);
        int64_t label = pair->labels ? kiln_tensor_get_int(pair->labels, i) : wanted;
        bool was_right = wanted == label,
             is_right = pair->got && answer(pair->got, rows, i) == label;
        tally->ratio.part += was_right - is_right;
        tally->gained += is_right && !was_right;
        tally->correct += was_right;
    }
    tally->forgiven = tally->gained;
    tally->ratio.whole += (double)count;
    tally->count += (double)count;
}

/* Of the answers that change to or from their label, half are losses. */
static void margins(const kiln_check *check, const kiln_pair *pair, const kiln_margin_sink *sink)
{
    size_t count = count_answers(check, pair->want);
    if (!kiln_dtype_is_float(pair->want->dtype)) {
        kiln_decision_margins(&check->decision, pair->scores, pair->got_scores, count, 0.5, sink);
        return;
    }
    kiln_rows rows = kiln_check_rows(check, pair->want);
    for (size_t row = 0; pair->labels && row < count; row++) {
        uint64_t label = (uint64_t)kiln_tensor_get_int(pair->labels, row);
        if (label < rows.width)
            kiln_class_margin(check, pair, rows, row,
                              (size_t[]){label, kiln_row_best(pair->want, rows, row, label)}, 0.5,
                              sink);
    }
}

static void describe(const kiln_check *check, double error, kiln_buffer *text)
{
    (void)check;
    kiln_buffer_printf(text, "has an accuracy drop of %.3g", error);
}

static kiln_status accept(const kiln_check *check, const char *output, const kiln_pair *pair,
                          kiln_error *err)
{
    const kiln_tensor *labels = pair->labels, *want = pair->want;
    size_t answers = count_answers(check, want);
    if (kiln_dtype_is_float(labels->dtype) || kiln_tensor_count(labels) != answers)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "'%s' is %s %s, but output '%s' %s needs %zu integer labels",
                         check->labels, kiln_dtype_name(labels->dtype),
                         kiln_dims_text(labels->dims, labels->rank).text, output,
                         kiln_dims_text(want->dims, want->rank).text, answers);
    return kiln_dtype_is_float(want->dtype) ? kiln_check_wider_than(check, output, want, 1, err)
                                            : KILN_OK;
}

static const char *doubt(const kiln_check *check, const kiln_profile *profile,
                         const kiln_tally *own)
{
    double chance =
        profile->has_floats ? 1 / (double)kiln_check_rows(check, &profile->form).width : 0;
    return own->correct <= (chance + 0.1) * own->ratio.whole
               ? "matches the labels little better than chance in the reference"
               : NULL;
}

const kiln_measure kiln_measure_accuracy = {
    .name = "accuracy",
    .syntax = "accuracy[:LABELS][@AXIS]",
    .labels = "labels",
    .layout = KILN_READS_CLASSES,
    .suits_floats = true,
    .suits_integers = true,
    .is_share = true,
    .constant_error = 1e-6,
    .tally = tally,
    .describe = describe,
    .accept = accept,
    .margins = margins,
    .doubt = doubt,
};
