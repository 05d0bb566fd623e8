/* The share of pairs of a sample's scores that swap places, as among one query's passages. */
#include "verify/measures/measure.h"
#include "verify/quantile.h"

enum { MOST_SCORES = 1024 }; /* The work grows as the square. */

/* A tie is a twentieth of the typical gap. A lone score that strays counts as this many answers. */
enum { TIES_IN_A_GAP = 20, LONE_ANSWERS = 16 };

static double lead(const kiln_tensor *scores, size_t a, size_t b)
{
    return kiln_element(scores, a) - kiln_element(scores, b);
}

/* A probe's scores come one at a time, and would pass whatever they were. One that moves by more
 * than two scores typically differ has lost its place. One that does not is no evidence of order.
 */
static void tally_lone(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    double shift = pair->got ? kiln_element(pair->got, 0) - kiln_element(pair->want, 0) : INFINITY;
    if (check->tie_margin > 0 && fabs(shift) > TIES_IN_A_GAP * check->tie_margin) {
        tally->ratio.part++;
        tally->ratio.whole++;
        tally->count += LONE_ANSWERS;
    }
}

/* Scores that the reference ties have no order. A new tie counts as a swap. */
static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    size_t count = kiln_tensor_count(pair->want);
    if (count == 1)
        tally_lone(check, pair, tally);
    for (size_t a = 0; a < count; a++)
        for (size_t b = 0; b < count; b++) {
            if (!(lead(pair->want, a, b) > 0))
                continue;
            tally->ratio.part += !pair->got || !(lead(pair->got, a, b) > 0);
            tally->ratio.whole++;
        }
    tally->count += count ? (double)(count - 1) : 0; /* The pairs are not independent. */
}

static void margins(const kiln_check *check, const kiln_pair *pair, const kiln_margin_sink *sink)
{
    size_t count = kiln_tensor_count(pair->want);
    for (size_t a = 0; a < count; a++)
        for (size_t b = 0; b < count; b++) {
            double want[] = {kiln_element(pair->want, a), kiln_element(pair->want, b)};
            double got[] = {kiln_element(pair->got, a), kiln_element(pair->got, b)};
            if (want[0] > want[1])
                kiln_margin_add_lead(sink, check->link, want, got, 1);
        }
}

static double typical_lead(const kiln_check *check, const kiln_pair *pair)
{
    (void)check;
    KILN_VECTOR(double) gaps = {0};
    size_t count = kiln_tensor_count(pair->want);
    for (size_t a = 0; a < count; a++)
        for (size_t b = 0; b < count; b++)
            if (lead(pair->want, a, b) > 0)
                KILN_PUSH(gaps, lead(pair->want, a, b));
    double median = gaps.count ? kiln_quantile(gaps.items, gaps.count, 0.5) : NAN;
    free(gaps.items);
    return median;
}

static void describe(const kiln_check *check, double error, kiln_buffer *text)
{
    kiln_buffer_printf(text, "has an error of %.3g by %s (%.1f%% of pairs keep theirs)", error,
                       check->name, 100 * (1 - error));
}

static kiln_status accept(const kiln_check *check, const char *output, const kiln_pair *pair,
                          kiln_error *err)
{
    size_t count = kiln_tensor_count(pair->want);
    if (count <= MOST_SCORES)
        return KILN_OK;
    return kiln_fail(err, KILN_ERR_USAGE,
                     "--metric %s compares up to %d scores a sample, and output '%s' has %zu",
                     check->name, MOST_SCORES, output, count);
}

static const char *doubt(const kiln_check *check, const kiln_profile *profile,
                         const kiln_tally *own)
{
    (void)check, (void)profile;
    return own->ratio.whole == 0 ? "has no two scores to order; put a query's passages in one batch"
                                 : NULL;
}

const kiln_measure kiln_measure_order = {
    .name = "order",
    .syntax = "order",
    .suits_floats = true,
    .is_share = true,
    .constant_error = 1e-6,
    .tally = tally,
    .describe = describe,
    .margins = margins,
    .typical_lead = typical_lead,
    .accept = accept,
    .doubt = doubt,
};
