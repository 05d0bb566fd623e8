/* A rare event has a smooth cause: an answer changes only where its scores move by more than the
 * reference's margin. docs/internals/statistics.md derives the bound from these sums. */
#ifndef KILN_VERIFY_MEASURES_MARGINS_H
#define KILN_VERIFY_MEASURES_MARGINS_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>

/* What turns an output back into the scores behind it, whose noise is about the same everywhere. */
typedef enum { KILN_LINK_NONE, KILN_LINK_LOG, KILN_LINK_LOGIT } kiln_link;

static inline double kiln_link_apply(kiln_link link, double value)
{
    return link == KILN_LINK_NONE ? value
                                  : log(link == KILN_LINK_LOG ? value : value / (1 - value));
}

/* How far a candidate moved the margins. */
typedef struct {
    double count, sum, squares;
    double near_count, near_sum; /* Of those within the wider window. */
} kiln_shifts;

enum { KILN_MARGIN_BINS = 1024 };

typedef struct {
    double counts[KILN_MARGIN_BINS]; /* On a logarithmic scale. */
    double count, weight;
} kiln_margin_histogram;

/* Margins are taken to be spread evenly within `window`. Both are 0 until they are settled. */
typedef struct {
    double window, wider_window;
    bool is_probability; /* The error is a probability's square, and not a changed answer. */
} kiln_margin_windows;

/* Takes a measure's margins into whichever of the three is not NULL. */
typedef struct {
    const kiln_margin_windows *windows;
    kiln_margin_histogram *histogram;
    double *exposure; /* The error that a typical shift of 1 would be expected to cause. */
    kiln_shifts *shifts;
} kiln_margin_sink;

/* A decision that the reference takes by `margin`, and the candidate by `margin + shift`. If it
 * went the other way, the measure's sum would grow by `weight`. The shift may be NaN. */
void kiln_margin_add(const kiln_margin_sink *sink, double margin, double shift, double weight);

/* The same for a value against a threshold. */
void kiln_margin_add_threshold(const kiln_margin_sink *sink, kiln_link link, double threshold,
                               double want, double got, double weight);

/* The same for a score's lead over another's, in the reference and in the candidate. */
void kiln_margin_add_lead(const kiln_margin_sink *sink, kiln_link link, const double want[2],
                          const double got[2], double weight);

/* The least margin that `count` of them do not exceed. */
double kiln_margin_histogram_edge(const kiln_margin_histogram *histogram, double count);

#endif
