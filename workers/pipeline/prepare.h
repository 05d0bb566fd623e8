/* The exact rewrites: from the model as it was read to the one that plans are made for. */
#ifndef KILN_WORKERS_PIPELINE_PREPARE_H
#define KILN_WORKERS_PIPELINE_PREPARE_H

#include "passes/plan.h"
#include "verify/verifier.h"
#include "workers/pipeline/progress.h"
#include "workers/pipeline/settings.h"

typedef struct {
    const kiln_model *repaired; /* Borrowed. */
    kiln_model *fused;
    kiln_plan *blank_plan;   /* No layers yet: the format, and the nodes that the user keeps. */
    kiln_dtype widened_from; /* The source's 16-bit type, if it had one. */
} kiln_prepared;

/* Repairs `model` in place, and checks it against the reference. `*fault` gets a sentence, to be
 * freed, if it is no longer the same model, and otherwise NULL. */
kiln_status kiln_repair_and_check(kiln_model *model, const kiln_verifier *verifier, double budget,
                                  kiln_progress *progress, char **fault, kiln_error *err);

/* For a job that was rejected: says so if the runtime's optimiser breaks the model even in fp32,
 * in place of any advice about budgets. */
void kiln_blame_optimiser(const kiln_model *repaired, const kiln_verifier *verifier,
                          kiln_report *report);

/* Fuses a clone of `repaired`. Free the result, even after a failure. */
kiln_status kiln_prepare(const kiln_model *repaired, const kiln_settings *settings,
                         kiln_prepared *prepared, kiln_error *err);
void kiln_prepared_free(kiln_prepared *prepared);

#endif
