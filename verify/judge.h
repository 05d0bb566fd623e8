/* Scores any session against the original model. docs/verification.md gives the rules. */
#ifndef KILN_VERIFY_JUDGE_H
#define KILN_VERIFY_JUDGE_H

#include "common/meter.h"
#include "report/outputs.h"
#include "verify/samples.h"

/* The share of the budget under which a heavy-tailed error leaves room for rarer samples. */
#define KILN_HEAVY_TAIL_SHARE 0.25

/* The share of their answers that class scores may change, where the user has set no budget. */
#define KILN_CHANGED_ANSWERS_BUDGET 0.02

typedef struct kiln_judge kiln_judge;
typedef struct kiln_language kiln_language;

typedef struct {
    const char *path;            /* The original file. */
    const kiln_model *model;     /* That file as read, before any pass. Not kept. */
    kiln_samples *samples;       /* Must outlive the judge. */
    const char *metric;          /* --metric, or NULL. */
    const char *generation_path; /* The settings of a language model, or NULL. */
    double budget;
    const char *scratch;
    int threads;
    kiln_meter *meter; /* May be NULL. Must outlive the judge. */

    bool holds_answers; /* To that budget too. */
    bool is_exact;      /* Nothing will be lowered, so no answer is expected to change. */
    size_t attempts;    /* How many candidates may meet the held-out samples; 0 stands for 1. */
} kiln_judge_setup;

typedef struct {
    /* The worst of every output's checks, or a tenth of its worst sample where that rule applies.
     * Infinite after a new NaN or a changed type. A check with a budget of its own is scaled to the
     * job's, here and below, so `passed` means error <= budget. */
    double error;

    /* What these samples prove of the error on others like them, at 95% confidence over all the
     * attempts. If that is over the budget, there is a doubt. */
    double upper_bound;

    /* From other samples than the held-out ones: what those are likely to prove. */
    double bound;

    /* The same, of only the outputs whose error comes from rare samples; or 0. It says less there:
     * a sample rarer than these may outweigh them all. */
    double heavy_tail_bound;

    /* The error that a handful of runs, such as a probe's, show beyond luck. */
    double evident;

    /* A relative L2, whatever the metric, that sees small channels and changed shapes too: smooth,
     * so good for ranking layers. `bound` falls about as this to the power of `order`. */
    double l2, order;

    double changed; /* The sum of the shares of answers that changed, near-ties included. */

    /* If not 0: the error is likely within the budget, and about so many samples would prove it. */
    size_t samples_needed;

    bool passed;
    char reason[512]; /* Of the worst output, as a clause. */
    char doubt[400];  /* Why passing does not prove this candidate, as a clause; or "". */
    char looser[128]; /* The option under which `bound` would do, as a subject; or "". */
    KILN_VECTOR(kiln_output_score) outputs;
} kiln_score;

/* Runs the reference over every distinct sample, keeps its outputs in the scratch folder, and
 * closes it again. A model that the runtime cannot load or run is KILN_ERR_INPUT. */
kiln_status kiln_judge_create(const kiln_judge_setup *setup, kiln_judge **judge, kiln_error *err);
void kiln_judge_destroy(kiln_judge *judge);

/* What it has handed a decoder over to; see verify/language/. NULL for any other model. */
kiln_language *kiln_judge_language(const kiln_judge *judge);

/* The budget of a job that gives no --max-error. `metric` may be NULL. */
double kiln_default_budget(const char *metric, kiln_precision precision);

/* Release the score with kiln_score_free, even after a failure. */
kiln_status kiln_judge_score(kiln_judge *judge, kiln_session *session, kiln_sample_set set,
                             kiln_score *score, kiln_error *err);

/* An integer output hides the scores that its margins are in. This adds them to a candidate's
 * outputs, after its own. */
void kiln_judge_expose_scores(const kiln_judge *judge, kiln_model *model);

/* Opens a sketch of `model` with those exposed, scores it and closes it. */
kiln_status kiln_judge_score_model(kiln_judge *judge, const kiln_model *model,
                                   kiln_executor executor, const kiln_machine *machine,
                                   kiln_sample_set set, kiln_score *score, kiln_error *err);

/* If counting left `score` unproven, runs `model` again with its scores exposed, and takes that
 * score if no fewer answers change. */
void kiln_judge_tighten(kiln_judge *judge, const kiln_model *model, kiln_executor executor,
                        const kiln_machine *machine, kiln_sample_set set, kiln_score *score);
void kiln_score_free(kiln_score *score);

/* Compares outputs as they arrive, and keeps a few sums of each. */
typedef struct kiln_scorer kiln_scorer;

/* Stands for an input that is derived from the samples, and so has no labels. */
#define KILN_NO_SAMPLE SIZE_MAX

kiln_scorer *kiln_scorer_create(const kiln_judge *judge);

/* Adds one run of the reference and of the candidate, as kiln_session_record gives them. */
kiln_status kiln_scorer_add(kiln_scorer *scorer, size_t sample, const kiln_feed *want,
                            const kiln_feed *got, kiln_error *err);

/* Either of these ends it. After a failure, only the second may. */
void kiln_scorer_finish(kiln_scorer *scorer, kiln_score *score);
void kiln_scorer_destroy(kiln_scorer *scorer);

/* Why passing would prove nothing (generated inputs, too few samples for the budget, a constant or
 * random reference), as a clause; or NULL. */
const char *kiln_judge_doubt(const kiln_judge *judge);

/* Does the reference give different outputs from one run to the next? */
bool kiln_judge_is_random(const kiln_judge *judge);

#endif
