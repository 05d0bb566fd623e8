#include "report/json.h"

#include <math.h>

#include "common/verifier.h"

#define SET json_object_set_new

/* Sets `key` to a list, with `describe` of each item of `vector`. */
#define SET_LIST(object, key, vector, describe)                                                    \
    do {                                                                                           \
        json_t *list = json_array();                                                               \
        KILN_EACH (item, vector)                                                                   \
            json_array_append_new(list, describe(item));                                           \
        SET(object, key, list);                                                                    \
    } while (0)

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

json_t *kiln_json_interval(double low, double high)
{
    return json_pack("[o, o]", kiln_json_number(low), kiln_json_number(high));
}

static json_t *describe_run(const kiln_report_run *run)
{
    json_t *json =
        json_pack("{s:s, s:b, s:o, s:o}", "name", run->name, "passed", run->passed, "error",
                  kiln_json_number(run->error), "reason", kiln_json_text(run->reason));
    if (run->uses_provider) {
        SET(json, "kernel_calls", json_integer((json_int_t)run->kernel_calls));
        SET(json, "expected_kernel_calls", json_integer((json_int_t)run->expected_kernel_calls));
    }
    return json;
}

static json_t *describe_probe(const kiln_report_probe *probe)
{
    return json_pack("{s:o, s:b, s:o, s:s, s:o}", "name", kiln_json_text(probe->name), "passed",
                     probe->passed, "error", kiln_json_number(probe->error), "run", probe->run,
                     "reason", kiln_json_text(probe->reason));
}

static json_t *describe_layer(const kiln_report_layer *layer)
{
    return json_pack("{s:o, s:s, s:s, s:o, s:o, s:o}", "name", kiln_json_text(layer->name), "kind",
                     layer->kind, "precision", layer->precision, "method",
                     kiln_json_text(layer->method), "error", kiln_json_number(layer->error), "macs",
                     kiln_json_number(layer->macs));
}

static json_t *describe_plan(const kiln_report_plan *plan)
{
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:b}", "label", kiln_json_text(plan->label),
                     "error", kiln_json_number(plan->error), "bound", kiln_json_number(plan->bound),
                     "ms", kiln_json_number(plan->ms), "lowered_macs",
                     kiln_json_number(plan->lowered_macs), "chosen", plan->chosen);
}

static json_t *describe_decline(const kiln_report_decline *decline)
{
    return json_pack("{s:o, s:o, s:o}", "pass", kiln_json_text(decline->pass), "node",
                     kiln_json_text(decline->node), "reason", kiln_json_text(decline->reason));
}

static json_t *describe_stage(const kiln_report_stage *stage)
{
    return json_pack("{s:s, s:o}", "name", stage->name, "seconds",
                     kiln_json_number(stage->seconds));
}

static json_t *describe_advice(const kiln_report *report)
{
    json_t *json = json_array();
    KILN_EACH (sentence, report->advice)
        json_array_append_new(json, kiln_json_text(*sentence));
    KILN_EACH (sentence, report->verification.advice)
        json_array_append_new(json, kiln_json_text(*sentence));
    return json;
}

static json_t *describe_ops(const kiln_report *report)
{
    json_t *json = json_object();
    KILN_EACH (op, report->ops)
        SET(json, op->family, json_integer((json_int_t)op->count));
    return json;
}

static json_t *describe_latency(const kiln_report *report)
{
    const kiln_verification *found = &report->verification;
    json_t *json =
        json_pack("{s:o, s:n, s:n, s:n}", "device", kiln_json_text(report->hardware.device),
                  "fp32_ms", "converted_ms", "speedup");
    if (!found->converted.run_count)
        return json;
    SET(json, "fp32_ms", kiln_json_number(found->fp32.median_ms));
    SET(json, "converted_ms", kiln_json_number(found->converted.median_ms));
    SET(json, "speedup", kiln_json_number(found->converted.speedup));
    if (isfinite(found->converted.speedup_high))
        SET(json, "speedup_interval",
            kiln_json_interval(found->converted.speedup_low, found->converted.speedup_high));
    SET(json, "fp32_p95_ms", kiln_json_number(found->fp32.p95_ms));
    SET(json, "converted_p95_ms", kiln_json_number(found->converted.p95_ms));
    if (found->stock.run_count) {
        SET(json, "stock_ms", kiln_json_number(found->stock.median_ms));
        SET(json, "stock_p95_ms", kiln_json_number(found->stock.p95_ms));
        SET(json, "stock_speedup", kiln_json_number(found->stock.speedup));
    }
    if (found->over_fp16.run_count) {
        double speedup = found->over_fp16.speedup;
        SET(json, "fp16_ms", kiln_json_number(found->converted.median_ms * speedup));
        SET(json, "speedup_over_fp16", kiln_json_number(speedup));
    }
    SET(json, "rounds", json_integer((json_int_t)found->converted.run_count));
    SET(json, "noisy", json_boolean(found->fp32.noisy || found->converted.noisy));
    return json;
}

static void set_hash(json_t *hashes, const char *key, const kiln_digest *digest)
{
    if (!kiln_digest_equal(digest, &(kiln_digest){0}))
        SET(hashes, key, json_string(kiln_digest_to_hex(digest).text));
}

static json_t *describe_hashes(const kiln_report *report)
{
    json_t *json = json_object();
    set_hash(json, "source", &report->hashes.source);
    set_hash(json, "graph", &report->hashes.graph);
    set_hash(json, "samples", &report->hashes.samples);
    set_hash(json, "result", &report->hashes.result);
    set_hash(json, "recipe", &report->hashes.recipe);
    return json;
}

static json_t *describe_part(const kiln_report_part *part)
{
    json_t *json = json_pack("{s:s, s:s, s:I, s:I, s:o}", "role", part->role, "file", part->file,
                             "source_bytes", (json_int_t)part->source_bytes, "converted_bytes",
                             (json_int_t)part->converted_bytes, "lowered_macs",
                             kiln_json_number(part->lowered_macs));
    set_hash(json, "hash", &part->digest);
    return json;
}

static json_t *describe_samples(const kiln_report_samples *samples)
{
    return json_pack("{s:b, s:i, s:i, s:i, s:i, s:i}", "generated", samples->generated, "count",
                     (int)samples->count, "distinct", (int)samples->distinct, "tuning",
                     (int)samples->tuning, "held_out", (int)samples->held_out, "seed",
                     samples->seed);
}

static json_t *describe_hardware(const kiln_report_hardware *hardware)
{
    return json_pack("{s:o, s:o, s:i, s:i, s:o}", "device", kiln_json_text(hardware->device),
                     "kind", kiln_json_text(hardware->kind), "threads", hardware->threads, "cores",
                     hardware->cores, "architecture", kiln_json_text(hardware->architecture));
}

static json_t *describe_target(const kiln_report *report)
{
    const kiln_target_traits *target = &kiln_targets[report->target];
    const char *version = report->target_runtime_version;
    bool ran = !target->is_stood_in_for && report->verification.runs.count;
    return json_pack("{s:s, s:o, s:b, s:s, s:o}", "name", kiln_target_names[report->target],
                     "version", kiln_json_text(target->is_stood_in_for ? NULL : version), "ran",
                     ran, "runtime", kiln_runtime_names[target->runtime], "runtime_version",
                     kiln_json_text(version));
}

static void set_findings(json_t *json, const kiln_verification *found)
{
    SET(json, "error", kiln_json_number(found->error));
    SET_LIST(json, "outputs", found->outputs, kiln_report_output_to_json);
    SET_LIST(json, "runs", found->runs, describe_run);
    SET_LIST(json, "probes", found->probes, describe_probe);
    if (found->generation.token_count)
        SET(json, "generation", kiln_report_generation_to_json(&found->generation));
    if (found->placement)
        SET(json, "placement", json_loads(found->placement, 0, NULL));
}

static void set_model(json_t *json, const kiln_report *report)
{
    SET(json, "lowered",
        json_pack("{s:o, s:o}", "macs", kiln_json_number(report->lowered_macs), "weight_bytes",
                  kiln_json_number(report->lowered_weight_bytes)));
    if (report->converted_bytes)
        SET(json, "size",
            json_pack("{s:I, s:I}", "source_bytes", (json_int_t)report->source_bytes,
                      "converted_bytes", (json_int_t)report->converted_bytes));
    if (report->parts.count)
        SET_LIST(json, "parts", report->parts, describe_part);
    SET(json, "ops", describe_ops(report));
    SET_LIST(json, "layers", report->layers, describe_layer);
    SET_LIST(json, "declined", report->declined, describe_decline);
}

static void set_search(json_t *json, const kiln_report *report)
{
    SET_LIST(json, "plans", report->plans, describe_plan);
    SET(json, "search_cut", json_boolean(report->search_was_cut));
    if (report->attempt)
        SET(json, "attempt",
            json_pack("{s:i, s:i}", "number", (int)report->attempt, "of",
                      (int)report->attempt_count));
}

static json_t *describe_report(const kiln_report *report)
{
    const kiln_verification *found = &report->verification;
    json_t *json = json_object();
    SET(json, "schema", json_integer(KILN_REPORT_SCHEMA));
    SET(json, "verifier", json_integer(KILN_VERIFIER_VERSION));
    SET(json, "verdict", json_string(kiln_verdict_names[found->verdict]));
    SET(json, "reason", kiln_json_text(found->reason));
    SET(json, "covers", kiln_json_text(found->verdict == KILN_VERIFIED ? found->covers : NULL));
    SET(json, "advice", describe_advice(report));
    SET(json, "name", kiln_json_text(report->name));
    SET(json, "precision", json_string(kiln_precision_names[report->precision]));
    SET(json, "target", describe_target(report));
    SET(json, "budget", kiln_json_number(report->budget));
    set_findings(json, found);
    SET(json, "latency", describe_latency(report));
    set_model(json, report);
    set_search(json, report);
    SET_LIST(json, "stages", report->stages, describe_stage);
    SET(json, "samples", describe_samples(&report->samples));
    SET(json, "hashes", describe_hashes(report));
    SET(json, "hardware", describe_hardware(&report->hardware));
    SET(json, "versions",
        json_pack("{s:s, s:o}", "kiln", KILN_VERSION, "onnxruntime",
                  kiln_json_text(report->runtime_version)));
    return json;
}

void kiln_report_print_json(const kiln_report *report, kiln_buffer *text)
{
    json_t *json = describe_report(report);
    char *dumped = json_dumps(json, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    kiln_buffer_printf(text, "%s\n", dumped);
    free(dumped);
    json_decref(json);
}
