/* The confidence intervals that the report gives beside each figure. */
#include "common/random.h"
#include "verify/judge/tally.h"
#include "verify/quantile.h"

enum { RESAMPLES = 400 };

/* The figure on each of many seeded draws, with replacement, of as many samples. */
static void bootstrap(const kiln_series *s, double values[RESAMPLES])
{
    size_t size = s->entries.count;
    kiln_random random = {0};
    for (int draw = 0; draw < RESAMPLES; draw++) {
        kiln_tally sum = {0};
        size_t mismatches = 0;
        for (size_t i = 0; i < size; i++) {
            const kiln_entry *entry =
                &s->entries.items[kiln_random_below(&random, s->entries.count)];
            sum.ratio.part += entry->tally.ratio.part;
            sum.ratio.whole += entry->tally.ratio.whole;
            sum.count += entry->tally.count;
            mismatches += entry->is_mismatch;
        }
        values[draw] = fmax(kiln_tally_error(s->judged->check.measure, &sum, KILN_ABSOLUTE_FLOOR),
                            (double)mismatches / (double)size);
    }
}

/* A bootstrap alone would take no disagreement among eight samples for certainty, so a share's
 * interval is widened to Wilson's. */
kiln_estimate kiln_series_estimate(const kiln_series *series)
{
    double values[RESAMPLES];
    bootstrap(series, values);
    kiln_estimate result = {kiln_series_error(series), kiln_quantile(values, RESAMPLES, 0.025),
                            kiln_quantile(values, RESAMPLES, 0.975)};
    double count = kiln_series_sum(series).ratio.whole;
    if (series->judged->check.measure->is_share && count > 0 && result.value <= 1) {
        result.low = fmax(fmin(result.low, kiln_share_low(result.value, count)), 0);
        result.high = fmax(result.high, 1 - kiln_share_low(1 - result.value, count));
    }
    return result;
}
