#include "calibration/histogram.h"

#include <math.h>
#include <string.h>

enum { BINS = KILN_HISTOGRAM_BINS, HALF = BINS / 2, CANDIDATES = 64, LEVELS = 255 };

#define PERCENTILE_TAIL 5e-5 /* On each side, so 99.99% stays inside. */

static void double_reach(kiln_histogram *histogram)
{
    uint64_t *bins = histogram->bins;
    for (size_t i = 0; i < HALF / 2; i++) {
        bins[HALF + i] = bins[HALF + 2 * i] + bins[HALF + 2 * i + 1];
        bins[HALF - 1 - i] = bins[HALF - 1 - 2 * i] + bins[HALF - 2 - 2 * i];
    }
    memset(bins, 0, HALF / 2 * sizeof *bins);
    memset(bins + BINS - HALF / 2, 0, HALF / 2 * sizeof *bins);
    histogram->reach *= 2;
}

void kiln_histogram_add(kiln_histogram *histogram, const float *values, size_t count,
                        kiln_range extremes)
{
    double largest = fmaxf(-extremes.min, extremes.max);
    if (!(largest > 0))
        return;
    if (histogram->reach == 0)
        histogram->reach = ldexp(1, ilogb(largest));
    while (histogram->reach <= largest)
        double_reach(histogram);

    double scale = HALF / histogram->reach;
    for (size_t i = 0; i < count; i++) {
        double distance = fabsf(values[i]) * scale;
        if (distance < HALF) {
            int bin = values[i] < 0 ? HALF - 1 - (int)distance : HALF + (int)distance;
            histogram->bins[bin] += values[i] != 0;
        }
    }
}

/* The value at the lower edge of a bin, which may be fractional. */
static double edge(const kiln_histogram *histogram, double bin)
{
    return (bin - HALF) * histogram->reach / HALF;
}

static kiln_range by_percentile(const kiln_histogram *histogram)
{
    const uint64_t *bins = histogram->bins;
    uint64_t total = 0;
    for (int i = 0; i < BINS; i++)
        total += bins[i];
    uint64_t tail = (uint64_t)((double)total * PERCENTILE_TAIL);
    int low = 0, high = BINS - 1;
    for (uint64_t below = 0; (below += bins[low]) <= tail;)
        low++;
    for (uint64_t above = 0; (above += bins[high]) <= tail;)
        high--;
    return (kiln_range){(float)edge(histogram, low), (float)edge(histogram, high + 1)};
}

/* Values inside the range are rounded, uniformly within a step, and the others are clipped. */
static double squared_error(const kiln_histogram *histogram, double low, double high)
{
    double step = (fmax(high, 0) - fmin(low, 0)) / LEVELS, error = 0;
    for (int i = 0; i < BINS; i++) {
        if (!histogram->bins[i])
            continue;
        double value = edge(histogram, i + 0.5);
        double clipped = value < low ? low - value : value > high ? value - high : 0;
        error += (double)histogram->bins[i] * (clipped * clipped + step * step / 12);
    }
    return error;
}

/* Moves each end in turn, since the two barely interact. */
static kiln_range by_squared_error(const kiln_histogram *histogram, kiln_range extremes)
{
    const double starts[2] = {fminf(extremes.min, 0), fmaxf(extremes.max, 0)};
    double best[2] = {starts[0], starts[1]}, least = squared_error(histogram, best[0], best[1]);
    for (int turn = 1; turn < 4; turn++) {
        int end = turn % 2;
        for (int i = CANDIDATES; i > 0 && starts[end] != 0; i--) {
            double tried[2] = {best[0], best[1]};
            tried[end] = starts[end] * i / CANDIDATES;
            double error = squared_error(histogram, tried[0], tried[1]);
            if (error < least) {
                least = error;
                best[end] = tried[end];
            }
        }
    }
    return (kiln_range){(float)best[0], (float)best[1]};
}

/* The Kullback-Leibler divergence between the first `kept` magnitudes, with all beyond them added
 * to the last, and those magnitudes merged into `levels` even groups. */
static double divergence(const double *magnitudes, int kept, int levels, double total)
{
    double clipped = 0, sum = 0;
    for (int i = kept; i < HALF; i++)
        clipped += magnitudes[i];
    if (clipped == total)
        return INFINITY;
    for (int level = 0; level < levels; level++) {
        int first = level * kept / levels, end = (level + 1) * kept / levels, used = 0;
        double mass = 0;
        for (int i = first; i < end; i++) {
            mass += magnitudes[i];
            used += magnitudes[i] > 0 || (i == kept - 1 && clipped > 0);
        }
        for (int i = first; i < end; i++) {
            double p = (magnitudes[i] + (i == kept - 1 ? clipped : 0)) / total;
            if (p > 0)
                sum += p * log(p * (total - clipped) / fmax(mass / used, 1e-4));
        }
    }
    return sum;
}

static kiln_range by_entropy(const kiln_histogram *histogram, kiln_range extremes)
{
    double magnitudes[HALF], total = 0, least = INFINITY;
    int used = 0, levels = extremes.min < 0 && extremes.max > 0 ? 128 : 256;
    for (int i = 0; i < HALF; i++) {
        magnitudes[i] = (double)(histogram->bins[HALF + i] + histogram->bins[HALF - 1 - i]);
        total += magnitudes[i];
        used = magnitudes[i] > 0 ? i + 1 : used;
    }
    int best = used;
    /* With a bin or so to a level nothing is merged, and any clipping would look free. */
    for (int kept = used; kept >= 2 * levels; kept -= used / CANDIDATES) {
        double tried = divergence(magnitudes, kept, levels, total);
        if (tried < least) {
            least = tried;
            best = kept;
        }
    }
    float limit = (float)edge(histogram, HALF + best);
    return (kiln_range){-limit, limit};
}

kiln_range kiln_histogram_calibrate(const kiln_histogram *histogram, kiln_calibration calibration,
                                    kiln_range extremes)
{
    if (histogram->reach == 0 || calibration == KILN_CALIBRATION_MINMAX)
        return extremes;
    kiln_range range = calibration == KILN_CALIBRATION_PERCENTILE ? by_percentile(histogram)
                       : calibration == KILN_CALIBRATION_ENTROPY
                           ? by_entropy(histogram, extremes)
                           : by_squared_error(histogram, extremes);
    /* Zeros are not in the bins, so a range reaches as far towards zero as the data does. */
    range = (kiln_range){fmaxf(fminf(range.min, 0), extremes.min),
                         fminf(fmaxf(range.max, 0), extremes.max)};
    return range.min < range.max ? range : extremes;
}
