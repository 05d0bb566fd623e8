#include "verify/measures/margins.h"

#include "verify/measures/elements.h"

enum { BINS_PER_OCTAVE = 16, LEAST_OCTAVE = -40 };

/* Above this, rounding a probability to 16 bits moves its logit more than lowering does. */
#define SATURATED 0.99

static size_t bin_of(double margin)
{
    double bin = (log2(margin) - LEAST_OCTAVE) * BINS_PER_OCTAVE;
    return (size_t)fmin(fmax(bin, 0), KILN_MARGIN_BINS - 1);
}

double kiln_margin_histogram_edge(const kiln_margin_histogram *histogram, double count)
{
    size_t bin = 0;
    for (double left = fmin(count, histogram->count); bin + 1 < KILN_MARGIN_BINS; bin++)
        if ((left -= histogram->counts[bin]) <= 0)
            break;
    return exp2((double)(bin + 1) / BINS_PER_OCTAVE + LEAST_OCTAVE);
}

/* Half of the shifts go towards the decision. A probability p moves by p(1 − p) times the shift,
 * and the square of that slope has the integral p²/2 − p³/3. */
static double exposure_of(const kiln_margin_windows *windows, double margin)
{
    if (!windows->is_probability)
        return margin < windows->window ? 0.5 / windows->window : 0;
    double p = 1 / (1 + exp(-fmax(margin, windows->window)));
    if (margin >= windows->window)
        return p * p * (1 - p) * (1 - p);
    return (p * p / 2 - p * p * p / 3 - 1.0 / 12) / windows->window;
}

void kiln_margin_add(const kiln_margin_sink *sink, double margin, double shift, double weight)
{
    /* An exact tie is padding, which both sides break alike; if not, the counts show it. */
    if (!(margin > 0) || !isfinite(margin))
        return;
    if (sink->histogram) {
        sink->histogram->counts[bin_of(margin)]++;
        sink->histogram->count++;
        sink->histogram->weight += weight;
    }
    if (sink->exposure)
        *sink->exposure += weight * exposure_of(sink->windows, margin);
    if (sink->shifts && isfinite(shift)) {
        bool is_near = margin < sink->windows->wider_window;
        sink->shifts->count++;
        sink->shifts->sum += fabs(shift);
        sink->shifts->squares += shift * shift;
        sink->shifts->near_count += is_near;
        sink->shifts->near_sum += is_near ? fabs(shift) : 0;
    }
}

void kiln_margin_add_threshold(const kiln_margin_sink *sink, kiln_link link, double threshold,
                               double want, double got, double weight)
{
    if (kiln_is_marker(want))
        return;
    double score = kiln_link_apply(link, want);
    double shift =
        link == KILN_LINK_LOGIT && want > SATURATED ? NAN : kiln_link_apply(link, got) - score;
    kiln_margin_add(sink, fabs(score - kiln_link_apply(link, threshold)), shift, weight);
}

void kiln_margin_add_lead(const kiln_margin_sink *sink, kiln_link link, const double want[2],
                          const double got[2], double weight)
{
    if (kiln_is_marker(want[0]) || kiln_is_marker(want[1]))
        return;
    double lead = kiln_link_apply(link, want[0]) - kiln_link_apply(link, want[1]);
    double shift = kiln_link_apply(link, got[0]) - kiln_link_apply(link, got[1]) - lead;
    kiln_margin_add(sink, fabs(lead), shift, weight);
}
