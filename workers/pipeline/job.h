/* What the stages of one conversion share. */
#ifndef KILN_WORKERS_PIPELINE_JOB_H
#define KILN_WORKERS_PIPELINE_JOB_H

#include "passes/lower.h"
#include "passes/schemes/policy.h"
#include "passes/work.h"
#include "verify/judge.h"
#include "verify/report.h"
#include "verify/timing.h"
#include "workers/convert.h"

typedef struct {
    const kiln_conversion *conversion;
    const kiln_job_options *options;
    double budget;
    kiln_policy policy;
    int seed;
    kiln_machine machine;
    json_t *report;

    kiln_digest source_digest;
    uint64_t source_bytes;
    kiln_model *repaired, *fused;
    kiln_samples *samples;
    kiln_judge *judge;
    kiln_stats *stats;
    kiln_weight_cache *cache;
    kiln_plan *blank_plan; /* No layers yet: the format, and the nodes that the user keeps. */

    const char *stage;
    double fraction;
    uint64_t stage_started_ns;
} kiln_job;

/* Ends the current stage, for the report's account of time, and starts the next. */
void kiln_job_enter(kiln_job *job, const char *stage, double fraction);
void kiln_job_log(const kiln_job *job, const char *format, ...) KILN_PRINTF(2);

/* A clone of the fused model, lowered as `plan` says. NULL on failure. */
kiln_status kiln_job_lower(const kiln_job *job, const kiln_plan *plan, kiln_model **model,
                           kiln_error *err);

/* Opens the repaired fp32 model on the job's device: what every speed-up is measured against. */
kiln_status kiln_job_open_baseline(const kiln_job *job, kiln_session **session, kiln_error *err);

static inline kiln_sample_set kiln_job_tuning(const kiln_job *job)
{
    return kiln_samples_describe(job->samples)->tuning;
}

#endif
