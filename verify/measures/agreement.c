/* The share of elements that differ, for integers, booleans and strings. */
#include "verify/measures/measure.h"

enum { LEAST_MASK_SIZE = 64 };

/* In a mask that is nearly all background, the background that both have is left out: an empty
 * mask would otherwise agree almost perfectly. */
static double share_wrong(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    size_t count = kiln_tensor_count(pair->want), wrong = 0, zeros = 0, shared_zeros = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t a = kiln_tensor_get_int(pair->want, i), b = kiln_tensor_get_int(pair->got, i);
        if (a != b && pair->scores &&
            kiln_decision_distance(&check->decision, pair->scores, i, count, a, b) <=
                check->tie_margin) {
            tally->excused++;
            b = a;
        }
        wrong += a != b;
        zeros += a == 0;
        shared_zeros += a == 0 && b == 0;
    }
    if (count >= LEAST_MASK_SIZE && zeros < count && (double)zeros >= 0.9 * (double)count)
        count -= shared_zeros;
    return wrong ? (double)wrong / (double)count : 0;
}

static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    tally->ratio.part += pair->got ? share_wrong(check, pair, tally) : 1;
    tally->ratio.whole++;
    tally->count++;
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
    .typical_lead = typical_lead,
};
