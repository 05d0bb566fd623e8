/* One search at one precision: its state, and the measuring of a plan. */
#ifndef KILN_WORKERS_SEARCH_TRIAL_H
#define KILN_WORKERS_SEARCH_TRIAL_H

#include "workers/search/ladder.h"

typedef struct {
    kiln_job *job;
    kiln_precision precision;
    kiln_precision between_layers;
    kiln_ladders ladders;
    bool uses_patches;
    uint64_t deadline_ms;
    kiln_session *baseline; /* Opened when first needed. */
    double baseline_ms;
} kiln_search_state;

typedef struct {
    double error, bound, erratic_bound, l2;
    bool is_doubtful; /* The measure hides something, or the samples are too few for the budget. */
    kiln_shares shares;
    size_t worst_count, worst[KILN_WORST_SAMPLES]; /* The samples with the most error. */
} kiln_trial;

/* The plan that has each layer on rung `rungs[i]`, or on its first if `rungs` is NULL. */
kiln_plan *kiln_search_plan(const kiln_search_state *s, const size_t *rungs);

/* The tuning samples that plans may now be scored on. */
kiln_sample_set kiln_search_samples(const kiln_search_state *s);

/* Scores that plan as the harshest run would. */
kiln_status kiln_search_score(const kiln_search_state *s, const size_t *rungs,
                              kiln_sample_set samples, kiln_trial *trial, kiln_error *err);

kiln_status kiln_search_open(const kiln_search_state *s, const size_t *rungs,
                             kiln_session **session, kiln_error *err);

/* How many times faster than the repaired fp32 model that plan runs. */
kiln_status kiln_search_time(kiln_search_state *s, const size_t *rungs, double *speedup,
                             kiln_error *err);

void kiln_search_close_baseline(kiln_search_state *s);

bool kiln_search_out_of_time(const kiln_search_state *s);

/* speed.c: drops the kernels of each kind of layer that the model is faster without. */
kiln_status kiln_search_drop_slow_layers(kiln_search_state *s, kiln_error *err);

/* probe.c: measures each ladder's gain. `whole` is the trial of all first rungs, and `target`
 * the bound that promotions are to reach. `is_refined` says if a first rung's method changed. */
kiln_status kiln_search_probe(kiln_search_state *s, const kiln_trial *whole, double target,
                              bool *is_refined, kiln_error *err);

#endif
