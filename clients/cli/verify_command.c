/* kiln verify: judges two models where they lie, with no broker and no store. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "clients/cli/delivery.h"
#include "clients/cli/shield.h"
#include "common/files.h"
#include "passes/onnx.h"
#include "protocol/options.h"
#include "report/render.h"
#include "verify/device.h"
#include "verify/files.h"
#include "verify/foreign.h"
#include "verify/report.h"

#define TIMING_LIMIT_S 2.0

typedef struct {
    const char *path;
    char *scratch;
    kiln_model *model;
    kiln_digest digest;
    uint64_t size_bytes;
} side;

typedef struct {
    const kiln_arguments *arguments;
    kiln_job_options options;
    kiln_machine machine;
    kiln_shield *shield;
    side original, converted;
    char *adapted_path; /* What is judged in the converted file's place, or NULL. */
    kiln_samples *samples;
    kiln_judge *judge;
    kiln_verification verification;
    json_t *report;
} comparison;

static kiln_status read_options(comparison *c, kiln_error *err)
{
    KILN_TRY(kiln_delivery_check_in_place(c->arguments, err));
    c->options = kiln_job_options_default();
    KILN_EACH (setting, c->arguments->settings) {
        if (strcmp(setting->name, "report") != 0 && strcmp(setting->name, "html") != 0 &&
            strcmp(setting->name, "samples") != 0)
            KILN_TRY(kiln_job_options_set(&c->options, setting->name, setting->value, err));
    }
    c->machine.threads = c->options.threads;
    if (c->options.device != KILN_DEVICE_CUDA)
        return KILN_OK;
    kiln_device_info info;
    c->machine.device = KILN_DEVICE_CUDA;
    return kiln_device_probe(c->machine.device, 0, &info, err);
}

static kiln_status read_side(const comparison *c, side *s, kiln_error *err)
{
    KILN_TRY(kiln_folder_create_temporary(c->shield->scratch, &s->scratch, err));
    KILN_TRY(kiln_model_read(s->path, s->scratch, &s->model, err));
    kiln_model_release_pages(s->model);
    return kiln_model_measure_files(s->path, &s->digest, &s->size_bytes, err);
}

/* Returns the budget. */
static double start_report(comparison *c)
{
    kiln_precision precision = kiln_argument(c->arguments, "precision")
                                   ? c->options.precision
                                   : kiln_foreign_precision(c->converted.model, c->original.model);
    double budget =
        c->options.max_error >= 0 ? c->options.max_error : kiln_precision_default_budget(precision);
    c->report = kiln_report_create(kiln_path_name(c->converted.path),
                                   kiln_precision_names[precision], budget, &c->machine);
    kiln_report_set_size(c->report, c->original.size_bytes, c->converted.size_bytes);
    kiln_report_set_model(c->report, c->converted.model);
    kiln_report_set_lowered(c->report, NAN, NAN);
    kiln_report_set_hash(c->report, "source", &c->original.digest);
    return budget;
}

static kiln_status set_up_judge(comparison *c, double budget, kiln_error *err)
{
    kiln_samples_source source = {.model = c->original.model,
                                  .path = kiln_argument(c->arguments, "samples"),
                                  .input_shapes = c->options.input_shapes,
                                  .scratch = c->shield->scratch,
                                  .hold_out_all = true};
    KILN_TRY(kiln_samples_open(&source, &c->samples, err));
    kiln_report_set_samples(c->report, c->samples);
    kiln_judge_setup setup = {.path = c->original.path,
                              .model = c->original.model,
                              .samples = c->samples,
                              .metric = c->options.metric,
                              .budget = budget,
                              .scratch = c->shield->scratch,
                              .threads = c->machine.threads};
    return kiln_judge_create(&setup, &c->judge, err);
}

static const char *judged_path(const comparison *c)
{
    return c->adapted_path ? c->adapted_path : c->converted.path;
}

static kiln_status judge(comparison *c, kiln_error *err)
{
    if (kiln_foreign_adapt(c->converted.model, c->original.model)) {
        KILN_TRY(kiln_model_write_sketch(c->converted.model, &c->adapted_path, err));
        kiln_report_add_advice(c->report, "Its inputs or outputs have another order or "
                                          "floating-point type than the original's. It was judged "
                                          "by name and through casts, as callers must use it.");
    }
    KILN_TRY(kiln_verify_file(c->judge, judged_path(c), &c->machine, &c->verification, err));
    c->verification.digest = c->converted.digest;
    kiln_report_set_verification(c->report, &c->verification);
    if (c->verification.runs[KILN_RUN_PORTABLE].score.passed &&
        c->verification.runs[KILN_RUN_ROUNDED].was_made &&
        !c->verification.runs[KILN_RUN_ROUNDED].score.passed)
        kiln_report_add_advice(c->report, "A CPU hides this by computing in fp32; a GPU will not. "
                                          "'kiln convert' keeps in fp32 what 16 bits cannot hold.");
    return KILN_OK;
}

static kiln_status time_both(comparison *c, kiln_error *err)
{
    kiln_session *sessions[2] = {NULL, NULL};
    kiln_latency latencies[2];
    kiln_executor executor = c->verification.runs[KILN_RUN_FUSED].was_made ? KILN_EXECUTOR_PROVIDER
                                                                           : KILN_EXECUTOR_STOCK;
    bool failed =
        kiln_session_open(c->original.path, executor, &c->machine, &sessions[0], err) ||
        kiln_session_open(judged_path(c), executor, &c->machine, &sessions[1], err) ||
        kiln_time_sessions(sessions, 2, c->samples, &c->machine, TIMING_LIMIT_S, latencies, err);
    if (!failed)
        kiln_report_set_latency(c->report, &latencies[0], &latencies[1], NULL);
    kiln_session_destroy(sessions[0]);
    kiln_session_destroy(sessions[1]);
    return failed ? err->status : KILN_OK;
}

static kiln_status hand_out(const comparison *c, kiln_error *err)
{
    const char *json_path = kiln_argument(c->arguments, "report");
    const char *html_path = kiln_argument(c->arguments, "html");
    kiln_buffer summary = {0}, html = {0};
    kiln_render_summary(c->report, &summary);
    fputs(summary.data, stdout);
    kiln_status status = json_path ? kiln_report_write(c->report, json_path, err) : KILN_OK;
    if (status == KILN_OK && html_path) {
        kiln_render_html(c->report, &html);
        status = kiln_file_write(html_path, kiln_buffer_bytes(&html), err);
    }
    kiln_buffer_free(&summary);
    kiln_buffer_free(&html);
    return status;
}

static kiln_status compare(comparison *c, kiln_error *err)
{
    KILN_TRY(read_options(c, err));
    KILN_TRY(read_side(c, &c->original, err));
    KILN_TRY(read_side(c, &c->converted, err));
    double budget = start_report(c);
    c->shield->suspect = c->original.path;
    KILN_TRY(set_up_judge(c, budget, err));
    c->shield->suspect = c->converted.path;
    KILN_TRY(judge(c, err));
    if (c->verification.verdict != KILN_REJECTED && time_both(c, err) != KILN_OK)
        kiln_report_add_advice(c->report, "The models could not be timed: %s", err->message);
    return hand_out(c, err);
}

static int work(kiln_shield *shield, const void *context)
{
    const kiln_arguments *arguments = context;
    comparison c = {.arguments = arguments,
                    .shield = shield,
                    .original.path = arguments->operands.items[0],
                    .converted.path = arguments->operands.items[1]};
    kiln_error err = {0};
    int status = compare(&c, &err) != KILN_OK              ? kiln_command_fail(&err)
                 : c.verification.verdict == KILN_REJECTED ? KILN_EXIT_REJECTED
                                                           : KILN_EXIT_OK;
    json_decref(c.report);
    kiln_verification_free(&c.verification);
    kiln_judge_destroy(c.judge);
    kiln_samples_destroy(c.samples);
    kiln_model_destroy(c.converted.model);
    kiln_model_destroy(c.original.model);
    free(c.adapted_path);
    free(c.converted.scratch);
    free(c.original.scratch);
    return status;
}

static int run(const kiln_arguments *arguments)
{
    return kiln_shield_run(work, arguments);
}

static const kiln_flag flags[] = {
    {"samples", "PATH", "Real inputs that the converter did not see (default: generated)", 0},
    {"max-error", "X", "The error budget (default: that of the precision)", 0},
    {"precision", "NAME", "Whose default budget applies (default: found from the weights)", 0},
    {"metric", "SPEC", "A task measure in place of relative L2, such as top1", 0},
    {"input-shapes", "SPEC", "Shapes for dynamic inputs, such as x:1x3x224x224", 0},
    {"device", "NAME", "Where Kiln's provider runs: cpu (the default) or cuda", 0},
    {"threads", "N", "Threads to run on (default: one for each core)", 0},
    {"report", "FILE", "Write the report as JSON", 0},
    {"html", "FILE", "Write the report as a web page", 0},
    {0},
};

const kiln_command kiln_verify_command = {
    .name = "verify",
    .operands = "ORIGINAL CONVERTED",
    .least_operands = 2,
    .most_operands = 2,
    .summary = "Judge any tool's converted model against its original",
    .examples =
        "kiln verify model.onnx model.int8.onnx --samples samples.npz\n"
        "kiln verify model.onnx half.onnx --samples samples/ --metric top1 --max-error 0.01\n",
    .flags = {flags},
    .run = run,
};
