#include "workers/job_folder.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/arena.h"
#include "protocol/spec.h"
#include "verify/custom_ops.h"
#include "workers/convert.h"
#include "workers/package.h"
#include "workers/process.h"

static void tell_progress(void *context, const char *stage, double fraction, const char *line)
{
    (void)context;
    dprintf(KILN_PROCESS_EVENTS_FD, "progress %.4f %s\n", fraction, stage);
    if (!line)
        return;
    kiln_buffer printable = {0}; /* A name in it could otherwise start a line of its own. */
    kiln_buffer_append_printable(&printable, line);
    dprintf(STDOUT_FILENO, "%s: %s\n", stage, kiln_buffer_text(&printable));
    kiln_buffer_free(&printable);
}

static void tell_step(void *context, const char *step, double left_s)
{
    (void)context;
    dprintf(KILN_PROCESS_EVENTS_FD, "step %.1f %s\n", left_s, step);
}

static const char *optional_text(const json_t *map, const char *key)
{
    const char *text = kiln_field_text(map, key);
    return *text ? text : NULL;
}

static kiln_status convert(const char *folder, const json_t *orders, kiln_arena *arena,
                           kiln_error *err)
{
    int device = kiln_name_index(kiln_device_names, kiln_field_text(orders, "device"));
    if (kiln_field_count(orders, "version") != KILN_JOB_ORDERS_VERSION || device < 0)
        return kiln_fail(err, KILN_ERR_INTERNAL, "%s is not a job's folder", folder);

    const json_t *libraries = json_object_get(orders, "custom_ops");
    for (size_t i = 0; json_is_string(json_array_get(libraries, i)); i++)
        KILN_TRY(kiln_custom_ops_add(json_string_value(json_array_get(libraries, i)), err));

    const json_t *spec = json_object_get(orders, "spec");
    const char *tuning_path = kiln_arena_format(arena, "%s/" KILN_JOB_TUNING, folder);
    kiln_conversion conversion = {
        .name = kiln_field_text(spec, "name"),
        .model_path = kiln_field_text(spec, "model"),
        .encoder_path = optional_text(spec, "encoder"),
        .generation_path = optional_text(spec, "generation"),
        .samples_path = optional_text(spec, "samples"),
        .recipe_path = optional_text(spec, "recipe"),
        .tuning_path = access(tuning_path, F_OK) == 0 ? tuning_path : NULL,
        .scratch = kiln_arena_format(arena, "%s/" KILN_JOB_SCRATCH, folder),
        .results = kiln_arena_format(arena, "%s/" KILN_JOB_RESULTS, folder),
        .device = (kiln_device)device,
        .device_index = (int)kiln_field_count(orders, "device_index"),
        .threads = (int)kiln_field_count(orders, "threads"),
        .progress = tell_progress,
        .meter = &(kiln_meter){.listener = tell_step},
        .end_search_path = kiln_arena_format(arena, "%s/" KILN_JOB_END_SEARCH, folder),
    };
    KILN_TRY(kiln_spec_read(spec, &conversion.options, err));
    if (conversion.options.threads)
        conversion.threads = conversion.options.threads;
    KILN_TRY(kiln_convert(&conversion, err));
    return kiln_results_package(spec, conversion.results, err);
}

kiln_status kiln_job_folder_run(const char *folder, kiln_error *err)
{
    kiln_arena *arena = kiln_arena_create();
    json_t *orders =
        json_load_file(kiln_arena_format(arena, "%s/" KILN_JOB_ORDERS, folder), 0, NULL);
    kiln_status status = convert(folder, orders, arena, err);
    json_decref(orders);
    kiln_arena_destroy(arena);
    if (status != KILN_OK) {
        for (char *newline = err->message; (newline = strchr(newline, '\n'));)
            *newline = ' ';
        dprintf(KILN_PROCESS_EVENTS_FD, "error %d %s\n", (int)status, err->message);
    }
    return status;
}
