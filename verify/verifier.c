#include "verify/verifier.h"

#include "verify/language/language.h"
#include "verify/runs.h"
#include "verify/target.h"
#include "verify/timing.h"

/* Past this size a third session at once would take too much memory. */
enum { MAX_STOCK_TIMED_BYTES = 1 << 30 };
enum { BASELINE, CONVERTED, STOCK, SESSION_COUNT };

static const double least_timing_s = 1.5, most_timing_s = 10;

static bool uses_provider(const kiln_verification *result)
{
    KILN_EACH (run, result->runs)
        if (run->uses_provider)
            return true;
    return false;
}

static kiln_status open_sessions(const kiln_verifier *v, const char *path, bool has_provider,
                                 kiln_session **sessions, kiln_error *err)
{
    kiln_executor executor = kiln_baseline_executor(v->machine);
    KILN_TRY(
        v->baseline
            ? kiln_session_open_model(v->baseline, executor, v->machine, &sessions[BASELINE], err)
            : kiln_session_open(v->original->path, executor, v->machine, &sessions[BASELINE], err));
    KILN_TRY(kiln_session_open(path,
                               has_provider ? KILN_EXECUTOR_PROVIDER
                                            : kiln_target_runtime(v->machine->target)->executor,
                               v->machine, &sessions[CONVERTED], err));
    if (has_provider && v->original->size_bytes <= MAX_STOCK_TIMED_BYTES)
        KILN_TRY(kiln_session_open(path, KILN_EXECUTOR_STOCK, v->machine, &sessions[STOCK], err));
    return KILN_OK;
}

/* The result's session has chosen its algorithms by now. */
static kiln_status time_beside_fp16(const kiln_verifier *v, const kiln_model *fp16,
                                    kiln_contest contest, kiln_session **sessions,
                                    kiln_verification *result, kiln_error *err)
{
    kiln_latency latencies[STOCK];
    kiln_session_destroy(sessions[BASELINE]);
    sessions[BASELINE] = NULL;
    KILN_TRY(kiln_session_open_model(fp16, KILN_EXECUTOR_PROVIDER, v->machine, &sessions[BASELINE],
                                     err));
    KILN_TRY(kiln_time_contest(sessions, STOCK, v->samples, v->machine, contest, latencies, err));
    result->over_fp16 = latencies[CONVERTED];
    return KILN_OK;
}

static kiln_status time_file(const kiln_verifier *v, const kiln_verify_request *request,
                             kiln_verification *result, kiln_error *err)
{
    kiln_session *sessions[SESSION_COUNT] = {0};
    kiln_latency latencies[SESSION_COUNT] = {0};
    bool has_provider = uses_provider(result);
    kiln_contest contest = {least_timing_s, most_timing_s, request->speedup_in_question};
    kiln_status status = open_sessions(v, request->path, has_provider, sessions, err);
    if (status == KILN_OK)
        status = kiln_time_contest(sessions, sessions[STOCK] ? SESSION_COUNT : STOCK, v->samples,
                                   v->machine, contest, latencies, err);
    result->fp32 = latencies[BASELINE];
    result->converted = latencies[CONVERTED];
    if (kiln_target_runtime(v->machine->target)->executor == KILN_EXECUTOR_STOCK)
        result->stock = latencies[has_provider ? STOCK : CONVERTED];
    const kiln_language *language = kiln_judge_language(v->judge);
    if (status == KILN_OK && language)
        status = kiln_language_try_out(language, sessions[BASELINE], sessions[CONVERTED],
                                       v->machine, result, err);
    if (status == KILN_OK && request->fp16)
        status = time_beside_fp16(v, request->fp16, contest, sessions, result, err);
    for (size_t i = 0; i < SESSION_COUNT; i++)
        kiln_session_destroy(sessions[i]);
    return status;
}

kiln_status kiln_verify(const kiln_verifier *verifier, const kiln_verify_request *request,
                        kiln_verification *result, kiln_error *err)
{
    KILN_TRY(kiln_verify_runs(verifier, request->path, result, err));
    if (result->verdict == KILN_REJECTED ||
        (request->wants_timing && !request->wants_timing(request->context, result)))
        return KILN_OK;
    if (time_file(verifier, request, result, err) == KILN_OK)
        return KILN_OK;
    if (request->speedup_in_question > 0)
        return err->status;
    kiln_verification_advise(result, "The models could not be timed: %s", err->message);
    return KILN_OK;
}
