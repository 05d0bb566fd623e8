#include "workers/pipeline/deliver.h"

#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "passes/onnx.h"
#include "passes/repair/widen.h"
#include "passes/rows/rows.h"
#include "passes/targets/target.h"
#include "workers/pipeline/gain.h"

void kiln_converted_free(kiln_converted *result, bool keep_files)
{
    if (!keep_files && result->path)
        unlink(result->path);
    if (!keep_files && result->weights_path)
        unlink(result->weights_path);
    kiln_plan_destroy(result->applied);
    kiln_model_destroy(result->model);
    free(result->path);
    free(result->weights_path);
    *result = (kiln_converted){0};
}

static kiln_status lower(const kiln_delivery_input *in, kiln_converted *result, kiln_error *err)
{
    const kiln_plans *plans = in->plans;
    const kiln_plan *plan = plans->proposal.plans[result->plan_index];
    kiln_progress_enter(in->progress, "lower", 0.7);
    result->model = kiln_model_clone(in->prepared->fused);
    result->applied = kiln_plan_create(plan->precision);
    KILN_TRY(kiln_lower(
        &(kiln_lowering){result->model, plan, plans->stats, plans->cache, result->applied}, err));
    result->shares = kiln_lowered_shares(in->prepared->fused, result->model, plans->stats);
    if (in->prepared->widened_from && plan->precision != KILN_PRECISION_FP32)
        kiln_model_narrow_exact_weights(result->model, in->prepared->widened_from);
    if (!kiln_dialect_of(plan->target)->keeps_functions)
        return kiln_model_inline_functions(result->model, err);
    /* These rewrites are exact, so the search does without them. Only the CPU has their kernel, and
     * a file with fp16 between its layers is meant for a GPU. */
    return in->settings->policy.device == KILN_DEVICE_CPU && plan->precision != KILN_PRECISION_FP16
               ? kiln_skip_rows(result->model, in->prepared->fused, err)
               : KILN_OK;
}

static uint64_t file_bytes(const char *path)
{
    struct stat info;
    return path && stat(path, &info) == 0 ? (uint64_t)info.st_size : 0;
}

static kiln_status write_files(const kiln_delivery_input *in, kiln_converted *result,
                               kiln_error *err)
{
    char *weights_name;
    kiln_progress_enter(in->progress, "write", 0.75);
    result->path = kiln_format("%s/%s", in->folder, in->file_name);
    kiln_status status = kiln_model_write(result->model, result->path, &weights_name, err);
    if (weights_name)
        result->weights_path = kiln_format("%s/%s", in->folder, weights_name);
    free(weights_name);
    KILN_TRY(status);
    result->size_bytes = file_bytes(result->path) + file_bytes(result->weights_path);
    return kiln_sha256_file(result->path, &result->digest, err);
}

/* The runtime bears with much that the checker refuses, and a result keeps such faults of its
 * source's. False for one that lowering brought in. */
static bool passes_checker(const kiln_delivery_input *in, kiln_converted *result)
{
    kiln_error fault, inherited;
    if (kiln_model_validate(result->model, true, &fault) == KILN_OK)
        return true;
    if (kiln_model_validate(in->prepared->repaired, true, &inherited) != KILN_OK) {
        kiln_verification_advise(&result->verification,
                                 "ONNX's checker refuses the model, as it did before anything was "
                                 "lowered: %.300s",
                                 inherited.message);
        return true;
    }
    kiln_verification_decide(&result->verification, KILN_REJECTED,
                             "ONNX's checker refuses the result, which is a fault of Kiln's: %s",
                             fault.message);
    return false;
}

kiln_status kiln_deliver_file(const kiln_delivery_input *in, size_t plan_index,
                              kiln_converted *result, bool *is_valid, kiln_error *err)
{
    result->plan_index = plan_index;
    result->verification = kiln_verification_start(in->arena);
    KILN_TRY(lower(in, result, err));
    KILN_TRY(write_files(in, result, err));
    kiln_progress_enter(in->progress, "verify", 0.8);
    *is_valid = passes_checker(in, result);
    return KILN_OK;
}

/* The safest plan has about half the error, and removes no doubt about the samples themselves. */
static bool is_beyond_safer_plans(const kiln_delivery_input *in, const kiln_verification *found)
{
    KILN_EACH (probe, found->probes)
        if (isfinite(probe->error) &&
            probe->error > 3 * KILN_PROBE_ALLOWANCE * in->settings->budget)
            return true;
    return kiln_judge_doubt(in->verifier->judge) != NULL;
}

typedef struct {
    const kiln_delivery_input *in;
    bool settles_for_unproven;
    bool is_final; /* No other plan will be tried, so this one is timed. */
} attempt;

static bool decide_if_final(void *context, const kiln_verification *found)
{
    attempt *a = context;
    a->is_final = found->verdict == KILN_VERIFIED || a->settles_for_unproven ||
                  is_beyond_safer_plans(a->in, found);
    if (a->is_final)
        kiln_progress_enter(a->in->progress, "time", 0.9);
    return a->is_final;
}

static kiln_gain gain_of(const kiln_delivery_input *in, const kiln_converted *result)
{
    return (kiln_gain){in->plans->proposal.precision, in->settings->policy.for_speed,
                       result->shares, in->verifier->original->size_bytes, result->size_bytes};
}

/* What a GPU's user would run otherwise is fused fp16. It is only timed, never judged. */
static kiln_status lower_to_fp16(const kiln_delivery_input *in, kiln_model **model, kiln_error *err)
{
    const kiln_plans *plans = in->plans;
    kiln_precision precision = plans->proposal.precision;
    if (in->verifier->machine->device != KILN_DEVICE_CUDA || precision == KILN_PRECISION_FP16 ||
        precision == KILN_PRECISION_FP32)
        return KILN_OK;
    kiln_plan *plan = kiln_plan_of_half_baseline(in->prepared->fused, in->prepared->blank_plan);
    *model = kiln_model_clone(in->prepared->fused);
    kiln_status status =
        kiln_lower(&(kiln_lowering){*model, plan, plans->stats, plans->cache, NULL}, err);
    kiln_plan_destroy(plan);
    return status;
}

static kiln_status verify(attempt *a, kiln_converted *result, kiln_error *err)
{
    kiln_model *fp16 = NULL;
    kiln_gain gain = gain_of(a->in, result);
    kiln_status status = lower_to_fp16(a->in, &fp16, err);
    kiln_verify_request request = {result->path, kiln_gain_speedup_in_question(&gain), fp16,
                                   decide_if_final, a};
    if (status == KILN_OK)
        status = kiln_verify(a->in->verifier, &request, &result->verification, err);
    kiln_model_destroy(fp16);
    return status;
}

static kiln_status try_plan(attempt *a, size_t index, kiln_converted *result, kiln_error *err)
{
    const kiln_delivery_input *in = a->in;
    kiln_converted_free(result, false);
    bool is_valid;
    KILN_TRY(kiln_deliver_file(in, index, result, &is_valid, err));
    if (is_valid)
        KILN_TRY(verify(a, result, err));
    kiln_progress_log(in->progress, "plan %zu of %zu: %s", index + 1,
                      in->plans->proposal.plan_count, result->verification.reason);
    return KILN_OK;
}

static kiln_status find_best_plan(const kiln_delivery_input *in, kiln_converted *result,
                                  kiln_error *err)
{
    size_t count = in->plans->proposal.plan_count, first_unproven = count;
    for (size_t i = 0; i < count; i++) {
        attempt a = {in, .settles_for_unproven = i + 1 == count && first_unproven == count};
        KILN_TRY(try_plan(&a, i, result, err));
        if (a.is_final)
            return KILN_OK;
        if (result->verification.verdict == KILN_UNPROVEN)
            first_unproven = KILN_MIN(first_unproven, i);
    }
    if (first_unproven == count)
        return KILN_OK;
    return try_plan(&(attempt){in, .settles_for_unproven = true}, first_unproven, result, err);
}

kiln_status kiln_deliver_plans(const kiln_delivery_input *input, kiln_converted *result,
                               kiln_error *err)
{
    *result = (kiln_converted){0};
    KILN_TRY(find_best_plan(input, result, err));
    kiln_gain gain = gain_of(input, result);
    double most = input->settings->max_bytes;
    if (most > 0 && (double)result->size_bytes > most)
        kiln_verification_decide(&result->verification, KILN_REJECTED,
                                 "The result takes %.0f bytes, and --max-size allows %.0f.",
                                 (double)result->size_bytes, most);
    if (result->verification.verdict != KILN_REJECTED)
        kiln_gain_judge(&gain, &result->verification);
    kiln_gain_advise_without_provider(gain.precision, input->settings->policy.device,
                                      &result->verification);
    return KILN_OK;
}
