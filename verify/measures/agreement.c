/* The share of elements that differ, for integers, booleans and strings. */
#include "verify/measures/measure.h"

enum { LEAST_MASK_SIZE = 64 };

/* In a mask that is nearly all background, the background that both have is left out: an empty
 * mask would otherwise agree almost perfectly. */
static size_t count_judged(const kiln_pair *pair)
{
    size_t count = kiln_tensor_count(pair->want), zeros = 0, shared_zeros = 0;
    for (size_t i = 0; count >= LEAST_MASK_SIZE && i < count; i++) {
        bool is_zero = kiln_tensor_get_int(pair->want, i) == 0;
        zeros += is_zero;
        shared_zeros += is_zero && kiln_tensor_get_int(pair->got, i) == 0;
    }
    bool is_sparse = zeros < count && (double)zeros >= 0.9 * (double)count;
    return is_sparse ? count - shared_zeros : count;
}

static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    size_t count = kiln_tensor_count(pair->want), wrong = 0, ties = 0;
    for (size_t i = 0; pair->got && i < count; i++) {
        int64_t a = kiln_tensor_get_int(pair->want, i), b = kiln_tensor_get_int(pair->got, i);
        wrong += a != b;
        ties += a != b && pair->scores &&
                kiln_decision_distance(&check->decision, pair->scores, i, count, a, b) <=
                    check->tie_margin;
    }
    double judged = pair->got ? fmax((double)count_judged(pair), 1) : 1;
    tally->ratio.part += pair->got ? (double)(wrong - ties) / judged : 1;
    tally->ratio.whole++;
    tally->count += check->counts_elements ? judged : 1;
    tally->excused += (double)ties;
    tally->forgiven += (double)ties / judged;
}

static void margins(const kiln_check *check, const kiln_pair *pair, const kiln_margin_sink *sink)
{
    kiln_decision_margins(&check->decision, pair->scores, pair->got_scores,
                          kiln_tensor_count(pair->want), 1 / fmax((double)count_judged(pair), 1),
                          sink);
}

/* Elsewhere, as in a decoded sequence, one error may bring on all the others of its sample. */
static bool settle(kiln_check *check, const kiln_profile *profile, const kiln_profiles *outputs)
{
    (void)outputs;
    check->counts_elements = check->decision.scores || profile->origin.ending == KILN_ENDS_IN_CAST;
    return true;
}

static double typical_lead(const kiln_check *check, const kiln_pair *pair)
{
    return pair->scores ? kiln_decision_typical_lead(&check->decision, pair->scores) : NAN;
}

const kiln_measure kiln_measure_agreement = {
    .name = "agreement",
    .suits_integers = true,
    .is_share = true,
    .constant_error = 1e-6,
    .tally = tally,
    .describe = kiln_describe_share,
    .settle = settle,
    .margins = margins,
    .typical_lead = typical_lead,
};
