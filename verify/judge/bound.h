/* Upper confidence bounds on a check's error. docs/internals/statistics.md derives them. */
#ifndef KILN_VERIFY_JUDGE_BOUND_H
#define KILN_VERIFY_JUDGE_BOUND_H

#include "verify/judge/tally.h"

typedef struct {
    double expected; /* On other inputs like these. For a rare error, it is not what was counted. */
    double upper;    /* What these samples prove. */
    double forecast; /* What the held-out samples are likely to prove, if these are not they. */
} kiln_bound;

kiln_bound kiln_series_bound(const kiln_judge *judge, const kiln_series *series);

/* About how many samples in all would show on which side of its budget the error lies. */
size_t kiln_series_samples_needed(const kiln_judge *judge, const kiln_series *series);

/* How many it would take to prove even a flawless candidate; 0 if there are enough. */
size_t kiln_check_samples_needed(const kiln_judge *judge, const kiln_judged_output *output,
                                 const kiln_judged_check *judged);

#endif
