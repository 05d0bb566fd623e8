/* The error that a handful of runs show beyond luck. */
#include "verify/judge/tally.h"

enum { MANY_ELEMENTS = 64 };

/* The root mean square of n Gaussians has a relative error of 0.71 / √n, and this is 1.7 of those.
 */
#define LUCK 1.2

/* The mean of n Gaussians' sizes has a relative error of 0.76 / √n. This is four of those, since
 * the density of margins is an estimate too. */
#define SHIFT_LUCK 3.0

/* Too few answers to count still show how far their scores move. This is the share of answers like
 * the samples' that such shifts would change. */
static double share_by_shifts(const kiln_series *s, const kiln_tally *sum, double independent)
{
    const kiln_moments *exposure = &s->judged->exposure;
    if (s->judged->role != KILN_ROLE_MAIN || s->judged->check.measure->is_set ||
        sum->count >= MANY_ELEMENTS || !(sum->shifts.count > 0 && exposure->b > 0))
        return 0;
    double shift = sum->shifts.sum / sum->shifts.count / (1 + SHIFT_LUCK / sqrt(independent));
    return fmin(exposure->a / exposure->b * shift, 1);
}

static double worst_run(const kiln_series *s)
{
    double floor = fmax(s->output->least_rms, kiln_sample_floor(s->output, INFINITY)), error = 0;
    KILN_EACH (entry, s->entries)
        error = fmax(error, kiln_tally_error(s->judged->check.measure, &entry->tally, floor));
    return error;
}

/* Many elements show an error on each run alone. A few, or a share, only all together. */
double kiln_series_evident(const kiln_series *s)
{
    const kiln_measure *measure = s->judged->check.measure;
    const kiln_tally sum = kiln_series_sum(s), *own = &s->judged->own;
    double count = (double)s->entries.count;
    double error = kiln_share_low(kiln_series_mismatch(s), count);
    KILN_EACH (entry, s->entries)
        error = fmax(error, entry->lost_mask);
    /* A run's answers change together, so they count for fewer than they are. */
    if (measure->is_share) {
        double independent = sqrt(sum.count * fmin(count, sum.count));
        double counted = kiln_share_low(fmin(kiln_tally_error(measure, &sum, 0), 1), independent) -
                         1 / fmax(sum.count, 1);
        return fmax(error, fmax(counted, share_by_shifts(s, &sum, independent)));
    }
    if (s->judged->role == KILN_ROLE_MAIN && sum.count >= MANY_ELEMENTS * count &&
        s->judged->check.link == KILN_LINK_NONE)
        return fmax(error, worst_run(s));
    double rms = own->count > 0 ? sqrt(own->ratio.whole / own->count) : 0;
    double pooled = kiln_tally_error(measure, &sum, fmax(rms, KILN_ABSOLUTE_FLOOR));
    return fmax(error, pooled / (1 + LUCK / sqrt(fmax(sum.count, 1))));
}
