/* --max-size: the plan with the least error that fits. Promotions come in the order of the error
 * that they remove for the size that they add, so that is the last of them that fits. */
#include "workers/search/tuner.h"

static kiln_status measure(kiln_tuner *t, size_t position, double *bytes, kiln_error *err)
{
    kiln_plan_evaluator *evaluator = t->input->evaluator;
    kiln_plan *plan = kiln_tuner_plan(t, kiln_tuner_picks(t, position));
    kiln_status status = evaluator->size(evaluator, plan, bytes, err);
    kiln_plan_destroy(plan);
    return status;
}

kiln_status kiln_tuner_check_size(kiln_tuner *t, kiln_error *err)
{
    double bytes = 0;
    if (t->promotions.count)
        KILN_TRY(measure(t, 0, &bytes, err));
    t->least_bytes = bytes;
    return KILN_OK;
}

kiln_status kiln_tuner_fill_size(kiln_tuner *t, size_t *position, kiln_error *err)
{
    *position = 0;
    for (size_t over = t->promotions.count; *position + 1 < over;) {
        size_t middle = (*position + over) / 2;
        double bytes;
        KILN_TRY(measure(t, middle, &bytes, err));
        *(bytes <= t->input->max_bytes ? position : &over) = middle;
    }
    return KILN_OK;
}
