/* Tells the worker how far a job has come, and keeps the report's account of time. */
#ifndef KILN_WORKERS_PIPELINE_PROGRESS_H
#define KILN_WORKERS_PIPELINE_PROGRESS_H

#include "common/meter.h"
#include "report/report.h"

/* Start it with the first five fields. */
typedef struct {
    void (*listener)(void *context, const char *stage, double fraction, const char *line);
    void *context;
    kiln_report *report;
    kiln_meter *meter;
    const char *end_search_path; /* As in kiln_conversion. */

    const char *stage;
    double fraction;
    uint64_t stage_started_ns;
} kiln_progress;

/* Ends the current stage and starts the next. `stage` is a literal. */
void kiln_progress_enter(kiln_progress *progress, const char *stage, double fraction);
void kiln_progress_log(const kiln_progress *progress, const char *format, ...) KILN_PRINTF(2);

/* Both at once, as a callback whose context is a kiln_progress. `line` may be NULL. */
void kiln_progress_update(void *context, const char *stage, double fraction, const char *line);

#endif
