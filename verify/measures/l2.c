/* Relative L2: ‖got − want‖ / ‖want‖. */
#include "verify/measures/measure.h"

static void tally_channels(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    kiln_rows rows = kiln_check_rows(check, pair->want);
    for (size_t row = 0; pair->got && row < rows.count; row++) {
        size_t start = kiln_row_start(rows, row);
        KILN_EACH (channel, check->channels) {
            if (*channel >= rows.width)
                break;
            double a = kiln_element(pair->want, start + *channel * rows.stride);
            double b = kiln_element(pair->got, start + *channel * rows.stride);
            if (!isnan(a) && !kiln_is_marker(a)) {
                tally->ratio.part += (a - b) * (a - b);
                tally->ratio.whole += a * a;
                tally->count++;
            }
        }
    }
}

static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    if (check->channels.count) {
        tally_channels(check, pair, tally);
        return;
    }
    tally->ratio.part += pair->sums.squares.part;
    tally->ratio.whole += pair->sums.squares.whole;
    tally->count += (double)pair->sums.count;
}

/* A probability moves only where the model is unsure. Under a softmax, the best two move apart. */
static void margins(const kiln_check *check, const kiln_pair *pair, const kiln_margin_sink *sink)
{
    if (check->link == KILN_LINK_LOGIT)
        for (size_t i = 0, count = kiln_tensor_count(pair->want); i < count; i++)
            kiln_margin_add_threshold(sink, check->link, 0.5, kiln_element(pair->want, i),
                                      kiln_element(pair->got, i), 1);
    kiln_rows rows = kiln_check_rows(check, pair->want);
    for (size_t row = 0; check->link == KILN_LINK_LOG && rows.width > 1 && row < rows.count;
         row++) {
        size_t best[2];
        kiln_row_rank(pair->want, rows, row, false, best, 2);
        double both = kiln_row_element(pair->want, rows, row, best[0]) +
                      kiln_row_element(pair->want, rows, row, best[1]);
        kiln_class_margin(check, pair, rows, row, best, 2 * both * both, sink);
    }
}

static void describe(const kiln_check *check, double error, kiln_buffer *text)
{
    (void)check;
    kiln_buffer_printf(text, "has a relative L2 error of %.3g", error);
}

static const char *doubt(const kiln_check *check, const kiln_profile *profile,
                         const kiln_tally *own)
{
    (void)check, (void)own;
    double largest = kiln_profile_rms(profile, 1);
    bool is_tiny = largest > 0 && largest < 10 * KILN_ABSOLUTE_FLOOR &&
                   kiln_profile_rms(profile, 0.5) < KILN_ABSOLUTE_FLOOR;
    return is_tiny ? "is too near zero in the reference for a relative error" : NULL;
}

const kiln_measure kiln_measure_l2 = {
    .name = "rel_l2",
    .alias = "l2",
    .syntax = "l2",
    .suits_floats = true,
    .is_root = true,
    .is_relative = true,
    .constant_error = 1e-6,
    .tally = tally,
    .describe = describe,
    .margins = margins,
    .doubt = doubt,
};
