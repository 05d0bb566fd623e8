/* Scores any session against the original model. docs/verification.md gives the rules. */
#ifndef KILN_VERIFY_JUDGE_H
#define KILN_VERIFY_JUDGE_H

#include "report/outputs.h"
#include "verify/samples.h"

/* The share of the budget under which a heavy-tailed error leaves room for rarer samples. */
#define KILN_HEAVY_TAIL_SHARE 0.25

typedef struct kiln_judge kiln_judge;

typedef struct {
    const char *path;        /* The original file. */
    const kiln_model *model; /* That file as read, before any pass. Not kept. */
    kiln_samples *samples;   /* Must outlive the judge. */
    const char *metric;      /* --metric, or NULL. */
    double budget;
    const char *scratch;
    int threads;
} kiln_judge_setup;

typedef struct {
    /* The worst output's measure, raised to a tenth of the worst sample's where that rule applies.
     * Infinite after a new NaN or a changed type. The budget holds if, and only if, error <=
     * budget.
     */
    double error;

    /* What `error` is unlikely to exceed on other samples, as many as are held out. */
    double bound;

    /* The same, of only the outputs whose error comes from rare samples; or 0. It says less there:
     * a sample rarer than these may outweigh them all. */
    double heavy_tail_bound;

    /* The error that a handful of runs, such as a probe's, show beyond luck. */
    double evident;

    /* The worst output's relative L2, whatever the metric: smooth, so good for ranking layers. */
    double l2;

    bool passed;
    char reason[512]; /* Of the worst output, as a clause. */
    char doubt[400];  /* What the measure hides of this candidate's error, as a clause; or "". */
    KILN_VECTOR(kiln_output_score) outputs;
} kiln_score;

/* Runs the reference over every distinct sample, keeps its outputs in the scratch folder, and
 * closes it again. A model that the runtime cannot load or run is KILN_ERR_INPUT. */
kiln_status kiln_judge_create(const kiln_judge_setup *setup, kiln_judge **judge, kiln_error *err);
void kiln_judge_destroy(kiln_judge *judge);

/* Release the score with kiln_score_free, even after a failure. */
kiln_status kiln_judge_score(kiln_judge *judge, kiln_session *session, kiln_sample_set set,
                             kiln_score *score, kiln_error *err);

/* Opens a sketch of `model`, scores it and closes it. */
kiln_status kiln_judge_score_model(kiln_judge *judge, const kiln_model *model,
                                   kiln_executor executor, const kiln_machine *machine,
                                   kiln_sample_set set, kiln_score *score, kiln_error *err);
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

/* Why passing would prove nothing (generated inputs, too few samples, a constant or random
 * reference), as a clause; or NULL. */
const char *kiln_judge_doubt(const kiln_judge *judge);

/* Does the reference give different outputs from one run to the next? */
bool kiln_judge_is_random(const kiln_judge *judge);

#endif
