/* One output of one sample, reduced to the sums that every figure is made from. */
#ifndef KILN_VERIFY_JUDGE_TALLY_H
#define KILN_VERIFY_JUDGE_TALLY_H

#include "verify/judge/state.h"

/* One sample under one check, with the faults of its output that no measure sees. */
typedef struct {
    size_t sample;
    kiln_tally tally;
    bool other_type, other_shape, new_non_finite, lost_mask;
    bool is_mismatch; /* It counts as wholly wrong. */
} kiln_entry;

/* All the samples under one check. */
typedef struct {
    const kiln_judged_output *output;
    const kiln_judged_check *judged;
    KILN_VECTOR(kiln_entry) entries;
} kiln_series;

/* All that is known of one sample. */
typedef struct {
    size_t sample;
    const kiln_feed *want, *got; /* The two runs' outputs. */
    kiln_feed hidden;            /* The scores behind the reference's decisions. */
    kiln_arena *arena;
} kiln_evidence;

/* Close it even after a failure. */
kiln_status kiln_evidence_open(const kiln_judge *judge, size_t sample, const kiln_feed *want,
                               const kiln_feed *got, kiln_evidence *seen, kiln_error *err);
void kiln_evidence_close(kiln_evidence *seen);

/* A pair with what the evidence holds for this output, and no tensors yet. */
kiln_status kiln_evidence_pair(const kiln_judge *judge, const kiln_judged_output *output,
                               const kiln_evidence *seen, kiln_pair *pair, kiln_error *err);

/* Adds an entry to each of `count` series of one output. `shared` is from kiln_evidence_pair. */
void kiln_series_add(kiln_series *series, size_t count, size_t sample, const kiln_pair *shared,
                     const kiln_output *want, const kiln_output *got, double tolerance);

void kiln_tally_add(kiln_tally *sum, const kiln_tally *tally);

/* The measure's figure from a tally. A relative one takes the reference's root mean square to be at
 * least `floor`. */
double kiln_tally_error(const kiln_measure *measure, const kiln_tally *tally, double floor);

kiln_tally kiln_series_sum(const kiln_series *series);

/* The share of its samples that are wholly wrong. */
double kiln_series_mismatch(const kiln_series *series);

/* The figure over all the samples, or that share if it is more. */
double kiln_series_error(const kiln_series *series);

/* That figure with its confidence interval. */
kiln_estimate kiln_series_estimate(const kiln_series *series);

/* The error that its few runs show beyond luck. */
double kiln_series_evident(const kiln_series *series);

/* From the series of each output's checks in turn. */
kiln_score kiln_score_from(const kiln_judge *judge, const kiln_series *series);

#endif
