#include "verify/report.h"

#include <math.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "common/files.h"
#include "verify/device.h"

#define SET json_object_set_new

json_t *kiln_json_text(const char *text)
{
    json_t *value = text ? json_string(text) : json_null();
    if (value)
        return value;
    kiln_buffer printable = {0};
    kiln_buffer_append_printable(&printable, text);
    value = json_string(kiln_buffer_text(&printable));
    kiln_buffer_free(&printable);
    return value ? value : json_string("?");
}

json_t *kiln_json_number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *format_text(const char *format, va_list args)
{
    kiln_buffer text = {0};
    kiln_buffer_vprintf(&text, format, args);
    json_t *value = kiln_json_text(kiln_buffer_text(&text));
    kiln_buffer_free(&text);
    return value;
}

static json_t *describe_hardware(const kiln_machine *machine)
{
    kiln_device_info info;
    kiln_error ignored; /* A model without fused ops can be judged without the provider. */
    bool found =
        kiln_device_probe(machine->device, machine->device_index, &info, &ignored) == KILN_OK;
    struct utsname system = {0};
    uname(&system);
    return json_pack("{s:o, s:s, s:i, s:i, s:o}", "device",
                     kiln_json_text(found ? info.name : kiln_device_names[machine->device]), "kind",
                     kiln_device_names[machine->device], "threads", machine->threads, "cores",
                     (int)sysconf(_SC_NPROCESSORS_ONLN), "architecture",
                     kiln_json_text(system.machine));
}

json_t *kiln_report_create(const char *name, const char *precision, double budget,
                           const kiln_machine *machine)
{
    json_t *report = json_object(), *hardware = describe_hardware(machine);
    SET(report, "schema", json_integer(KILN_REPORT_SCHEMA));
    SET(report, "verdict", json_string(kiln_verdict_names[KILN_REJECTED]));
    SET(report, "reason", json_string("Nothing was verified."));
    SET(report, "name", kiln_json_text(name));
    SET(report, "precision", kiln_json_text(precision));
    SET(report, "budget", kiln_json_number(budget));
    SET(report, "error", json_null());
    SET(report, "outputs", json_array());
    kiln_report_set_lowered(report, 0, 0);
    SET(report, "ops", json_object());
    SET(report, "latency",
        json_pack("{s:O, s:n, s:n, s:n}", "device", json_object_get(hardware, "device"), "fp32_ms",
                  "converted_ms", "speedup"));
    static const char *const lists[] = {"advice", "runs", "layers", "plans", "declined", "stages"};
    for (size_t i = 0; i < KILN_COUNT(lists); i++)
        SET(report, lists[i], json_array());
    SET(report, "hashes", json_object());
    SET(report, "hardware", hardware);
    SET(report, "versions",
        json_pack("{s:s, s:s}", "kiln", KILN_VERSION, "onnxruntime", kiln_runtime_version()));
    return report;
}

static void append(json_t *report, const char *list, json_t *item)
{
    json_array_append_new(json_object_get(report, list), item);
}

void kiln_report_set_hash(json_t *report, const char *what, const kiln_digest *digest)
{
    SET(json_object_get(report, "hashes"), what, json_string(kiln_digest_to_hex(digest).text));
}

void kiln_report_set_samples(json_t *report, const kiln_samples *samples)
{
    const kiln_samples_info *info = kiln_samples_describe(samples);
    SET(report, "samples",
        json_pack("{s:b, s:i, s:i, s:i, s:i}", "generated", info->generated, "count",
                  (int)info->count, "distinct", (int)info->distinct_count, "tuning",
                  (int)(info->distinct_count - info->held_out.count), "held_out",
                  (int)info->held_out.count));
    kiln_report_set_hash(report, "samples", &info->digest);
}

/* Sets KEY and KEY_interval, unless the figure does not apply. */
static void set_estimate(json_t *object, const char *key, kiln_estimate estimate)
{
    if (isnan(estimate.value))
        return;
    char *interval_key = kiln_format("%s_interval", key);
    SET(object, key, kiln_json_number(estimate.value));
    SET(object, interval_key,
        json_pack("[o, o]", kiln_json_number(estimate.low), kiln_json_number(estimate.high)));
    free(interval_key);
}

/* Each figure is the worst of the runs'. */
static json_t *describe_output(const kiln_verification *verification, size_t index)
{
    int worst_run = KILN_RUN_PORTABLE;
    kiln_output_score worst = verification->runs[worst_run].score.outputs.items[index];
    kiln_estimate rel_l2 = worst.rel_l2;
    for (int run = 0; run < KILN_RUN_COUNT; run++) {
        if (!verification->runs[run].was_made)
            continue;
        const kiln_output_score *score = &verification->runs[run].score.outputs.items[index];
        if (score->rel_l2.value > rel_l2.value)
            rel_l2 = score->rel_l2;
        if (score->error.value > worst.error.value) {
            worst = *score;
            worst_run = run;
        }
    }
    json_t *output = json_object(), *samples = json_array();
    SET(output, "name", kiln_json_text(worst.name));
    set_estimate(output, "rel_l2", rel_l2);
    SET(output, "measure", kiln_json_text(worst.measure));
    set_estimate(output, "error", worst.error);
    SET(output, "run", json_string(kiln_run_names[worst_run]));
    SET(output, "excused_ties", json_integer((json_int_t)worst.excused_ties));
    set_estimate(output, "top1_agreement", worst.top1_agreement);
    set_estimate(output, "threshold_agreement", worst.threshold_agreement);
    for (size_t i = 0; i < worst.worst_count; i++)
        json_array_append_new(samples, json_pack("{s:i, s:o}", "sample", (int)worst.worst[i].sample,
                                                 "error", kiln_json_number(worst.worst[i].error)));
    SET(output, "worst_samples", samples);
    return output;
}

/* The verdict goes by the figure, so a reader must be told when its interval says less. */
static void advise_on_interval(json_t *report, const kiln_verification *verification)
{
    double high = 0, erratic = 0, budget = json_number_value(json_object_get(report, "budget"));
    for (int run = 0; run < KILN_RUN_COUNT; run++) {
        erratic = fmax(erratic, verification->runs[run].score.erratic_bound);
        KILN_EACH (output, verification->runs[run].score.outputs)
            high = fmax(high, output->error.high);
    }
    if (verification->verdict != KILN_VERIFIED)
        return;
    if (erratic > KILN_ERRATIC_SHARE * budget)
        kiln_report_add_advice(report,
                               "This error comes from rare cases, and a rarer one may exceed the "
                               "budget. Judge on hundreds of samples, or by the task's --metric.");
    if (high > budget)
        kiln_report_add_advice(report,
                               "These samples leave room for an error of up to %.2g on others like "
                               "them; more would narrow that.",
                               high);
}

void kiln_report_set_verification(json_t *report, const kiln_verification *verification)
{
    SET(report, "verdict", json_string(kiln_verdict_names[verification->verdict]));
    SET(report, "reason", kiln_json_text(verification->reason));
    SET(report, "outputs", json_array());
    SET(report, "runs", json_array());
    kiln_report_set_hash(report, "result", &verification->digest);

    double error = NAN;
    for (int run = 0; run < KILN_RUN_COUNT; run++) {
        const kiln_score *score = &verification->runs[run].score;
        if (!verification->runs[run].was_made)
            continue;
        error = fmax(error, score->error);
        json_t *entry = json_pack("{s:s, s:b, s:o, s:o}", "name", kiln_run_names[run], "passed",
                                  score->passed, "error", kiln_json_number(score->error), "reason",
                                  kiln_json_text(score->reason));
        if (run == KILN_RUN_FUSED) {
            SET(entry, "kernel_calls", json_integer((json_int_t)verification->kernel_calls));
            SET(entry, "expected_kernel_calls",
                json_integer((json_int_t)verification->expected_kernel_calls));
        }
        append(report, "runs", entry);
    }
    SET(report, "error", kiln_json_number(error));
    if (verification->placement)
        SET(report, "placement", json_loads(verification->placement, 0, NULL));
    for (size_t i = 0; i < verification->runs[KILN_RUN_PORTABLE].score.outputs.count; i++)
        append(report, "outputs", describe_output(verification, i));
    advise_on_interval(report, verification);
}

void kiln_report_reject(json_t *report, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    SET(report, "verdict", json_string(kiln_verdict_names[KILN_REJECTED]));
    SET(report, "reason", format_text(format, args));
    va_end(args);
}

void kiln_report_set_latency(json_t *report, const kiln_latency *fp32,
                             const kiln_latency *converted, const kiln_latency *stock)
{
    json_t *latency = json_object_get(report, "latency");
    SET(latency, "fp32_ms", kiln_json_number(fp32->median_ms));
    SET(latency, "converted_ms", kiln_json_number(converted->median_ms));
    SET(latency, "speedup", kiln_json_number(converted->speedup));
    SET(latency, "fp32_p95_ms", kiln_json_number(fp32->p95_ms));
    SET(latency, "converted_p95_ms", kiln_json_number(converted->p95_ms));
    if (stock && stock->run_count) {
        SET(latency, "stock_ms", kiln_json_number(stock->median_ms));
        SET(latency, "stock_p95_ms", kiln_json_number(stock->p95_ms));
        SET(latency, "stock_speedup", kiln_json_number(stock->speedup));
    }
    SET(latency, "rounds", json_integer((json_int_t)converted->run_count));
    SET(latency, "noisy", json_boolean(fp32->noisy || converted->noisy));
}

void kiln_report_set_size(json_t *report, uint64_t source_bytes, uint64_t converted_bytes)
{
    SET(report, "size",
        json_pack("{s:I, s:I}", "source_bytes", (json_int_t)source_bytes, "converted_bytes",
                  (json_int_t)converted_bytes));
}

void kiln_report_set_lowered(json_t *report, double macs, double weight_bytes)
{
    SET(report, "lowered",
        json_pack("{s:o, s:o}", "macs", kiln_json_number(macs), "weight_bytes",
                  kiln_json_number(weight_bytes)));
}

void kiln_report_set_model(json_t *report, const kiln_model *model)
{
    json_t *ops = json_object();
    KILN_EACH_NODE (node, model) {
        const char *family = node->fused ? kiln_op_family_of(node->fused->family)->name : NULL;
        if (family)
            SET(ops, family, json_integer(json_integer_value(json_object_get(ops, family)) + 1));
    }
    SET(report, "ops", ops);
    SET(report, "declined", json_array());
    KILN_EACH (note, model->notes)
        append(report, "declined",
               json_pack("{s:o, s:o, s:o}", "pass", kiln_json_text(note->pass), "node",
                         kiln_json_text(note->node), "reason", kiln_json_text(note->reason)));
}

void kiln_report_add_layer(json_t *report, const kiln_report_layer *layer)
{
    json_t *entry = json_object();
    SET(entry, "name", kiln_json_text(layer->name));
    SET(entry, "kind", kiln_json_text(layer->kind));
    SET(entry, "precision", kiln_json_text(layer->precision));
    SET(entry, "method", kiln_json_text(layer->method));
    SET(entry, "error", kiln_json_number(layer->error));
    SET(entry, "macs", kiln_json_number(layer->macs));
    append(report, "layers", entry);
}

void kiln_report_add_plan(json_t *report, const kiln_report_plan *plan)
{
    json_t *entry = json_object();
    SET(entry, "label", kiln_json_text(plan->label));
    SET(entry, "error", kiln_json_number(plan->error));
    SET(entry, "bound", kiln_json_number(plan->bound));
    SET(entry, "ms", kiln_json_number(plan->ms));
    SET(entry, "lowered_macs", kiln_json_number(plan->lowered_macs));
    SET(entry, "chosen", json_boolean(plan->chosen));
    append(report, "plans", entry);
}

void kiln_report_add_stage(json_t *report, const char *stage, double seconds)
{
    const json_t *stages = json_object_get(report, "stages");
    for (size_t i = 0; i < json_array_size(stages); i++) {
        json_t *entry = json_array_get(stages, i);
        if (strcmp(json_string_value(json_object_get(entry, "name")), stage) == 0) {
            seconds += json_number_value(json_object_get(entry, "seconds"));
            SET(entry, "seconds", kiln_json_number(seconds));
            return;
        }
    }
    append(report, "stages",
           json_pack("{s:s, s:o}", "name", stage, "seconds", kiln_json_number(seconds)));
}

void kiln_report_add_advice(json_t *report, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append(report, "advice", format_text(format, args));
    va_end(args);
}

kiln_status kiln_report_write(const json_t *report, const char *path, kiln_error *err)
{
    char *json = json_dumps(report, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    if (!json)
        return kiln_fail(err, KILN_ERR_INTERNAL, "cannot serialise the report");
    char *text = kiln_format("%s\n", json);
    kiln_status status = kiln_file_write(path, (kiln_bytes){(uint8_t *)text, strlen(text)}, err);
    free(text);
    free(json);
    return status;
}
