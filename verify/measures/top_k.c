/* The share of rows whose best class in the reference is not among the candidate's best k. */
#include "verify/measures/measure.h"

/* A tie counts against it. */
static bool is_in_top(const kiln_check *check, const kiln_pair *pair, kiln_rows rows, size_t row,
                      kiln_tally *tally)
{
    size_t wanted = kiln_row_best(pair->want, rows, row, SIZE_MAX), ahead = 0;
    if (check->argument == 1)
        return kiln_forgiven_class(check, pair, rows, row, wanted, tally) == wanted;
    double score = kiln_row_element(pair->got, rows, row, wanted);
    for (size_t i = 0; i < rows.width; i++)
        ahead += i != wanted && !(kiln_row_element(pair->got, rows, row, i) < score);
    return (double)ahead < check->argument;
}

static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    kiln_rows rows = kiln_check_rows(check, pair->want);
    for (size_t row = 0; row < rows.count; row++)
        tally->ratio.part += !pair->got || !is_in_top(check, pair, rows, row, tally);
    tally->forgiven = tally->excused;
    tally->ratio.whole += (double)rows.count;
    tally->count += (double)rows.count;
}

/* The best class leaves the best k once the class in place k + 1 has passed it. */
static void margins(const kiln_check *check, const kiln_pair *pair, const kiln_margin_sink *sink)
{
    kiln_rows rows = kiln_check_rows(check, pair->want);
    size_t k = (size_t)check->argument, *ranks = kiln_alloc(k + 1, sizeof *ranks);
    for (size_t row = 0; k < KILN_MAX_RANKED && rows.width > k && row < rows.count; row++) {
        kiln_row_rank(pair->want, rows, row, false, ranks, k + 1);
        kiln_class_margin(check, pair, rows, row, (size_t[]){ranks[0], ranks[k]}, 1, sink);
    }
    free(ranks);
}

static kiln_status accept(const kiln_check *check, const char *output, const kiln_pair *pair,
                          kiln_error *err)
{
    return kiln_check_wider_than(check, output, pair->want, check->argument, err);
}

const kiln_measure kiln_measure_top_k = {
    .name = "topk",
    .alias = "top",
    .syntax = "topK[@AXIS]",
    .argument = {.fallback = 5,
                 .alias_fallback = 1,
                 .least = 1,
                 .most = 1e6,
                 .is_whole = true,
                 .is_count = true},
    .layout = KILN_READS_CLASSES,
    .suits_floats = true,
    .is_share = true,
    .constant_error = 1e-6,
    .tally = tally,
    .describe = kiln_describe_share,
    .accept = accept,
    .margins = margins,
    .typical_lead = kiln_typical_class_lead,
};
