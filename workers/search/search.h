/* Chooses how each layer is lowered, on the tuning samples alone. docs/internals/search.md gives
 * the method. */
#ifndef KILN_WORKERS_SEARCH_SEARCH_H
#define KILN_WORKERS_SEARCH_SEARCH_H

#include "passes/schemes/policy.h"
#include "workers/search/evaluator.h"

enum { KILN_MAX_PLANS = 3 };

typedef struct {
    kiln_model *model; /* Fused. The search adds notes to it. */
    const kiln_stats *stats;
    const kiln_plan *blank_plan; /* The nodes that stay in fp32. */
    const kiln_policy *policy;
    kiln_sample_set tuning;
    kiln_plan_evaluator *evaluator;
    double budget;
    double max_bytes;     /* If not 0, the plan is the most exact whose files fit. */
    double time_limit_s;  /* 0 for none. */
    const char *end_path; /* Once this file is there, the time is up. May be NULL. */
    kiln_meter *meter;    /* May be NULL. */

    /* `stage` is "plan" or "search", `fraction` is of the whole job, and `line` may be NULL. */
    void (*log)(void *context, const char *stage, double fraction, const char *line);
    void *log_context;
} kiln_search_input;

typedef struct {
    const char *label;
    double error, bound;
    double speedup; /* Over fp32; NaN if it was not timed. */
    double lowered_macs;
    bool chosen;
} kiln_search_trial;

typedef struct {
    kiln_precision precision;

    /* Ever safer plans, all fixed before any held-out sample is opened. If there are none, `reason`
     * says why. */
    size_t plan_count;
    kiln_plan *plans[KILN_MAX_PLANS];
    const char *reason;

    /* What lowering costs at the output, in kiln_layers_find's order; or NULL. */
    double *layer_errors;

    KILN_VECTOR(kiln_search_trial) trials;
    KILN_VECTOR(const char *) advice;
    bool was_cut;      /* By the time limit, or on request. */
    kiln_arena *arena; /* Owns all but the plans. May be NULL. */
} kiln_search_result;

/* KILN_ERR_USAGE if no layer can obey an override. Release the result, even after a failure. */
kiln_status kiln_search(const kiln_search_input *input, kiln_search_result *result,
                        kiln_error *err);
void kiln_search_result_free(kiln_search_result *result);

#endif
