/* What a recipe means for a job: following one, and making one. */
#ifndef KILN_WORKERS_PIPELINE_REPLAY_H
#define KILN_WORKERS_PIPELINE_REPLAY_H

#include "workers/pipeline/deliver.h"

/* Gives the options the recipe's terms, and refuses those that contradict it. They then borrow from
 * the recipe. */
kiln_status kiln_replay_settle(const kiln_recipe *recipe, kiln_job_options *options,
                               kiln_error *err);

/* Was the recipe made for this model, or for its graph? The report has the model's hashes. */
kiln_status kiln_replay_check_model(const kiln_recipe *recipe, const kiln_report *report,
                                    kiln_error *err);

/* Proposes the recipe's plan, or refuses it if lowering would not obey it. It takes over the
 * recipe's statistics if they serve, and otherwise calibrates. Free the plans, even on failure. */
kiln_status kiln_replay_plan(const kiln_planning *planning, kiln_recipe *recipe,
                             kiln_report *report, kiln_plans *plans, kiln_error *err);

/* Writes the recipe of `result`. `followed` has no plan if the job had no recipe. */
kiln_status kiln_replay_save(const kiln_planning *planning, const kiln_plans *plans,
                             const kiln_converted *result, const kiln_recipe *followed,
                             const char *path, kiln_report *report, kiln_error *err);

#endif
