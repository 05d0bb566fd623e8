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

static bool decode_alike(size_t *a, size_t *b, size_t steps, size_t blank)
{
    size_t length = decode(a, steps, blank);
    return length == decode(b, steps, blank) && memcmp(a, b, length * sizeof *a) == 0;
}

static size_t steps_of(const kiln_tensor *tensor)
{
    return tensor->rank > 1 ? (size_t)tensor->dims[tensor->rank - 2] : 1;
}

static bool same_line(const kiln_check *check, const kiln_pair *pair, kiln_rows rows, size_t first,
                      kiln_tally *tally)
{
    size_t steps = steps_of(pair->want);
    size_t *wanted = kiln_alloc(2 * steps, sizeof *wanted), *chosen = wanted + steps;
    for (size_t step = 0; step < steps; step++) {
        wanted[step] = kiln_row_best(pair->want, rows, first + step, SIZE_MAX);
        chosen[step] = kiln_forgiven_class(check, pair, rows, first + step, wanted[step], tally);
    }
    bool same = decode_alike(wanted, chosen, steps, (size_t)check->argument);
    free(wanted);
    return same;
}

static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    kiln_rows rows = kiln_check_rows(check, pair->want);
    for (size_t row = 0; row < rows.count; row += steps_of(pair->want)) {
        tally->ratio.part += !pair->got || !same_line(check, pair, rows, row, tally);
        tally->ratio.whole++;
        tally->count++;
    }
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
    .typical_lead = kiln_typical_class_lead,
};
