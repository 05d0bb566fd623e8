#include "clients/cli/progress.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clients/jobs.h"
#include "common/clock.h"

enum {
    BAR_CELLS = 20,
    STRANDED_AFTER_MS = 1500,
    LONG_SEARCH_MS = 3000,
    STEP_LINE_EVERY_MS = 10000
};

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

/* Such as ", rounding layer 3 of 8, 2 min left"; or empty. */
static void describe_step(const json_t *view, char *text, size_t size_bytes)
{
    const char *step = kiln_field_text(view, "step");
    const json_t *left = json_object_get(view, "step_left_s");
    double left_s = json_number_value(left);
    bool is_long = left_s >= 100;
    if (left)
        snprintf(text, size_bytes, ", %s, %.0f %s left", step, is_long ? left_s / 60 : ceil(left_s),
                 is_long ? "min" : "s");
    else
        snprintf(text, size_bytes, "%s%s", *step ? ", " : "", step);
}

static void show(void *context, const json_t *view)
{
    kiln_progress *progress = context;
    const char *name = kiln_field_text(view, "name"), *stage = kiln_field_text(view, "stage");
    uint64_t now_ms = kiln_monotonic_ms(), elapsed_ms = now_ms - progress->began_ms;
    if (!progress->search_began_ms && strcmp(stage, "search") == 0)
        progress->search_began_ms = now_ms;
    erase_bar(progress);
    if (elapsed_ms >= STRANDED_AFTER_MS && !progress->has_warned)
        progress->has_warned = kiln_progress_warn_if_stranded(view);
    if (progress->is_quiet)
        return;

    const char *prefix = progress->prefix ? progress->prefix : "";
    const char *precision = kiln_field_text(view, "precision");
    double fraction = json_number_value(json_object_get(view, "fraction"));
    char step[128];
    describe_step(view, step, sizeof step);
    if ((progress->has_bar = can_draw())) {
        /* The bar gives way to a step, which would not fit on 80 columns beside it. */
        int full = (int)(fraction * BAR_CELLS);
        fprintf(stderr, "\033[?7l%s%s %s ", prefix, name, precision);
        if (!*step)
            fprintf(stderr, "[%.*s%*s] ", full, "####################", BAR_CELLS - full, "");
        fprintf(stderr, "%3.0f%% %d s  %s%s\033[?7h", 100 * fraction, (int)(elapsed_ms / 1000),
                *stage ? stage : kiln_field_text(view, "state"), step);
    } else if (*stage && (strcmp(stage, progress->stage) != 0 ||
                          (*step && now_ms - progress->printed_ms >= STEP_LINE_EVERY_MS))) {
        fprintf(stderr, "%s%s %s: %s (%.0f%%)%s\n", prefix, name, precision, stage, 100 * fraction,
                step);
        snprintf(progress->stage, sizeof progress->stage, "%s", stage);
        progress->printed_ms = now_ms;
    }
}

bool kiln_progress_has_searched_long(const kiln_progress *progress)
{
    return progress->search_began_ms &&
           kiln_monotonic_ms() - progress->search_began_ms >= LONG_SEARCH_MS;
}

kiln_status kiln_progress_follow(kiln_progress *progress, kiln_connection *connection,
                                 const char *job, json_t **view, kiln_error *err)
{
    if (!progress->began_ms)
        progress->began_ms = kiln_monotonic_ms();
    kiln_status status =
        kiln_job_wait(connection, job, progress->is_attached, show, progress, view, err);
    erase_bar(progress);
    return status;
}
