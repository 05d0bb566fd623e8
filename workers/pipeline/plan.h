/* Finds the plans to verify: by a search, or from a recipe. */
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
} kiln_plans;

/* Free the plans after either, even a failed one. */
kiln_status kiln_plans_search(const kiln_planning *planning, kiln_plans *plans, kiln_error *err);

/* Takes over the recipe's statistics, if they suffice. */
kiln_status kiln_plans_replay(const kiln_planning *planning, kiln_recipe *recipe, kiln_plans *plans,
                              kiln_error *err);
void kiln_plans_free(kiln_plans *plans);

/* Was the recipe made for these inputs? */
kiln_status kiln_recipe_check_fits(const kiln_recipe *recipe, const kiln_model_file *source,
                                   const kiln_samples *samples, kiln_error *err);

#endif
