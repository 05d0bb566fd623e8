/* The search at one precision: its state, and its steps. */
#ifndef KILN_WORKERS_SEARCH_TUNER_H
#define KILN_WORKERS_SEARCH_TUNER_H

#include "workers/search/promotions.h"

/* A plan along the promotions that was tried. */
typedef struct {
    size_t position;
    size_t index; /* Among the result's trials. */
    kiln_plan_score score;
    double speedup; /* NaN if it was not timed. */
} kiln_trial;

typedef struct {
    const kiln_search_input *input;
    kiln_search_result *result; /* For its trials, its arena and `was_cut`. */
    kiln_precision precision, between_layers;
    uint64_t start_ms; /* Of the whole search. */
    double progress;

    const char *retry;        /* In a second search, what sets it apart, for its labels. */
    const char *failed_probe; /* Once one has failed, a plan passes only if they all do. */
    bool accepts_unproven;    /* A plan passes even if only more samples could prove it. */

    kiln_search_layers layers;
    kiln_promotions promotions;
    size_t *picks; /* Scratch: a candidate's index for each layer. */

    bool is_futile;     /* The boldest plan is over budget, and slower than fp32 too. */
    double least_bytes; /* Of the boldest plan, under --max-size. */
    kiln_trial boldest;
    kiln_trial chosen;   /* Its position is the promotions' end until a plan has passed. */
    kiln_trial unproven; /* The boldest that needed more samples, if its score says so. */
} kiln_tuner;

static inline bool kiln_tuner_has_plan(const kiln_tuner *t)
{
    return t->chosen.position < t->promotions.count;
}

/* The gain of the chosen plan, or 0. */
static inline double kiln_tuner_gain(const kiln_tuner *t)
{
    return kiln_tuner_has_plan(t) ? t->promotions.items[t->chosen.position].gain : 0;
}

/* A plan that can be verified is taken over one that cannot if it keeps this share of its value. */
#define KILN_WORTHWHILE_SHARE 0.25

/* tuner.c */

/* Builds the layers' candidates, in a tuner that has its input, result, precision and start. */
void kiln_tuner_start(kiln_tuner *t, kiln_scheme_set schemes);
void kiln_tuner_free(kiln_tuner *t);

/* The plan that gives layer i its candidate `picks[i]`, or its first if `picks` is NULL. */
kiln_plan *kiln_tuner_plan(const kiln_tuner *t, const size_t *picks);

/* The picks of a position, valid until the next call. */
const size_t *kiln_tuner_picks(kiln_tuner *t, size_t position);

/* What the plan at a position is worth to the user: its gain, or the share of the multiply-adds
 * that it lowers if a scaling or the flat format was asked for. Weights alone would not obey those.
 */
double kiln_tuner_value(kiln_tuner *t, size_t position);

/* The tuning samples that plans may now be scored on. */
kiln_sample_set kiln_tuner_samples(const kiln_tuner *t);

/* Once a probe has failed, the bound and the L2 cover them too. */
kiln_status kiln_tuner_score(const kiln_tuner *t, const size_t *picks, kiln_score_request request,
                             kiln_plan_score *score, kiln_error *err);
kiln_status kiln_tuner_time(const kiln_tuner *t, const size_t *picks, const kiln_plan *rival,
                            double threshold, kiln_estimate *speedup, kiln_error *err);

/* The steps share a time limit, so that an early one cannot starve those that lower the most. Each
 * is the percentage of the limit at which it ends. */
typedef enum {
    KILN_STEP_SPEED = 15,
    KILN_STEP_METHODS = 45,
    KILN_STEP_SENSITIVITY = 75,
    KILN_STEP_LAST = 100
} kiln_search_step;

bool kiln_search_was_asked_to_end(const kiln_search_input *input);

/* Ask only where a yes leaves work undone: the result then says that it was cut. */
bool kiln_tuner_out_of_time(const kiln_tuner *t, kiln_search_step step);

/* Would a run over the tuning samples take seconds? That is told from the model and not by a clock,
 * so that the same job gives the same plan. */
bool kiln_tuner_is_large(const kiln_tuner *t);

void kiln_tuner_advance(kiln_tuner *t, double progress);
void kiln_tuner_log(const kiln_tuner *t, const char *format, ...) KILN_PRINTF(2);

/* tune.c: from the layers' candidates, finds the boldest plan that is within budget. */
kiln_status kiln_tune(kiln_tuner *t, kiln_error *err);

/* retry.c: after kiln_tune, replaces the tuner with one whose plan passes the probes, or gains more
 * through the schemes in reserve, if there is one. */
kiln_status kiln_tuner_retry(kiln_tuner *t, kiln_error *err);

/* speed.c: marks each class of layer that the model is faster without. */
kiln_status kiln_tuner_find_slow_layers(kiln_tuner *t, kiln_error *err);

/* speed.c: how many times as fast as `rival` that plan surely is, if more than `margin`; or 0. */
kiln_status kiln_tuner_prove_faster(const kiln_tuner *t, const size_t *picks,
                                    const kiln_plan *rival, double margin, double *speedup,
                                    kiln_error *err);

/* sensitivity.c: measures each layer's sensitivity in the boldest plan. `target` is the bound that
 * promotions are to reach. `is_refined` says if a first candidate's methods changed. */
kiln_status kiln_tuner_measure_layers(kiln_tuner *t, double target, bool *is_refined,
                                      kiln_error *err);

/* size.c: sets `least_bytes`; and finds the last position that fits, given that the first does. */
kiln_status kiln_tuner_check_size(kiln_tuner *t, kiln_error *err);
kiln_status kiln_tuner_fill_size(kiln_tuner *t, size_t *position, kiln_error *err);

/* advice.c: says what a larger budget would buy, and what stands in the way. */
void kiln_tuner_advise(const kiln_tuner *t);
const char *kiln_tuner_why_no_plan(const kiln_tuner *t);

#define KILN_ADVISE(result, ...)                                                                   \
    KILN_ARENA_PUSH((result)->arena, (result)->advice,                                             \
                    kiln_arena_format((result)->arena, __VA_ARGS__))

#endif
