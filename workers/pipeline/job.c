#include "workers/pipeline/job.h"

#include "common/clock.h"

void kiln_job_enter(kiln_job *job, const char *stage, double fraction)
{
    uint64_t now_ns = kiln_monotonic_ns();
    if (job->stage)
        kiln_report_add_stage(job->report, job->stage,
                              (double)(now_ns - job->stage_started_ns) / 1e9);
    job->stage = stage;
    job->stage_started_ns = now_ns;
    job->fraction = KILN_MAX(job->fraction, fraction);
    if (job->conversion->progress)
        job->conversion->progress(job->conversion->context, stage, job->fraction, NULL);
}

void kiln_job_log(const kiln_job *job, const char *format, ...)
{
    kiln_buffer line = {0};
    va_list args;
    va_start(args, format);
    kiln_buffer_vprintf(&line, format, args);
    va_end(args);
    if (job->conversion->progress)
        job->conversion->progress(job->conversion->context, job->stage, job->fraction, line.data);
    kiln_buffer_free(&line);
}

kiln_status kiln_job_lower(const kiln_job *job, const kiln_plan *plan, kiln_model **model,
                           kiln_error *err)
{
    *model = kiln_model_clone(job->fused);
    kiln_status status =
        kiln_lower(&(kiln_lowering){.model = *model, plan, job->stats, job->cache}, err);
    if (status != KILN_OK) {
        kiln_model_destroy(*model);
        *model = NULL;
    }
    return status;
}

kiln_status kiln_job_open_baseline(const kiln_job *job, kiln_session **session, kiln_error *err)
{
    kiln_executor executor =
        job->machine.device == KILN_DEVICE_CPU ? KILN_EXECUTOR_STOCK : KILN_EXECUTOR_PROVIDER;
    return kiln_session_open_model(job->repaired, executor, &job->machine, session, err);
}
