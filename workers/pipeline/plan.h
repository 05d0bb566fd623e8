/* Finds the plans to verify: by a search. replay.h takes one from a recipe. */
#ifndef KILN_WORKERS_PIPELINE_PLAN_H
#define KILN_WORKERS_PIPELINE_PLAN_H

#include "workers/pipeline/prepare.h"
#include "workers/search/search.h"

typedef struct {
    const kiln_job_options *options;
    const kiln_settings *settings;
    const kiln_prepared *prepared;
    kiln_judge *judge;
    kiln_samples *samples;
    kiln_probes *probes; /* Derived from the tuning samples. May be NULL. */
    const kiln_machine *machine;
    kiln_progress *progress;
} kiln_planning;

/* Plans, and what lowering them takes. */
typedef struct {
    kiln_search_result proposal;
    kiln_stats *stats;
    kiln_weight_cache *cache;
    bool has_recipe_stats; /* They are not of this job's samples. */
} kiln_plans;

/* Free the plans even after a failure. */
kiln_status kiln_plans_search(const kiln_planning *planning, kiln_plans *plans, kiln_error *err);
void kiln_plans_free(kiln_plans *plans);

/* Gathers `plans->stats`: all that the policy can need, and `plan` too unless it is NULL. */
kiln_status kiln_plans_observe(const kiln_planning *planning, const kiln_plan *plan,
                               bool leaves_headroom, kiln_plans *plans, kiln_error *err);

#endif
