#include "workers/pipeline/deliver.h"

#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "passes/onnx.h"
#include "verify/verdict.h"
#include "workers/pipeline/recipe.h"

/* Past this size a third session at once would take too much memory. */
enum { MAX_STOCK_TIMED_BYTES = 1 << 30 };

static const double timing_s = 1.5, close_call_timing_s = 4, close_call_speedup = 1.05;

/* A model with next to nothing lowered runs as fp32 does, so noise alone would pass it half the
 * time. It must be clearly faster. */
static const double token_share = 0.05, token_speedup = 1.1;

/* One plan, written into the results folder. */
typedef struct {
    const kiln_plan *plan;
    kiln_model *model;
    kiln_shares shares;
    char *path, *weights_path;
    kiln_verification verification;
} attempt;

static void release(attempt *a, bool keep_files)
{
    if (!keep_files && a->path)
        unlink(a->path);
    if (!keep_files && a->weights_path)
        unlink(a->weights_path);
    kiln_verification_free(&a->verification);
    kiln_model_destroy(a->model);
    free(a->path);
    free(a->weights_path);
    *a = (attempt){0};
}

static kiln_status write_and_verify(kiln_job *job, attempt *a, kiln_error *err)
{
    kiln_job_enter(job, "lower", 0.7);
    KILN_TRY(kiln_job_lower(job, a->plan, &a->model, err));
    a->shares = kiln_lowered_shares(job->fused, a->model, job->stats);

    kiln_job_enter(job, "write", 0.75);
    char *weights_name;
    a->path = kiln_format("%s/" KILN_RESULT_MODEL, job->conversion->results);
    kiln_status status = kiln_model_write(a->model, a->path, &weights_name, err);
    if (weights_name)
        a->weights_path = kiln_format("%s/%s", job->conversion->results, weights_name);
    free(weights_name);
    KILN_TRY(status);

    kiln_job_enter(job, "verify", 0.8);
    return kiln_verify_file(job->judge, a->path, &job->machine, &a->verification, err);
}

static double least_speedup(const attempt *a)
{
    return a->shares.macs < token_share ? token_speedup : 1;
}

static bool has_patch_conv(const kiln_model *model)
{
    KILN_EACH_NODE (node, model)
        if (kiln_node_is_fused(node, KILN_FAMILY_PATCH_CONV))
            return true;
    return false;
}

static kiln_status time_result(kiln_job *job, const attempt *a, double *speedup, kiln_error *err)
{
    kiln_session *sessions[3] = {0};
    kiln_latency latencies[3] = {0};
    size_t count = job->source_bytes <= MAX_STOCK_TIMED_BYTES ? 3 : 2;
    kiln_job_enter(job, "time", 0.9);
    kiln_status status = kiln_job_open_baseline(job, &sessions[0], err);
    for (size_t i = 1; i < count && status == KILN_OK; i++)
        status = kiln_session_open(a->path, i == 1 ? KILN_EXECUTOR_PROVIDER : KILN_EXECUTOR_STOCK,
                                   &job->machine, &sessions[i], err);
    if (status == KILN_OK)
        status = kiln_time_sessions(sessions, count, job->samples, &job->machine, timing_s,
                                    latencies, err);
    if (status == KILN_OK && job->policy.for_speed &&
        latencies[1].speedup < close_call_speedup * least_speedup(a))
        status = kiln_time_sessions(sessions, count, job->samples, &job->machine,
                                    close_call_timing_s, latencies, err);
    if (status == KILN_OK)
        kiln_report_set_latency(job->report, &latencies[0], &latencies[1],
                                count == 3 ? &latencies[2] : NULL);
    if (status == KILN_OK && count == 3 && latencies[1].speedup >= 1 && latencies[2].speedup < 1 &&
        has_patch_conv(a->model))
        kiln_report_add_advice(
            job->report, "These convolutions are fast only through Kiln's provider. For stock "
                         "ONNX Runtime, try --scaling static.");
    *speedup = latencies[1].speedup;
    for (size_t i = 0; i < count; i++)
        kiln_session_destroy(sessions[i]);
    return status;
}

static uint64_t file_bytes(const char *path)
{
    struct stat info;
    return path && stat(path, &info) == 0 ? (uint64_t)info.st_size : 0;
}

static void describe_method(const kiln_choice *choice, kiln_buffer *text)
{
    if (choice->weight_only)
        kiln_buffer_printf(text, ", weight only");
    if (choice->scaling)
        kiln_buffer_printf(text, ", %s", kiln_scaling_names[choice->scaling]);
    if (choice->scaling == KILN_SCALING_STATIC)
        kiln_buffer_printf(text, " %s", kiln_calibration_names[choice->calibration]);
    if (choice->full_range)
        kiln_buffer_printf(text, ", 8-bit weights");
    if (choice->smoothing > 0)
        kiln_buffer_printf(text, ", smoothed %.2g", choice->smoothing);
    if (choice->rotation)
        kiln_buffer_printf(text, ", rotated by %d", choice->rotation);
    if (choice->correct_bias)
        kiln_buffer_printf(text, ", bias corrected");
    if (choice->compensate)
        kiln_buffer_printf(text, ", compensated");
}

static void report_layers(const kiln_job *job, const kiln_search_result *proposal, const attempt *a)
{
    static const char *const kinds[] = {"linear", "convolution", "table"};
    kiln_layers layers = {0};
    kiln_layers_find(job->fused, &layers);
    for (size_t i = 0; i < layers.count; i++) {
        const kiln_node *node = layers.items[i].node;
        const kiln_choice *choice = kiln_plan_choice(a->plan, node->name), fp32 = {0};
        bool was_lowered = kiln_node_is_lowered(kiln_map_get(&a->model->node_names, node->name));
        if (!choice || (choice->scaling && !was_lowered))
            choice = &fp32;
        kiln_buffer method = {0};
        describe_method(choice, &method);
        kiln_report_add_layer(
            job->report,
            &(kiln_report_layer){node->name, kinds[layers.items[i].kind],
                                 kiln_precision_names[choice->precision],
                                 method.data ? method.data + 2 : NULL,
                                 proposal->layer_errors ? proposal->layer_errors[i] : NAN,
                                 kiln_node_macs(node, job->stats)});
        kiln_buffer_free(&method);
    }
    free(layers.items);
}

/* A safer plan was never tried by the search, so its figures are those of the held-out samples. */
static void report_safer_plan(kiln_job *job, const attempt *a, size_t index)
{
    json_t *plans = json_object_get(job->report, "plans");
    for (size_t i = 0; i < json_array_size(plans); i++)
        json_object_set_new(json_array_get(plans, i), "chosen", json_false());
    double error = 0;
    for (int run = 0; run < KILN_RUN_COUNT; run++)
        error = fmax(error, a->verification.runs[run].score.error);
    json_t *ms = json_object_get(json_object_get(job->report, "latency"), "converted_ms");
    char label[64];
    snprintf(label, sizeof label, "safer plan %zu, on the held-out samples", index);
    kiln_report_add_plan(job->report,
                         &(kiln_report_plan){label, error, NAN,
                                             json_is_number(ms) ? json_number_value(ms) : NAN,
                                             a->shares.macs, true});
}

static void report_attempt(kiln_job *job, const kiln_search_result *proposal, const attempt *a,
                           size_t index)
{
    kiln_report_set_verification(job->report, &a->verification);
    kiln_report_set_size(job->report, job->source_bytes,
                         file_bytes(a->path) + file_bytes(a->weights_path));
    kiln_report_set_lowered(job->report, a->shares.macs, a->shares.weight_bytes);
    kiln_report_set_model(job->report, a->model);
    report_layers(job, proposal, a);
    json_object_set_new(
        job->report, "attempt",
        json_pack("{s:i, s:i}", "number", (int)index + 1, "of", (int)proposal->plan_count));
}

static kiln_status write_recipe(kiln_job *job, const kiln_search_result *proposal, const attempt *a,
                                kiln_error *err)
{
    kiln_recipe recipe = {.precision = proposal->precision,
                          .budget = job->budget,
                          .seed = job->seed,
                          .source = job->source_digest,
                          .samples = kiln_samples_describe(job->samples)->digest,
                          .result = a->verification.digest,
                          .plan = (kiln_plan *)a->plan,
                          .stats = job->stats};
    char *path = kiln_format("%s/" KILN_RESULT_RECIPE, job->conversion->results);
    kiln_digest digest;
    kiln_status status = kiln_recipe_write(&recipe, path, err);
    if (status == KILN_OK && (status = kiln_sha256_file(path, &digest, err)) == KILN_OK)
        kiln_report_set_hash(job->report, "recipe", &digest);
    free(path);
    return status;
}

/* A model that is right must also be of some use. */
static kiln_status accept(kiln_job *job, const kiln_search_result *proposal, const attempt *a,
                          bool *accepted, kiln_error *err)
{
    const char *precision = kiln_precision_names[proposal->precision];
    bool must_lower = proposal->precision != KILN_PRECISION_FP32;
    if (must_lower && a->shares.macs == 0 && a->shares.weight_bytes == 0) {
        kiln_report_reject(job->report, "Nothing in the model could be lowered to %s.", precision);
        return KILN_OK;
    }
    double speedup;
    KILN_TRY(time_result(job, a, &speedup, err));
    if (must_lower && job->policy.for_speed && a->shares.macs < token_share &&
        speedup < token_speedup) {
        kiln_report_reject(
            job->report,
            "Only %.0f%% of the multiply-adds are both within budget and faster in %s "
            "on this device, which gives %.2f times the speed of fp32. Keep fp32, or "
            "use --goal size.",
            100 * a->shares.macs, precision, speedup);
        return KILN_OK;
    }
    if (must_lower && job->policy.for_speed && speedup < 1) {
        kiln_report_reject(
            job->report,
            "In %s the model is within budget, but runs at only %.2f times the speed "
            "of fp32 on this device. Keep fp32, or use --goal size to have it anyway.",
            precision, speedup);
        return KILN_OK;
    }
    *accepted = true;
    return write_recipe(job, proposal, a, err);
}

kiln_status kiln_job_deliver(kiln_job *job, const kiln_search_result *proposal, bool *delivered,
                             kiln_digest *result, kiln_error *err)
{
    attempt a = {0};
    kiln_status status = KILN_OK;
    *delivered = false;
    for (size_t i = 0; i < proposal->plan_count; i++) {
        a.plan = proposal->plans[i];
        if ((status = write_and_verify(job, &a, err)) != KILN_OK)
            break;
        kiln_job_log(job, "plan %zu of %zu: %s", i + 1, proposal->plan_count,
                     a.verification.reason);
        bool passed = a.verification.verdict != KILN_REJECTED;
        if (passed || i + 1 == proposal->plan_count) {
            report_attempt(job, proposal, &a, i);
            if (passed)
                status = accept(job, proposal, &a, delivered, err);
            if (i)
                report_safer_plan(job, &a, i);
            break;
        }
        release(&a, false);
    }
    *result = a.verification.digest;
    release(&a, *delivered && status == KILN_OK);
    return status;
}
