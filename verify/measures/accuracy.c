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
        tally->correct += was_right;
    }
    tally->ratio.whole += (double)count;
    tally->count += (double)count;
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
    .doubt = doubt,
};
