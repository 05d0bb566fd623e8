#include "workers/pipeline/progress.h"

#include "common/buffer.h"
#include "common/clock.h"

static void tell(const kiln_progress *progress, const char *line)
{
    if (progress->listener)
        progress->listener(progress->context, progress->stage, progress->fraction, line);
}

void kiln_progress_update(void *context, const char *stage, double fraction, const char *line)
{
    kiln_progress *progress = context;
    uint64_t now_ns = kiln_monotonic_ns();
    if (progress->stage)
        kiln_report_add_stage(progress->report, progress->stage,
                              (double)(now_ns - progress->stage_started_ns) / 1e9);
    progress->stage = stage;
    progress->stage_started_ns = now_ns;
    progress->fraction = KILN_MAX(progress->fraction, fraction);
    tell(progress, line);
}

void kiln_progress_enter(kiln_progress *progress, const char *stage, double fraction)
{
    kiln_progress_update(progress, stage, fraction, NULL);
}

void kiln_progress_log(const kiln_progress *progress, const char *format, ...)
{
    kiln_buffer line = {0};
    va_list args;
    va_start(args, format);
    kiln_buffer_vprintf(&line, format, args);
    va_end(args);
    tell(progress, line.data);
    kiln_buffer_free(&line);
}
