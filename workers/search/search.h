/* Chooses how each layer is lowered, on the tuning samples alone. docs/search.md gives the method.
 */
#ifndef KILN_WORKERS_SEARCH_SEARCH_H
#define KILN_WORKERS_SEARCH_SEARCH_H

#include "workers/pipeline/job.h"

enum { KILN_MAX_PLANS = 3 };

/* Ever safer plans, all fixed before any held-out sample is opened. */
typedef struct {
    kiln_precision precision;
    size_t count; /* Zero if no plan is worth trying; the report then says why. */
    kiln_plan *plans[KILN_MAX_PLANS];
    double *
        layer_errors; /* What lowering costs at the output, in kiln_layers_find's order; or NULL. */
} kiln_proposal;

/* Would a job that asks for `requested` try `precision`? */
bool kiln_search_considers(const kiln_job *job, kiln_precision requested, kiln_precision precision);

/* Release the proposal, even after a failure. */
kiln_status kiln_search(kiln_job *job, kiln_proposal *proposal, kiln_error *err);
void kiln_proposal_free(kiln_proposal *proposal);

#endif
