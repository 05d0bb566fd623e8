#include "clients/cli/progress.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clients/jobs.h"
#include "common/clock.h"

enum { BAR_CELLS = 20, STRANDED_AFTER_MS = 1500 };

static void erase_bar(kiln_progress *progress)
{
    if (progress->has_bar)
        fputs("\r\033[K", stderr);
    progress->has_bar = false;
}

bool kiln_progress_warn_if_stranded(const json_t *view)
{
    if (!json_object_get(view, "workers") || kiln_field_count(view, "workers") > 0)
        return false;
    fprintf(stderr, "kiln: no connected worker can run job %s (%s on %s",
            kiln_field_text(view, "job"), kiln_field_text(view, "precision"),
            kiln_field_text(view, "device"));
    int target = kiln_name_index(kiln_target_names, kiln_field_text(view, "target"));
    if (target > KILN_TARGET_KILN)
        fprintf(stderr, ", for %s", kiln_targets[target].title);
    fprintf(stderr, "); it waits for one, such as 'kiln worker'");
    if (target >= 0 && kiln_targets[target].runtime != KILN_RUNTIME_ONNXRUNTIME)
        fprintf(stderr, " after 'pip install %s'",
                kiln_runtime_names[kiln_targets[target].runtime]);
    fprintf(stderr, "\n");
    return true;
}

static bool can_draw(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

static void show(void *context, const json_t *view)
{
    kiln_progress *progress = context;
    uint64_t elapsed_ms = kiln_monotonic_ms() - progress->began_ms;
    erase_bar(progress);
    if (elapsed_ms >= STRANDED_AFTER_MS && !progress->has_warned)
        progress->has_warned = kiln_progress_warn_if_stranded(view);
    if (progress->is_quiet)
        return;

    const char *prefix = progress->prefix ? progress->prefix : "";
    const char *name = kiln_field_text(view, "name"), *stage = kiln_field_text(view, "stage");
    const char *precision = kiln_field_text(view, "precision");
    double fraction = json_number_value(json_object_get(view, "fraction"));
    if ((progress->has_bar = can_draw())) {
        int full = (int)(fraction * BAR_CELLS);
        fprintf(stderr, "\033[?7l%s%s %s [%.*s%*s] %3.0f%% %d s  %s\033[?7h", prefix, name,
                precision, full, "####################", BAR_CELLS - full, "", 100 * fraction,
                (int)(elapsed_ms / 1000), *stage ? stage : kiln_field_text(view, "state"));
    } else if (*stage && strcmp(stage, progress->stage) != 0) {
        fprintf(stderr, "%s%s %s: %s (%.0f%%)\n", prefix, name, precision, stage, 100 * fraction);
        snprintf(progress->stage, sizeof progress->stage, "%s", stage);
    }
}

kiln_status kiln_progress_follow(kiln_progress *progress, kiln_connection *connection,
                                 const char *job, json_t **view, kiln_error *err)
{
    progress->began_ms = kiln_monotonic_ms();
    kiln_status status =
        kiln_job_wait(connection, job, progress->is_attached, show, progress, view, err);
    erase_bar(progress);
    return status;
}
