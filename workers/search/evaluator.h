/* How the search measures a plan. A job's evaluator runs it; a test's may make its figures up. */
#ifndef KILN_WORKERS_SEARCH_EVALUATOR_H
#define KILN_WORKERS_SEARCH_EVALUATOR_H

#include "passes/lower.h"
#include "passes/work.h"
#include "verify/judge.h"

/* verify/judge.h says what the first four are. */
typedef struct {
    double error, bound, heavy_tail_bound, l2;
    bool is_doubtful; /* The measure hides something, or the samples are too few for the budget. */
    kiln_shares shares;
    size_t worst_count, worst[KILN_WORST_SAMPLES]; /* The samples with the most error. */
} kiln_plan_score;

typedef struct {
    kiln_estimate speedup;
    double ms;
} kiln_plan_timing;

typedef struct kiln_plan_evaluator kiln_plan_evaluator;

struct kiln_plan_evaluator {
    /* As the harshest run would. */
    kiln_status (*score)(kiln_plan_evaluator *, const kiln_plan *, kiln_sample_set,
                         kiln_plan_score *, kiln_error *);

    /* Against `rival`, or against fp32 if that is NULL. It goes on until the interval lies to one
     * side of `threshold`, or a limit is reached. With a NaN there, it is brief. */
    kiln_status (*time)(kiln_plan_evaluator *, const kiln_plan *, const kiln_plan *rival,
                        double threshold, kiln_plan_timing *, kiln_error *);
};

/* All of these must outlive the evaluator. */
typedef struct {
    const kiln_model *fused, *baseline; /* The latter is the repaired fp32 model. */
    const kiln_stats *stats;
    kiln_weight_cache *cache;
    kiln_judge *judge;
    kiln_samples *samples;
    const kiln_machine *machine;
    double budget;
} kiln_plan_evaluator_setup;

kiln_plan_evaluator *kiln_plan_evaluator_create(const kiln_plan_evaluator_setup *setup);
void kiln_plan_evaluator_destroy(kiln_plan_evaluator *evaluator);

#endif
