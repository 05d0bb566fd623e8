/* One output of one sample, reduced to the sums that every figure is made from. */
#ifndef KILN_VERIFY_JUDGE_TALLY_H
#define KILN_VERIFY_JUDGE_TALLY_H

#include "verify/judge/state.h"

typedef enum {
    KILN_FIGURE_L2,
    KILN_FIGURE_MEASURE,
    KILN_FIGURE_MISMATCH, /* What L2 cannot see: other shapes, markers, integers among floats. */
    KILN_FIGURE_TOP1,
    KILN_FIGURE_THRESHOLD,
    KILN_FIGURE_QUIET, /* The L2 sums of the quiet channels. */
    KILN_FIGURE_COUNT
} kiln_figure;

typedef struct {
    size_t sample;
    kiln_ratio ratios[KILN_FIGURE_COUNT];
    size_t count; /* Of the elements in the L2 sums. */
    size_t excused;
    bool other_type, other_shape, new_non_finite, lost_mask;
} kiln_tally;

/* All that is known of one sample. */
typedef struct {
    size_t sample;
    kiln_feed inputs, reference, decisions;
} kiln_evidence;

/* It takes memory from the arena of `seen->reference`. */
kiln_status kiln_tally_output(kiln_judge *judge, const kiln_judged_output *output,
                              const kiln_evidence *seen, const kiln_output *want,
                              const kiln_output *got, kiln_tally *tally, kiln_error *err);

/* The output's measure over all of them. */
double kiln_tallies_error(const kiln_judged_output *output, const kiln_tally *tallies,
                          size_t count);

/* Adds an output to `score`, from its tallies. */
void kiln_score_add_output(const kiln_judge *judge, const kiln_judged_output *output,
                           const kiln_tally *tallies, size_t count, kiln_score *score);

#endif
