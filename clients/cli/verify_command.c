/* kiln verify: judges two models where they lie, with no broker and no store. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "clients/cli/custom_ops.h"
#include "clients/cli/delivery.h"
#include "clients/cli/shield.h"
#include "common/files.h"
#include "passes/onnx.h"
#include "protocol/options.h"
#include "report/json.h"
#include "report/render.h"
#include "verify/describe.h"
#include "verify/device.h"
#include "verify/foreign.h"
#include "verify/target.h"
#include "verify/verifier.h"

typedef struct {
    const kiln_arguments *arguments;
    kiln_job_options options;
    kiln_machine machine;
    kiln_shield *shield;
    kiln_model_file original, converted;
    kiln_verifier verifier;
    kiln_probe_sets probes;
    kiln_report *report;
} comparison;

static kiln_status read_options(comparison *c, kiln_error *err)
{
    KILN_TRY(kiln_delivery_check_in_place(c->arguments, err));
    c->options = kiln_job_options_default();
    KILN_EACH (setting, c->arguments->settings) {
        if (strcmp(setting->name, "report") != 0 && strcmp(setting->name, "html") != 0 &&
            strcmp(setting->name, "samples") != 0 && strcmp(setting->name, "memory") != 0 &&
            strcmp(setting->name, "timeout") != 0 && strcmp(setting->name, "custom-ops") != 0)
            KILN_TRY(kiln_job_options_set(&c->options, setting->name, setting->value, err));
    }
    c->machine.threads = c->options.threads;
    KILN_TRY(kiln_machine_aim(&c->machine, c->options.target, c->options.device, err));
    if (c->options.device != KILN_DEVICE_CUDA)
        return KILN_OK;
    kiln_device_info info;
    c->machine.device = KILN_DEVICE_CUDA;
    return kiln_device_probe(c->machine.device, 0, &info, err);
}

static kiln_status read_model(const comparison *c, kiln_model_file *file, kiln_error *err)
{
    KILN_TRY(kiln_model_file_open(file->path, c->shield->scratch, file, err));
    return kiln_model_file_measure(file, err);
}

static void start_report(comparison *c)
{
    kiln_precision precision = kiln_argument(c->arguments, "precision")
                                   ? c->options.precision
                                   : kiln_foreign_precision(c->converted.model, c->original.model);
    double budget = c->options.max_error >= 0 ? c->options.max_error
                                              : kiln_default_budget(c->options.metric, precision);
    kiln_report *report = kiln_report_create(kiln_path_name(c->converted.path), precision, budget);
    kiln_describe_machine(&c->machine, report);
    kiln_describe_source(&c->original, report);
    kiln_describe_model(c->converted.model, report);
    report->hashes.result = c->converted.digest;
    report->converted_bytes = c->converted.size_bytes;
    report->lowered_macs = report->lowered_weight_bytes = NAN;
    c->report = report;
}

static kiln_status run_reference(comparison *c, kiln_error *err)
{
    kiln_verifier *verifier = &c->verifier;
    *verifier = (kiln_verifier){
        .machine = &c->machine, .scratch = c->shield->scratch, .original = &c->original};
    kiln_samples_source source = {.model = c->original.model,
                                  .path = kiln_argument(c->arguments, "samples"),
                                  .input_shapes = c->options.input_shapes,
                                  .scratch = c->shield->scratch,
                                  .hold_out_all = true};
    KILN_TRY(kiln_samples_open(&source, &verifier->samples, err));
    kiln_describe_samples(verifier->samples, 0, c->report);
    kiln_judge_setup setup = {.path = c->original.path,
                              .model = c->original.model,
                              .samples = verifier->samples,
                              .metric = c->options.metric,
                              .budget = c->report->budget,
                              .scratch = c->shield->scratch,
                              .threads = c->machine.threads,
                              .holds_answers = !c->options.metric && c->options.max_error < 0};
    return kiln_judge_create(&setup, &verifier->judge, err);
}

static kiln_status derive_probes(comparison *c, kiln_error *err)
{
    kiln_probe_setup setup = {.original = &c->original,
                              .judge = c->verifier.judge,
                              .samples = c->verifier.samples,
                              .input_shapes = c->options.input_shapes,
                              .budget = c->report->budget,
                              .scratch = c->shield->scratch,
                              .threads = c->machine.threads};
    KILN_TRY(kiln_probes_derive(&setup, &c->probes, err));
    c->verifier.probes = c->probes.held_out;
    return KILN_OK;
}

static bool has_run(const kiln_verification *verification, const char *name, bool passed)
{
    KILN_EACH (run, verification->runs)
        if (strcmp(run->name, name) == 0)
            return run->passed == passed;
    return false;
}

static kiln_status judge(comparison *c, kiln_error *err)
{
    char *adapted_path = NULL;
    bool is_restamped;
    KILN_TRY(kiln_model_restamp(c->converted.model, &is_restamped, err));
    if (is_restamped)
        kiln_report_add_advice(c->report,
                               "Its opset or IR version is later than ONNX Runtime %s takes. It "
                               "was judged under earlier ones, in which its ops mean the same.",
                               kiln_runtime_version());
    bool is_adapted = kiln_foreign_adapt(c->converted.model, c->original.model);
    if (is_adapted || is_restamped)
        KILN_TRY(kiln_model_write_sketch(c->converted.model, &adapted_path, err));
    if (is_adapted) {
        kiln_report_add_advice(c->report, "Its inputs or outputs have another order or "
                                          "floating-point type than the original's. It was judged "
                                          "by name and through casts, as callers must use it.");
    }
    kiln_verify_request request = {.path = adapted_path ? adapted_path : c->converted.path};
    kiln_verification *found = &c->report->verification;
    kiln_status status = kiln_verify(&c->verifier, &request, found, err);
    free(adapted_path);
    if (has_run(found, "portable", true) && has_run(found, "rounded", false))
        kiln_report_add_advice(c->report, "A CPU hides this by computing in fp32; a GPU will not. "
                                          "'kiln convert' keeps in fp32 what 16 bits cannot hold.");
    return status;
}

static kiln_status hand_out(const comparison *c, kiln_error *err)
{
    kiln_outputs outputs = kiln_outputs_read(c->arguments, NULL);
    kiln_buffer text = {0}, summary = {0};
    json_t *json = NULL;
    kiln_report_print_json(c->report, &text);
    kiln_status status = kiln_outputs_save_report(&outputs, kiln_buffer_bytes(&text), &json, err);
    if (json)
        kiln_render_summary(json, &summary);
    fputs(kiln_buffer_text(&summary), stdout);
    json_decref(json);
    kiln_buffer_free(&summary);
    kiln_buffer_free(&text);
    kiln_outputs_free(&outputs);
    return status;
}

static kiln_status compare(comparison *c, kiln_error *err)
{
    KILN_TRY(read_options(c, err));
    KILN_TRY(kiln_custom_ops_load(c->arguments, err));
    KILN_TRY(read_model(c, &c->original, err));
    KILN_TRY(read_model(c, &c->converted, err));
    KILN_TRY(
        kiln_job_check_provable(&c->options, kiln_argument(c->arguments, "samples") != NULL, err));
    start_report(c);
    c->shield->suspect = c->original.path;
    KILN_TRY(kiln_model_file_make_runnable(&c->original, err));
    KILN_TRY(run_reference(c, err));
    KILN_TRY(derive_probes(c, err));
    c->shield->suspect = c->converted.path;
    KILN_TRY(judge(c, err));
    return hand_out(c, err);
}

static int exit_status_of(const comparison *c)
{
    kiln_verdict enough = c->options.allow_unproven ? KILN_UNPROVEN : KILN_VERIFIED;
    return c->report->verification.verdict >= enough ? KILN_EXIT_OK : KILN_EXIT_REJECTED;
}

static int work(kiln_shield *shield, const kiln_arguments *arguments)
{
    comparison c = {.arguments = arguments,
                    .shield = shield,
                    .original.path = arguments->operands.items[0],
                    .converted.path = arguments->operands.items[1]};
    kiln_error err = {0};
    int status = compare(&c, &err) == KILN_OK ? exit_status_of(&c) : kiln_command_fail(&err);
    kiln_report_destroy(c.report);
    kiln_probe_sets_free(&c.probes);
    kiln_judge_destroy(c.verifier.judge);
    kiln_samples_destroy(c.verifier.samples);
    kiln_model_file_close(&c.converted);
    kiln_model_file_close(&c.original);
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
    {"input-shapes", "SPEC", "The shapes that you will serve, such as ids:1..8x16..128", 0},
    KILN_ALLOW_UNPROVEN_FLAG,
    {"target", "NAME", "Where it will run: kiln (default), onnxruntime, openvino or tensorrt", 0},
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
    .flags = {flags, kiln_custom_ops_flags, kiln_shield_flags},
    .run = run,
};
