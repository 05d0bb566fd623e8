/* The mean, over the rows, of KL(reference ‖ candidate) in nats. A decoder's prompts are judged in
 * verify/language/ instead. */
#include <string.h>

#include "verify/measures/measure.h"

/* What a row counts for if the candidate rules out a class that the reference allows. */
static const double ruinous = 100;

static double score_at(const kiln_check *check, const kiln_tensor *tensor, kiln_rows rows,
                       size_t row, size_t column)
{
    double value = kiln_row_element(tensor, rows, row, column);
    return check->link == KILN_LINK_LOG ? log(fmax(value, 1e-45)) : value;
}

static double log_total(const kiln_check *check, const kiln_tensor *tensor, kiln_rows rows,
                        size_t row)
{
    double most = score_at(check, tensor, rows, row, kiln_row_best(tensor, rows, row, SIZE_MAX));
    double total = 0;
    for (size_t i = 0; i < rows.width; i++)
        total += exp(score_at(check, tensor, rows, row, i) - most);
    return most + log(total);
}

static double divergence(const kiln_check *check, const kiln_pair *pair, kiln_rows rows, size_t row)
{
    double want_total = log_total(check, pair->want, rows, row), sum = 0;
    double got_total = log_total(check, pair->got, rows, row);
    for (size_t i = 0; i < rows.width; i++) {
        double log_p = score_at(check, pair->want, rows, row, i) - want_total, p = exp(log_p);
        if (p > 0)
            sum += p * (log_p - score_at(check, pair->got, rows, row, i) + got_total);
    }
    return sum < ruinous ? fmax(sum, 0) : ruinous;
}

static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    kiln_rows rows = kiln_check_rows(check, pair->want);
    for (size_t row = 0; row < rows.count; row++)
        tally->ratio.part += pair->got ? divergence(check, pair, rows, row) : ruinous;
    tally->ratio.whole += (double)rows.count;
    tally->count += (double)rows.count;
}

static void describe(const kiln_check *check, double error, kiln_buffer *text)
{
    (void)check;
    kiln_buffer_printf(text, "has a mean KL divergence of %.3g", error);
}

/* A decoder's cache is no distribution. */
static bool settle(kiln_check *check, const kiln_profile *profile, const kiln_profiles *outputs)
{
    (void)check, (void)outputs;
    return strncmp(profile->name, "present", strlen("present")) != 0;
}

static kiln_status accept(const kiln_check *check, const char *output, const kiln_pair *pair,
                          kiln_error *err)
{
    return kiln_check_wider_than(check, output, pair->want, 1, err);
}

/* docs/language-models.md gives the reasons. */
static const double budgets[KILN_PRECISION_COUNT] = {
    [KILN_PRECISION_FP32] = 1e-6,  [KILN_PRECISION_INT8] = 0.01,
    [KILN_PRECISION_FP8] = 0.05,   [KILN_PRECISION_FP16] = 0.001,
    [KILN_PRECISION_BF16] = 0.01,  [KILN_PRECISION_INT16] = 0.001,
    [KILN_PRECISION_INT31] = 1e-6, [KILN_PRECISION_INT_WITH_LL] = 1e-6,
    [KILN_PRECISION_INT4] = 0.15,  [KILN_PRECISION_AUTO] = 0.01,
};

const kiln_measure kiln_measure_kl = {
    .name = "kl",
    .syntax = "kl[@AXIS]",
    .layout = KILN_READS_CLASSES,
    .suits_floats = true,
    .is_quadratic = true,
    .constant_error = 1e-12,
    .tally = tally,
    .describe = describe,
    .settle = settle,
    .accept = accept,
    .default_budgets = budgets,
};
