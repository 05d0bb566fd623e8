/* The confidence intervals that the report gives beside each figure. */
#include "common/random.h"
#include "verify/judge/tally.h"
#include "verify/quantile.h"

enum { RESAMPLES = 400 };

/* The figure on each of many seeded draws, with replacement, of `size` samples. */
static void bootstrap(const kiln_series *s, size_t size, double values[RESAMPLES])
{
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

double kiln_share_low(double share, double count)
{
    const double z2 = 1.96 * 1.96;
    if (share <= 0)
        return 0;
    double spread = sqrt(z2 * (share * (1 - share) + z2 / (4 * count)) / count);
    return (share + z2 / (2 * count) - spread) / (1 + z2 / count);
}

/* A bootstrap alone would take no disagreement among eight samples for certainty, so a share's
 * interval is widened to Wilson's. */
kiln_estimate kiln_series_estimate(const kiln_series *series)
{
    double values[RESAMPLES];
    bootstrap(series, series->entries.count, values);
    kiln_estimate result = {kiln_series_error(series), kiln_quantile(values, RESAMPLES, 0.025),
                            kiln_quantile(values, RESAMPLES, 0.975)};
    double count = kiln_series_sum(series).ratio.whole;
    if (series->judged->check.measure->is_share && count > 0 && result.value <= 1) {
        result.low = fmax(fmin(result.low, kiln_share_low(result.value, count)), 0);
        result.high = fmax(result.high, 1 - kiln_share_low(1 - result.value, count));
    }
    return result;
}

/* Both these samples and the held-out ones are draws, so their variances add: that is the variance
 * of a draw of 1 / (1/n + 1/m). */
double kiln_series_bound(const kiln_series *series, size_t held_out_count)
{
    double values[RESAMPLES];
    size_t count = series->entries.count, size = count * held_out_count / (count + held_out_count);
    bootstrap(series, KILN_MAX(size, 1), values);
    return kiln_quantile(values, RESAMPLES, 0.95);
}
