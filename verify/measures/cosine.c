/* 1 − cosine, averaged over the vectors. */
#include "verify/measures/measure.h"

static double distance(const kiln_pair *pair, kiln_rows rows, size_t row)
{
    double dot = 0, want_squares = 0, got_squares = 0;
    for (size_t i = 0, at = kiln_row_start(rows, row); i < rows.width; i++, at += rows.stride) {
        double a = kiln_element(pair->want, at), b = kiln_element(pair->got, at);
        if (isnan(a) || kiln_is_marker(a))
            continue;
        dot += a * b;
        want_squares += a * a;
        got_squares += b * b;
    }
    if (want_squares == 0 || got_squares == 0)
        return want_squares != got_squares;
    return KILN_MAX(1 - dot / sqrt(want_squares * got_squares), 0);
}

static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    kiln_rows rows = kiln_check_rows(check, pair->want);
    for (size_t row = 0; row < rows.count; row++)
        tally->ratio.part += pair->got ? distance(pair, rows, row) : 1;
    tally->ratio.whole += (double)rows.count;
    tally->count += (double)(rows.count * (rows.width - 1));
}

static void describe(const kiln_check *check, double error, kiln_buffer *text)
{
    (void)check;
    kiln_buffer_printf(text, "has a mean cosine distance of %.3g", error);
}

static kiln_status accept(const kiln_check *check, const char *output, const kiln_pair *pair,
                          kiln_error *err)
{
    return kiln_check_wider_than(check, output, pair->want, 1, err);
}

const kiln_measure kiln_measure_cosine = {
    .name = "cosine",
    .syntax = "cosine[@AXIS]",
    .layout = KILN_READS_VECTORS,
    .suits_floats = true,
    .is_quadratic = true,
    .constant_error = 1e-12,
    .tally = tally,
    .describe = describe,
    .accept = accept,
};
