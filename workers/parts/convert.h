/* The stages of a job whose model is an encoder and a decoder: a search for each, and one verdict
 * for both. docs/internals/generation.md gives the method. */
#ifndef KILN_WORKERS_PARTS_CONVERT_H
#define KILN_WORKERS_PARTS_CONVERT_H

#include "verify/session.h"
#include "workers/convert.h"
#include "workers/pipeline/progress.h"
#include "workers/pipeline/settings.h"

/* All of it is borrowed. */
typedef struct {
    const kiln_conversion *conversion;
    const kiln_machine *machine;
    const kiln_settings *settings;
    kiln_progress *progress;
    kiln_report *report;
} kiln_parts_job;

/* Fills in the report, and writes the other results. */
kiln_status kiln_parts_convert(const kiln_parts_job *job, kiln_error *err);

#endif
