/* One file of a model of several, on its way through a job. */
#ifndef KILN_WORKERS_PARTS_PART_H
#define KILN_WORKERS_PARTS_PART_H

#include "verify/generation/verifier.h"
#include "workers/parts/convert.h"
#include "workers/pipeline/deliver.h"

typedef struct {
    int index;                    /* KILN_ENCODER or KILN_DECODER. */
    const char *role, *file_name; /* The latter among the results. */
    kiln_model_file source;       /* Its model is repaired in place. */
    kiln_samples *samples;
    kiln_recipe recipe;
    kiln_report *report; /* Of this part alone. The job's takes from it. */

    kiln_prepared prepared;
    kiln_planning planning;
    kiln_plans plans;
    double error; /* The word error that its first plan is expected to bring. */
    kiln_converted result;
} kiln_part;

/* search.c: finds plans whose error is within `share` of what the budget allows. If there are none,
 * the part gets one that lowers nothing. */
kiln_status kiln_part_search(kiln_part *part, const kiln_text_verifier *verifier, double share,
                             kiln_error *err);

/* evaluator.c: scores a part's plans by teacher forcing, with the other part in fp32. A score's
 * error is that of both, if this part has `share` of it. Its bound is the budget where the forecast
 * is, and in proportion to the error. */
kiln_plan_evaluator *kiln_part_evaluator_create(const kiln_part *part,
                                                const kiln_text_verifier *verifier, double share);
void kiln_part_evaluator_destroy(kiln_plan_evaluator *evaluator);

/* deliver.c: tries the parts' plans in order, and keeps the first files with the best verdict. */
kiln_status kiln_parts_deliver(const kiln_parts_job *job, const kiln_text_verifier *verifier,
                               kiln_part parts[KILN_PART_COUNT], kiln_error *err);

/* describe.c: of both parts together, once they are lowered. */
kiln_shares kiln_parts_shares(const kiln_part parts[KILN_PART_COUNT]);

/* describe.c: puts what the parts' reports hold into the job's. */
void kiln_parts_describe(const kiln_part parts[KILN_PART_COUNT], kiln_report *report);

/* recipe.c: the job's recipe is the decoder's, with the encoder's as a member. */
kiln_status kiln_parts_read_recipe(const kiln_parts_job *job, kiln_part parts[KILN_PART_COUNT],
                                   kiln_error *err);
kiln_status kiln_parts_write_recipe(const kiln_parts_job *job, kiln_part parts[KILN_PART_COUNT],
                                    kiln_error *err);

#endif
