/* Finds the boldest plan that is within budget, at one precision. docs/search.md has the steps. */
#ifndef KILN_WORKERS_SEARCH_CLIMB_H
#define KILN_WORKERS_SEARCH_CLIMB_H

#include "workers/search/ascent.h"
#include "workers/search/trial.h"

typedef struct {
    kiln_search_state state;
    kiln_ascent ascent;
    size_t *rungs;
    KILN_VECTOR(kiln_report_plan) tried;
    kiln_trial boldest, chosen;
    double boldest_speedup;
    size_t position; /* The end of the ascent until a plan has passed. */
    size_t chosen_index;
} kiln_climb;

/* Takes a climb that is zeroed but for its state. Free its arrays, even after a failure. */
kiln_status kiln_climb_run(kiln_climb *s, kiln_error *err);

static inline bool kiln_climb_found_a_plan(const kiln_climb *s)
{
    return s->position < s->ascent.count;
}

#endif
