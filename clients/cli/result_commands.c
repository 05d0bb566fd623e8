/* wait, fetch and report: the commands that get at what a job made. */

#include <string.h>

#include "clients/cli/delivery.h"
#include "clients/cli/progress.h"
#include "common/files.h"

static kiln_status wait_for_job(kiln_connection *connection, const kiln_arguments *arguments,
                                int *exit_status, kiln_error *err)
{
    json_t *view;
    kiln_progress progress = {.is_quiet = kiln_argument(arguments, "quiet")};
    KILN_TRY(kiln_progress_follow(&progress, connection, arguments->operands.items[0], &view, err));
    kiln_outputs outputs = {.allows_unproven = kiln_argument(arguments, "allow-unproven")};
    kiln_status status = kiln_deliver_aloud(connection, view, &outputs, exit_status, err);
    json_decref(view);
    return status;
}

/* The flags that choose among a name's versions have the meaning that they have for a job. */
static kiln_status look_up(kiln_connection *connection, const kiln_arguments *arguments,
                           json_t **view, kiln_error *err)
{
    static const char *const names[] = {"precision", "max-error", "metric", "target"};
    kiln_job_options options = kiln_job_options_default();
    for (size_t i = 0; i < KILN_COUNT(names); i++) {
        const char *value = kiln_argument(arguments, names[i]);
        if (value && !*value)
            return kiln_fail(err, KILN_ERR_USAGE, "--%s needs a value", names[i]);
    }
    const char *precision = kiln_argument(arguments, "precision");
    const char *budget = kiln_argument(arguments, "max-error");
    KILN_TRY(precision ? kiln_job_options_set(&options, "precision", precision, err) : KILN_OK);
    KILN_TRY(budget ? kiln_job_options_set(&options, "max-error", budget, err) : KILN_OK);

    const char *metric = kiln_argument(arguments, "metric");
    const char *target = kiln_argument(arguments, "target");
    json_t *fields =
        json_pack("{so sb ss* so* so* so*}", "job",
                  kiln_printable_string(arguments->operands.items[0]), "by_name", true, "precision",
                  precision, "max_error", budget ? json_real(options.max_error) : NULL, "metric",
                  metric ? kiln_printable_string(metric) : NULL, "target",
                  target ? kiln_printable_string(target) : NULL);
    return kiln_job_look_up(connection, fields, view, err);
}

static bool names_its_id(const char *operand, const json_t *view)
{
    return strncmp(kiln_field_text(view, "job"), operand, strlen(operand)) == 0 &&
           strcmp(kiln_field_text(view, "name"), operand) != 0;
}

static kiln_status fetch_job(kiln_connection *connection, const kiln_arguments *arguments,
                             int *exit_status, kiln_error *err)
{
    json_t *view;
    KILN_TRY(look_up(connection, arguments, &view, err));
    kiln_outputs outputs = kiln_outputs_read(arguments, NULL);
    if (!names_its_id(arguments->operands.items[0], view))
        outputs.origin.registry = connection;
    bool names_an_output = false;
    for (int i = 0; i < KILN_OUTPUT_COUNT; i++)
        names_an_output |= outputs.paths[i] != NULL;
    if (!names_an_output)
        kiln_outputs_set_default(&outputs, KILN_OUTPUT_MODEL, NULL, kiln_field_text(view, "name"),
                                 kiln_field_text(view, "precision"));
    if (kiln_files_make_a_folder(json_object_get(view, "outcome")))
        kiln_outputs_expect_folder(&outputs);

    kiln_status status = kiln_deliver_aloud(connection, view, &outputs, exit_status, err);
    kiln_outputs_free(&outputs);
    json_decref(view);
    return status;
}

static void print_report(const kiln_arguments *arguments, const kiln_outputs *outputs,
                         const json_t *view, const kiln_saved *saved)
{
    if (kiln_argument(arguments, "json"))
        kiln_command_print_json(saved->report);
    else
        kiln_delivery_print(outputs, view, saved);
}

static kiln_status report_job(kiln_connection *connection, const kiln_arguments *arguments,
                              int *exit_status, kiln_error *err)
{
    json_t *view;
    KILN_TRY(look_up(connection, arguments, &view, err));
    kiln_outputs outputs = kiln_outputs_read(arguments, NULL);
    kiln_saved saved = {0};
    kiln_status status = kiln_outputs_save(&outputs, connection, view, &saved, err);
    if (status == KILN_OK)
        print_report(arguments, &outputs, view, &saved);
    if (status == KILN_OK && outputs.paths[KILN_OUTPUT_RECIPE] && !saved.has_model) {
        kiln_command_tell("no recipe is written, since the job is %s",
                          kiln_field_text(view, "verdict"));
        *exit_status = KILN_EXIT_REJECTED;
    }
    kiln_saved_free(&saved);
    kiln_outputs_free(&outputs);
    json_decref(view);
    return status;
}

static kiln_status report_file(const kiln_arguments *arguments, const char *path, kiln_error *err)
{
    static const char *const job_flags[] = {"save-recipe", "precision", "target",
                                            "metric",      "max-error", "allow-unproven"};
    for (size_t i = 0; i < KILN_COUNT(job_flags); i++)
        if (kiln_argument(arguments, job_flags[i]))
            return kiln_fail(err, KILN_ERR_USAGE, "--%s needs a job, not a report's file",
                             job_flags[i]);
    kiln_bytes text;
    KILN_TRY(kiln_file_map(path, &text, err));
    kiln_parcel inputs = {0};
    kiln_parcel_spare(&inputs, path);
    kiln_outputs outputs = kiln_outputs_read(arguments, NULL);
    outputs.inputs = &inputs;
    kiln_saved saved = {0};
    kiln_status status = kiln_outputs_check(&outputs, err);
    if (status == KILN_OK &&
        kiln_outputs_save_report(&outputs, text, &saved.report, err) != KILN_OK)
        status = kiln_fail_within(err, "%s", path);
    if (status == KILN_OK)
        print_report(arguments, &outputs, NULL, &saved);
    kiln_saved_free(&saved);
    kiln_outputs_free(&outputs);
    kiln_parcel_free(&inputs);
    kiln_file_unmap(&text);
    return status;
}

static int run_wait(const kiln_arguments *arguments)
{
    return kiln_service_converse(arguments, wait_for_job);
}

static int run_fetch(const kiln_arguments *arguments)
{
    return kiln_service_converse(arguments, fetch_job);
}

static int run_report(const kiln_arguments *arguments)
{
    const char *operand = arguments->operands.items[0];
    if (!kiln_path_has_suffix(operand, ".json"))
        return kiln_service_converse(arguments, report_job);
    kiln_error err;
    return report_file(arguments, operand, &err) == KILN_OK ? KILN_EXIT_OK
                                                            : kiln_command_fail(&err);
}

static const kiln_flag wait_flags[] = {
    {"quiet", NULL, "Show no progress", 'q'},
    KILN_ALLOW_UNPROVEN_FLAG,
    {0},
};

static const kiln_flag name_flags[] = {
    {"precision", "NAME", "Take only a version of this precision", 0},
    {"target", "NAME", "Take only a version for this target", 0},
    {"metric", "SPEC", "Take only a version that was judged by this measure", 0},
    {"max-error", "X", "Take only a version with this budget", 0},
    KILN_ALLOW_UNPROVEN_FLAG,
    {0},
};

const kiln_command kiln_wait_command = {
    .name = "wait",
    .operands = "JOB",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Wait for a job, and exit as convert would",
    .examples = "kiln wait 3fa9 --broker tcp://127.0.0.1:7410\n",
    .flags = {wait_flags, kiln_service_flags},
    .run = run_wait,
};

const kiln_command kiln_fetch_command = {
    .name = "fetch",
    .operands = "NAME@VERSION|NAME@ALIAS|NAME|JOB",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Save a version of a model, or a job's results",
    .examples = "kiln fetch reranker@production -o reranker.onnx\n"
                "kiln fetch 3fa9 -o model.int8.onnx --report report.json\n"
                "kiln fetch resnet50 --precision fp16\n",
    .flags = {kiln_model_output_flags, kiln_report_output_flags, name_flags, kiln_service_flags},
    .run = run_fetch,
};

const kiln_command kiln_report_command = {
    .name = "report",
    .operands = "NAME@VERSION|NAME@ALIAS|NAME|JOB|REPORT.json",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Show a report as a summary, as JSON or as a page",
    .examples = "kiln report 3fa9 --json\nkiln report report.json --html report.html\n",
    .flags = {kiln_json_flags, kiln_report_output_flags, name_flags, kiln_service_flags},
    .run = run_report,
};
