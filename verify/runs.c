#include "verify/runs.h"

#include <onnx-ml.pb-c.h>
#include <string.h>

#include "passes/decoder/decoder.h"
#include "passes/float/rounding.h"
#include "passes/onnx.h"
#include "passes/targets/target.h"
#include "verify/judge/conclude.h"
#include "verify/judge/state.h"
#include "verify/language/language.h"
#include "verify/target.h"

typedef enum { PORTABLE, ROUNDED, FUSED, RUN_COUNT } run_kind;

/* The first is named by the target's runtime. */
static const kiln_scored_run blank_runs[RUN_COUNT] = {
    [ROUNDED] = {.name = "rounded", .phrase = "with its 16-bit tensors really rounded"},
    [FUSED] = {.name = "fused", .phrase = "through Kiln's provider"},
};

typedef struct {
    const kiln_verifier *verifier;
    const char *path;
    kiln_sample_set held_out;
    kiln_verification *result;

    kiln_scored_run runs[RUN_COUNT]; /* Those made so far. */
    size_t run_count;
    KILN_VECTOR(const char *) kernel_nodes; /* By their first outputs. */
    bool shares_cache;
    kiln_error fault; /* Of the file's, which ended the runs. */
} trial;

/* A fault of the file's is a rejection; any other stays an error. */
static kiln_status blame_file(trial *t, const char *lead, const kiln_error *cause)
{
    if (cause->status != KILN_ERR_RUNTIME && cause->status != KILN_ERR_INPUT)
        return cause->status;
    kiln_fail(&t->fault, cause->status, "%s: %.900s", lead, cause->message);
    return KILN_OK;
}

/* The provider may decline a node or merge it into another, but must not pass one over. */
static kiln_status note_kernels(trial *t, const kiln_session *session, kiln_report_run *run,
                                kiln_error *err)
{
    run->uses_provider = true;
    run->kernel_calls = kiln_session_kernel_calls(session);
    KILN_EACH (output, t->kernel_nodes) {
        unsigned calls;
        bool was_considered = kiln_session_find_claim(session, *output, &calls);
        run->expected_kernel_calls += (was_considered ? calls : 1) * t->held_out.count;
    }
    char *placement = kiln_session_placement(session);
    if (placement)
        t->result->placement = kiln_arena_strdup(t->result->arena, placement);
    free(placement);
    if (run->kernel_calls < run->expected_kernel_calls)
        return kiln_fail(err, KILN_ERR_INTERNAL,
                         "Kiln's provider ran %llu kernels where %llu were expected, so the "
                         "runtime fell back and the kernels are unverified",
                         (unsigned long long)run->kernel_calls,
                         (unsigned long long)run->expected_kernel_calls);
    return KILN_OK;
}

/* Each probe's row is that of its worst run, or of the first that fails it. */
static kiln_status score_probes(trial *t, const char *run, kiln_session *session, kiln_error *err)
{
    kiln_verification *result = t->result;
    for (size_t i = 0; i < kiln_probes_count(t->verifier->probes); i++) {
        kiln_probe_score score;
        if (i < result->probes.count && !result->probes.items[i].passed)
            continue;
        KILN_TRY(kiln_probes_score_one(t->verifier->probes, i, session, &score, err));
        kiln_report_probe row = {score.name, run, kiln_arena_strdup(result->arena, score.reason),
                                 score.passed, score.error};
        if (i == result->probes.count)
            KILN_ARENA_PUSH(result->arena, result->probes, row);
        else if (row.error > result->probes.items[i].error)
            result->probes.items[i] = row;
    }
    return KILN_OK;
}

static kiln_status score_session(trial *t, run_kind kind, kiln_session *session, kiln_error *err)
{
    kiln_scored_run *run = &t->runs[t->run_count];
    const kiln_runtime_row *runtime = kiln_target_runtime(t->verifier->machine->target);
    *run = blank_runs[kind];
    if (kind == PORTABLE)
        run->name = runtime->run, run->phrase = runtime->phrase;
    KILN_TRY(kiln_judge_score(t->verifier->judge, session, t->held_out, &run->score, err));
    t->run_count++;

    kiln_report_run row = {.name = run->name,
                           .reason = kiln_arena_strdup(t->result->arena, run->score.reason),
                           .passed = run->score.passed,
                           .error = run->score.error};
    if (kind == FUSED)
        KILN_TRY(note_kernels(t, session, &row, err));
    KILN_ARENA_PUSH(t->result->arena, t->result->runs, row);
    kiln_language *language = kiln_judge_language(t->verifier->judge);
    run_kind deployed = kiln_targets[t->verifier->machine->target].has_provider ? FUSED : PORTABLE;
    if (language)
        return kiln_language_complete_run(language, &row, session,
                                          kind == deployed && t->shares_cache, t->result, err);
    return row.passed ? score_probes(t, run->name, session, err) : KILN_OK;
}

/* Of the last run, once its session is closed. */
static void tighten(trial *t, const kiln_model *model, kiln_executor executor)
{
    kiln_judge_tighten(t->verifier->judge, model, executor, t->verifier->machine, t->held_out,
                       &t->runs[t->run_count - 1].score);
}

static kiln_status run_file(trial *t, run_kind kind, const kiln_model *model,
                            kiln_executor executor, kiln_error *err)
{
    kiln_session *session;
    KILN_TRY(kiln_session_open(t->path, executor, t->verifier->machine, &session, err));
    kiln_status status = score_session(t, kind, session, err);
    kiln_session_destroy(session);
    if (status == KILN_OK)
        tighten(t, model, executor);
    return status;
}

static kiln_status run_rounded(trial *t, const kiln_model *model, kiln_error *err)
{
    bool needed = false;
    kiln_session *session = NULL;
    kiln_model *rounded = kiln_model_clone(model);
    bool failed = kiln_model_make_rounding_explicit(rounded, &needed, err) ||
                  (needed && (kiln_session_open_model(rounded, KILN_EXECUTOR_STOCK,
                                                      t->verifier->machine, &session, err) ||
                              score_session(t, ROUNDED, session, err)));
    kiln_session_destroy(session);
    if (needed && !failed)
        tighten(t, rounded, KILN_EXECUTOR_STOCK);
    kiln_model_destroy(rounded);
    return failed ? err->status : KILN_OK;
}

/* Does the provider have a part in running this model? A node that only claims to be ours counts:
 * whatever users would get through the provider must be judged. */
static bool plan_fused_run(trial *t, kiln_model *model)
{
    kiln_device device = t->verifier->machine->device;
    bool applies = device != KILN_DEVICE_CPU;
    for (size_t i = 0; model->origin && i < model->origin->n_functions; i++) {
        const char *domain =
            model->origin->functions[i]->domain; /* Another function may call it. */
        applies |= domain && strcmp(domain, KILN_OP_DOMAIN) == 0;
    }
    kiln_model_prune(model);
    KILN_EACH_NODE (node, model) {
        applies |= node->fused || strcmp(node->domain, KILN_OP_DOMAIN) == 0;
        /* A branch or a loop may not run at all. */
        if (node->graph == model->graph && kiln_node_has_kernel(node, device) &&
            kiln_node_output(node, 0))
            KILN_ARENA_PUSH(t->result->arena, t->kernel_nodes,
                            kiln_arena_strdup(t->result->arena, kiln_node_output(node, 0)->name));
    }
    return applies;
}

static kiln_status make_runs(trial *t, kiln_model *model, kiln_error *err)
{
    if (kiln_judge_check_interface(t->verifier->judge, model, err) != KILN_OK)
        return blame_file(t, "The model cannot replace the original", err);
    kiln_target target = t->verifier->machine->target;
    const kiln_runtime_row *runtime = kiln_target_runtime(target);
    const kiln_dialect *dialect = kiln_dialect_of(target);
    kiln_arena *arena = t->result->arena;
    if (dialect->check && dialect->check(model, err) != KILN_OK)
        return blame_file(
            t,
            kiln_arena_format(arena, "The model breaks a rule of %s's", kiln_targets[target].title),
            err);
    bool has_fused_run = kiln_targets[target].has_provider && plan_fused_run(t, model);
    t->shares_cache = t->verifier->machine->device == KILN_DEVICE_CPU &&
                      runtime->executor == KILN_EXECUTOR_STOCK && kiln_model_shares_cache(model);

    if (run_file(t, PORTABLE, model, runtime->executor, err) != KILN_OK)
        return blame_file(t, kiln_arena_format(arena, "The model does not run %s", runtime->phrase),
                          err);
    if (run_rounded(t, model, err) != KILN_OK)
        return blame_file(t, "The model could not be run with its 16-bit tensors rounded", err);
    if (has_fused_run && run_file(t, FUSED, model, KILN_EXECUTOR_PROVIDER, err) != KILN_OK)
        return kiln_fail_within(err, "the run through Kiln's provider failed");
    return KILN_OK;
}

kiln_status kiln_verify_runs(const kiln_verifier *verifier, const char *path,
                             kiln_verification *result, kiln_error *err)
{
    trial t = {.verifier = verifier,
               .path = path,
               .held_out = kiln_samples_describe(verifier->samples)->held_out,
               .result = result};
    kiln_model_file file;
    kiln_status status = kiln_model_file_open(path, verifier->scratch, &file, err) == KILN_OK
                             ? make_runs(&t, file.model, err)
                             : blame_file(&t, "The model cannot be read", err);
    if (status == KILN_OK && t.run_count)
        kiln_judge_conclude(verifier->judge, t.runs, t.run_count, result);
    if (t.fault.status != KILN_OK)
        kiln_verification_decide(result, KILN_REJECTED, "%s", t.fault.message);
    if (status == KILN_OK && verifier->probes && result->verdict != KILN_REJECTED)
        kiln_probes_conclude(verifier->probes, result);
    const kiln_language *language = kiln_judge_language(verifier->judge);
    if (status == KILN_OK && language && result->verdict != KILN_REJECTED)
        kiln_language_conclude(language, result);
    for (size_t i = 0; i < RUN_COUNT; i++)
        kiln_score_free(&t.runs[i].score);
    kiln_model_file_close(&file);
    return status;
}
