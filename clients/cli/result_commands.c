/* wait, fetch and report: the commands that get at what a job made. */

#include "clients/cli/delivery.h"
#include "clients/cli/progress.h"
#include "common/files.h"

static kiln_status wait_for_job(kiln_connection *connection, const kiln_arguments *arguments,
                                int *exit_status, kiln_error *err)
{
    json_t *view;
    kiln_progress progress = {.is_quiet = kiln_argument(arguments, "quiet")};
    KILN_TRY(kiln_progress_follow(&progress, connection, arguments->operands.items[0], &view, err));
    kiln_status status =
        kiln_deliver_aloud(connection, view, &(kiln_delivery){0}, exit_status, err);
    json_decref(view);
    return status;
}

static kiln_status look_up(kiln_connection *connection, const kiln_arguments *arguments,
                           json_t **view, kiln_error *err)
{
    const char *precision = kiln_argument(arguments, "precision");
    json_t *fields =
        json_pack("{so sb so}", "job", kiln_printable_string(arguments->operands.items[0]),
                  "by_name", true, "precision", kiln_printable_string(precision ? precision : ""));
    return kiln_job_look_up(connection, fields, view, err);
}

static kiln_status fetch_job(kiln_connection *connection, const kiln_arguments *arguments,
                             int *exit_status, kiln_error *err)
{
    json_t *view;
    KILN_TRY(look_up(connection, arguments, &view, err));
    kiln_delivery delivery = kiln_delivery_read(arguments, NULL);
    bool names_an_output = false;
    for (int i = 0; i < KILN_OUTPUT_COUNT; i++)
        names_an_output |= delivery.paths[i] != NULL;
    if (!names_an_output)
        delivery.paths[KILN_OUTPUT_MODEL] = kiln_delivery_file_name(
            kiln_field_text(view, "name"), kiln_field_text(view, "precision"), "onnx");

    kiln_status status = kiln_delivery_check(&delivery, NULL, err);
    if (status == KILN_OK)
        status = kiln_deliver_aloud(connection, view, &delivery, exit_status, err);
    kiln_delivery_free(&delivery);
    json_decref(view);
    return status;
}

static void print_report(const kiln_arguments *arguments, const kiln_delivery *delivery,
                         const json_t *view, const json_t *report)
{
    if (kiln_argument(arguments, "json"))
        kiln_command_print_json(report);
    else
        kiln_delivery_print(delivery, view, report);
}

static kiln_status report_job(kiln_connection *connection, const kiln_arguments *arguments,
                              int *exit_status, kiln_error *err)
{
    (void)exit_status;
    json_t *view, *report = NULL;
    KILN_TRY(look_up(connection, arguments, &view, err));
    kiln_delivery delivery = kiln_delivery_read(arguments, NULL);
    kiln_status status = kiln_delivery_check(&delivery, NULL, err);
    if (status == KILN_OK &&
        (status = kiln_deliver(connection, view, &delivery, &report, err)) == KILN_OK)
        print_report(arguments, &delivery, view, report);
    kiln_delivery_free(&delivery);
    json_decref(report);
    json_decref(view);
    return status;
}

static kiln_status report_file(const kiln_arguments *arguments, const char *path, kiln_error *err)
{
    if (kiln_argument(arguments, "save-recipe"))
        return kiln_fail(err, KILN_ERR_USAGE, "--save-recipe needs a job, not a report's file");
    kiln_bytes text;
    KILN_TRY(kiln_file_map(path, &text, err));
    json_t *report = NULL;
    kiln_parcel inputs = {.local_paths = {(char **)&path, 1, 1}};
    kiln_delivery delivery = kiln_delivery_read(arguments, NULL);
    kiln_status status = kiln_delivery_check(&delivery, &inputs, err);
    if (status == KILN_OK && kiln_deliver_report(&delivery, text, &report, err) != KILN_OK)
        status = kiln_fail_within(err, "%s", path);
    if (status == KILN_OK)
        print_report(arguments, &delivery, NULL, report);
    kiln_delivery_free(&delivery);
    json_decref(report);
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

static const kiln_flag wait_flags[] = {{"quiet", NULL, "Show no progress", 'q'}, {0}};

static const kiln_flag name_flags[] = {
    {"precision", "NAME", "With a model's name: take its newest result of this precision", 0},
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
    .operands = "JOB|NAME",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Save a job's results, or a model's newest verified ones",
    .examples = "kiln fetch 3fa9 -o model.int8.onnx --report report.json\n"
                "kiln fetch resnet50 --precision fp16\n",
    .flags = {kiln_model_output_flags, kiln_report_output_flags, name_flags, kiln_service_flags},
    .run = run_fetch,
};

const kiln_command kiln_report_command = {
    .name = "report",
    .operands = "JOB|NAME|REPORT.json",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "Show a report as a summary, as JSON or as a page",
    .examples = "kiln report 3fa9 --json\nkiln report report.json --html report.html\n",
    .flags = {kiln_json_flags, kiln_report_output_flags, name_flags, kiln_service_flags},
    .run = run_report,
};
