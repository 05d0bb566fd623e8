/* The scores that an integer output was chosen from, by ArgMax, ArgMin, TopK or a comparison. */
#ifndef KILN_VERIFY_MEASURES_DECISION_H
#define KILN_VERIFY_MEASURES_DECISION_H

#include "passes/graph.h"
#include "verify/measures/margins.h"

typedef struct {
    const char *scores; /* The name of their value, or NULL. */
    int axis;
    bool least_wins;
    double threshold; /* NaN unless it was a comparison. */
    kiln_link link;
    bool is_looked_up; /* The output holds each class's label, and not its index. */
} kiln_decision;

/* Looks back from an integer output for the scores that decided it. */
kiln_decision kiln_decision_find(const kiln_value *output, kiln_arena *arena);

double kiln_decision_typical_lead(const kiln_decision *decision, const kiln_tensor *scores);

/* How far apart `scores` puts two answers for element `index` of the output's `count`. */
double kiln_decision_distance(const kiln_decision *decision, const kiln_tensor *scores,
                              size_t index, size_t count, int64_t wanted, int64_t chosen);

/* Lists the margins behind an output of `count` elements, each of that weight. Nothing is listed
 * unless both sides' scores are known. */
void kiln_decision_margins(const kiln_decision *decision, const kiln_tensor *want,
                           const kiln_tensor *got, size_t count, double weight,
                           const kiln_margin_sink *sink);

#endif
