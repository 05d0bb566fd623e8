/* Probes: inputs derived from the samples, of kinds that the model accepts and the samples may
 * lack. docs/probes.md lists them. The same model and samples always give the same probes. */
#ifndef KILN_VERIFY_PROBES_H
#define KILN_VERIFY_PROBES_H

#include "report/verification.h"
#include "verify/files.h"
#include "verify/judge.h"

/* A probe passes within this many times the budget. */
enum { KILN_PROBE_ALLOWANCE = 2 };

/* The probes of one part of the samples, with the reference's outputs on disk. */
typedef struct kiln_probes kiln_probes;

typedef struct {
    const kiln_model_file *original; /* Before any pass. Not kept. */
    kiln_judge *judge;               /* It and the samples must outlive the probes. */
    kiln_samples *samples;
    const char *input_shapes; /* --input-shapes, or NULL. */
    double budget;
    const char *scratch;
    int threads;
    bool for_tuning_too;
} kiln_probe_setup;

typedef struct {
    kiln_probes *held_out, *tuning; /* NULL where none were derived. */
    kiln_arena *arena;
} kiln_probe_sets;

/* Derives the probes, and runs the original on them. Those that it refuses are dropped. Free the
 * sets, even after a failure. */
kiln_status kiln_probes_derive(const kiln_probe_setup *setup, kiln_probe_sets *sets,
                               kiln_error *err);
void kiln_probe_sets_free(kiln_probe_sets *sets);

/* NULL has none. */
size_t kiln_probes_count(const kiln_probes *probes);

typedef struct {
    size_t index;
    const char *name; /* Lasts as long as the probes. */
    double error;     /* By the job's measure. Infinite if the candidate does not run on it. */
    double l2;        /* Smooth, so good for ranking layers. */
    bool passed;
    char reason[512]; /* A clause. */
} kiln_probe_score;

kiln_status kiln_probes_score_one(const kiln_probes *probes, size_t index, kiln_session *session,
                                  kiln_probe_score *result, kiln_error *err);

/* Scores them all, and gives the one with the most error. With none, that is a nameless pass. */
kiln_status kiln_probes_score(const kiln_probes *probes, kiln_session *session,
                              kiln_probe_score *worst, kiln_error *err);

/* Takes a result that has a row for each probe. It says what the verdict covers or, if a probe
 * failed, withholds `verified` and says what would help. */
void kiln_probes_conclude(const kiln_probes *probes, kiln_verification *result);

#endif
