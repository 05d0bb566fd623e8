/* The share of lines whose greedy CTC decoding differs, for scores of shape […, steps, classes]. */
#include <string.h>

#include "verify/measures/measure.h"

/* Drops repeats and blanks, in place, and gives the length that is left. */
static size_t decode(size_t *classes, size_t steps, size_t blank)
{
    size_t length = 0, previous = blank;
    for (size_t step = 0; step < steps; step++) {
        size_t each = classes[step];
        if (each != blank && each != previous)
            classes[length++] = each;
        previous = each;
    }
    return length;
}

static bool decodes_to(size_t *classes, size_t steps, size_t blank, const size_t *line,
                       size_t length)
{
    return decode(classes, steps, blank) == length &&
           memcmp(classes, line, length * sizeof *line) == 0;
}

static size_t steps_of(const kiln_tensor *tensor)
{
    return tensor->rank > 1 ? (size_t)tensor->dims[tensor->rank - 2] : 1;
}

static void tally_line(const kiln_check *check, const kiln_pair *pair, kiln_rows rows, size_t first,
                       kiln_tally *tally)
{
    size_t steps = steps_of(pair->want), blank = (size_t)check->argument;
    size_t *wanted = kiln_alloc(3 * steps, sizeof *wanted);
    size_t *chosen = wanted + steps, *forgiven = chosen + steps;
    for (size_t step = 0, row = first; step < steps; step++, row++) {
        wanted[step] = kiln_row_best(pair->want, rows, row, SIZE_MAX);
        chosen[step] = kiln_row_best(pair->got, rows, row, SIZE_MAX);
        forgiven[step] = chosen[step] == wanted[step]
                             ? wanted[step]
                             : kiln_forgiven_class(check, pair, rows, row, wanted[step], tally);
    }
    size_t length = decode(wanted, steps, blank);
    bool is_wrong = !decodes_to(forgiven, steps, blank, wanted, length);
    tally->ratio.part += is_wrong;
    tally->forgiven += !is_wrong && !decodes_to(chosen, steps, blank, wanted, length);
    free(wanted);
}

static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    kiln_rows rows = kiln_check_rows(check, pair->want);
    for (size_t row = 0; row < rows.count; row += steps_of(pair->want)) {
        if (pair->got)
            tally_line(check, pair, rows, row, tally);
        else
            tally->ratio.part++;
        tally->ratio.whole++;
        tally->count++;
    }
}

/* A step whose second class would only move a boundary between its neighbours is harmless. */
static void margins(const kiln_check *check, const kiln_pair *pair, const kiln_margin_sink *sink)
{
    kiln_rows rows = kiln_check_rows(check, pair->want);
    size_t steps = steps_of(pair->want), blank = (size_t)check->argument;
    size_t (*best)[2] = kiln_alloc(rows.count, sizeof *best);
    for (size_t row = 0; rows.width > 1 && row < rows.count; row++)
        kiln_row_rank(pair->want, rows, row, false, best[row], 2);
    for (size_t row = 0; row < rows.count; row++) {
        size_t before = row % steps ? best[row - 1][0] : blank;
        size_t after = (row + 1) % steps ? best[row + 1][0] : blank;
        size_t line[] = {before, best[row][0], after}, other[] = {before, best[row][1], after};
        if (!decodes_to(other, 3, blank, line, decode(line, 3, blank)))
            kiln_class_margin(check, pair, rows, row, best[row], 1, sink);
    }
    free(best);
}

static kiln_status accept(const kiln_check *check, const char *output, const kiln_pair *pair,
                          kiln_error *err)
{
    return kiln_check_wider_than(check, output, pair->want, 1, err);
}

const kiln_measure kiln_measure_ctc = {
    .name = "ctc",
    .syntax = "ctc[:BLANK]",
    .argument = {.most = 1e9, .is_whole = true},
    .layout = KILN_READS_STEPS,
    .suits_floats = true,
    .is_share = true,
    .constant_error = 1e-6,
    .tally = tally,
    .describe = kiln_describe_share,
    .accept = accept,
    .margins = margins,
    .typical_lead = kiln_typical_class_lead,
};
