/* How the search measures a plan. A job's evaluator runs it; a test's may make its figures up. */
#ifndef KILN_WORKERS_SEARCH_EVALUATOR_H
#define KILN_WORKERS_SEARCH_EVALUATOR_H

#include "passes/lower.h"
#include "passes/work.h"
#include "verify/probes.h"
#include "verify/timing.h"

typedef enum {
    KILN_PROBE_NONE,
    KILN_PROBE_ONE,
    KILN_PROBE_IF_WITHIN_BUDGET,
    KILN_PROBE_ALL
} kiln_probing;

typedef struct {
    kiln_sample_set samples;
    kiln_probing probing;
    size_t probe;  /* For KILN_PROBE_ONE. */
    size_t screen; /* If not 0, it ends after so many samples where those are far over budget. */
} kiln_score_request;

/* verify/judge.h says what the first line's are. */
typedef struct {
    double error, bound, heavy_tail_bound, l2, order;
    size_t samples_needed;
    char looser[128];
    bool is_doubtful; /* The measure hides something, or the samples are too few for the budget. */
    bool is_screened_out; /* The figures are of the screen's samples alone. */
    kiln_shares shares;
    size_t worst_count, worst[KILN_WORST_SAMPLES]; /* The samples with the most error. */

    /* The worst of those that ran, or zeroed. Its figures are divided by what a probe is allowed
     * beyond the budget, so that they compare with the samples'. */
    struct {
        size_t index;
        const char *name;
        double error, l2;
    } probe;
} kiln_plan_score;

typedef struct kiln_plan_evaluator kiln_plan_evaluator;

struct kiln_plan_evaluator {
    /* As the harshest run would. */
    kiln_status (*score)(kiln_plan_evaluator *, const kiln_plan *, kiln_score_request,
                         kiln_plan_score *, kiln_error *);

    /* Against `rival`, or against fp32 if that is NULL. It goes on until the interval lies to one
     * side of `threshold`, or a limit is reached. With 0 there, it is brief. */
    kiln_status (*time)(kiln_plan_evaluator *, const kiln_plan *, const kiln_plan *rival,
                        double threshold, kiln_estimate *speedup, kiln_error *);

    /* At least the size of its files, and little more. Only --max-size needs it. */
    kiln_status (*size)(kiln_plan_evaluator *, const kiln_plan *, double *bytes, kiln_error *);
};

/* How long an evaluator times two plans, given the threshold of its `time`. */
static inline kiln_contest kiln_plan_contest(double threshold)
{
    const double least_s = 0.5, most_s = 3;
    return (kiln_contest){least_s, threshold > 0 ? most_s : least_s, threshold};
}

/* All of these must outlive the evaluator. */
typedef struct {
    const kiln_model *fused, *baseline; /* The latter is the repaired fp32 model. */
    const kiln_stats *stats;
    kiln_weight_cache *cache;
    kiln_judge *judge;
    kiln_samples *samples;
    const kiln_probes *probes; /* Of the tuning samples. May be NULL. */
    const kiln_machine *machine;
    double budget;
} kiln_plan_evaluator_setup;

kiln_plan_evaluator *kiln_plan_evaluator_create(const kiln_plan_evaluator_setup *setup);
void kiln_plan_evaluator_destroy(kiln_plan_evaluator *evaluator);

#endif
