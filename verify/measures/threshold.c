/* The share of probabilities that fall on the other side of one half. */
#include "verify/measures/measure.h"

static void tally(const kiln_check *check, const kiln_pair *pair, kiln_tally *tally)
{
    size_t count = kiln_tensor_count(pair->want);
    for (size_t i = 0; i < count; i++) {
        double want = kiln_element(pair->want, i);
        if (pair->got && (want > check->argument) == (kiln_element(pair->got, i) > check->argument))
            continue;
        bool is_tie = pair->got && fabs(want - check->argument) <= check->tie_margin;
        tally->excused += is_tie;
        tally->forgiven += is_tie;
        tally->ratio.part += !is_tie;
    }
    tally->ratio.whole += (double)count;
    tally->count += (double)count;
}

static double typical_lead(const kiln_check *check, const kiln_pair *pair)
{
    kiln_decision decision = {.threshold = check->argument};
    return kiln_decision_typical_lead(&decision, pair->want);
}

const kiln_measure kiln_measure_threshold = {
    .name = "threshold",
    .argument = {.fallback = 0.5},
    .suits_floats = true,
    .is_share = true,
    .constant_error = 1e-6,
    .tally = tally,
    .describe = kiln_describe_share,
    .typical_lead = typical_lead,
    .margins = kiln_threshold_margins,
};
