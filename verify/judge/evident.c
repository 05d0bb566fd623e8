/* The error that a handful of runs show beyond luck. */
#include "verify/judge/tally.h"

enum { MANY_ELEMENTS = 64 };

/* The root mean square of n Gaussians has a relative error of 0.71 / √n, and this is 1.7 of those.
 */
#define LUCK 1.2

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
    if (measure->is_share)
        return fmax(error, kiln_share_low(fmin(kiln_tally_error(measure, &sum, 0), 1),
                                          sqrt(sum.count * fmin(count, sum.count))) -
                               1 / fmax(sum.count, 1));
    if (s->judged->role == KILN_ROLE_MAIN && sum.count >= MANY_ELEMENTS * count &&
        s->judged->check.link == KILN_LINK_NONE)
        return fmax(error, worst_run(s));
    double rms = own->count > 0 ? sqrt(own->ratio.whole / own->count) : 0;
    double pooled = kiln_tally_error(measure, &sum, fmax(rms, KILN_ABSOLUTE_FLOOR));
    return fmax(error, pooled / (1 + LUCK / sqrt(fmax(sum.count, 1))));
}
