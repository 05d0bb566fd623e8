#include "verify/verdict.h"

#include <onnx-ml.pb-c.h>
#include <stdio.h>
#include <string.h>

#include "common/files.h"
#include "passes/float/rounding.h"
#include "passes/onnx.h"
#include "verify/device.h"
#include "verify/judge/state.h"

const char *const kiln_verdict_names[] = {"rejected", "unproven", "verified", NULL};
const char *const kiln_run_names[] = {"portable", "rounded", "fused", NULL};

static const char *const run_phrases[] = {
    [KILN_RUN_PORTABLE] = "on stock ONNX Runtime",
    [KILN_RUN_ROUNDED] = "with its 16-bit tensors really rounded",
    [KILN_RUN_FUSED] = "through Kiln's provider",
};

typedef struct {
    kiln_judge *judge;
    const char *path;
    const kiln_machine *machine;
    kiln_sample_set held_out;
    kiln_verification *result;
} trial;

/* A fault of the file's is a rejection; any other stays an error. */
static kiln_status reject_for(trial *t, const char *lead, const kiln_error *cause)
{
    if (cause->status != KILN_ERR_RUNTIME && cause->status != KILN_ERR_INPUT)
        return cause->status;
    if (!*t->result->reason)
        snprintf(t->result->reason, sizeof t->result->reason, "%s: %.900s", lead, cause->message);
    return KILN_OK;
}

static kiln_status run_file(trial *t, kiln_run_kind kind, kiln_error *err)
{
    kiln_executor executor = kind == KILN_RUN_FUSED ? KILN_EXECUTOR_PROVIDER : KILN_EXECUTOR_STOCK;
    kiln_session *session;
    KILN_TRY(kiln_session_open(t->path, executor, t->machine, &session, err));
    kiln_status status =
        kiln_judge_score(t->judge, session, t->held_out, &t->result->runs[kind].score, err);
    t->result->runs[kind].was_made = status == KILN_OK;
    t->result->kernel_calls += kiln_session_kernel_calls(session);
    if (kind == KILN_RUN_FUSED)
        t->result->placement = kiln_session_placement(session);
    kiln_session_destroy(session);
    return status;
}

static kiln_status run_rounded(trial *t, kiln_model *model, kiln_error *err)
{
    bool needed;
    KILN_TRY(kiln_model_make_rounding_explicit(model, &needed, err));
    if (!needed)
        return KILN_OK;
    KILN_TRY(kiln_judge_score_model(t->judge, model, KILN_EXECUTOR_STOCK, t->machine, t->held_out,
                                    &t->result->runs[KILN_RUN_ROUNDED].score, err));
    t->result->runs[KILN_RUN_ROUNDED].was_made = true;
    return KILN_OK;
}

static kiln_status run_fused(trial *t, kiln_error *err)
{
    const kiln_verification *result = t->result;
    if (run_file(t, KILN_RUN_FUSED, err) != KILN_OK)
        return kiln_fail_within(err, "the run through Kiln's provider failed");
    if (result->kernel_calls < result->expected_kernel_calls)
        return kiln_fail(err, KILN_ERR_INTERNAL,
                         "Kiln's provider ran %llu kernels where %llu were expected, so the "
                         "runtime fell back and the kernels are unverified",
                         (unsigned long long)result->kernel_calls,
                         (unsigned long long)result->expected_kernel_calls);
    return KILN_OK;
}

/* Does the provider have a part in running this model? A node that only claims to be ours counts:
 * whatever users would get through the provider must be judged. */
static bool plan_fused_run(trial *t, kiln_model *model)
{
    bool applies = t->machine->device != KILN_DEVICE_CPU;
    for (size_t i = 0; model->origin && i < model->origin->n_functions; i++) {
        const char *domain =
            model->origin->functions[i]->domain; /* Another function may call it. */
        applies |= domain && strcmp(domain, KILN_OP_DOMAIN) == 0;
    }
    kiln_model_prune(model);
    KILN_EACH_NODE (node, model) {
        applies |= node->fused || strcmp(node->domain, KILN_OP_DOMAIN) == 0;
        /* A branch or a loop may not run at all. */
        if (node->graph == model->graph && kiln_node_has_kernel(node, t->machine->device) &&
            !kiln_device_declines(t->machine->device, node->fused->family))
            t->result->expected_kernel_calls += t->held_out.count;
    }
    return applies;
}

static kiln_status make_runs(trial *t, kiln_model *model, kiln_error *err)
{
    if (kiln_judge_check_interface(t->judge, model, err) != KILN_OK)
        return reject_for(t, "The model cannot replace the original", err);
    bool has_fused_run = plan_fused_run(t, model);
    kiln_model_release_pages(model);

    if (run_file(t, KILN_RUN_PORTABLE, err) != KILN_OK)
        return reject_for(t, "The model does not run on stock ONNX Runtime", err);
    if (run_rounded(t, model, err) != KILN_OK)
        return reject_for(t, "The model could not be run with its 16-bit tensors rounded", err);
    return has_fused_run ? run_fused(t, err) : KILN_OK;
}

static void decide(const trial *t)
{
    kiln_verification *result = t->result;
    int worst = KILN_RUN_PORTABLE;
    for (int run = 0; run < KILN_RUN_COUNT; run++)
        if (result->runs[run].was_made &&
            result->runs[run].score.error > result->runs[worst].score.error)
            worst = run;
    const kiln_score *score = &result->runs[worst].score;
    const kiln_judge *judge = t->judge;
    const char *doubt = judge->doubt;
    for (int run = 0; !doubt && run < KILN_RUN_COUNT; run++)
        if (*result->runs[run].score.doubt)
            doubt = result->runs[run].score.doubt;

    if (!score->passed) {
        snprintf(result->reason, sizeof result->reason, "Over the budget of %g %s: %s.%s",
                 judge->budget, run_phrases[worst], score->reason,
                 judge->is_random ? " The original is random, so it differs from itself too." : "");
    } else if (doubt) {
        result->verdict = KILN_UNPROVEN;
        snprintf(result->reason, sizeof result->reason, "Within the budget of %g (%s), but %.400s.",
                 judge->budget, score->reason, doubt);
    } else {
        result->verdict = KILN_VERIFIED;
        snprintf(result->reason, sizeof result->reason,
                 "Within the budget of %g on %zu held-out samples: at worst, %s.", judge->budget,
                 t->held_out.count, score->reason);
    }
}

kiln_status kiln_verify_file(kiln_judge *judge, const char *path, const kiln_machine *machine,
                             kiln_verification *result, kiln_error *err)
{
    *result = (kiln_verification){0};
    trial t = {judge, path, machine, kiln_samples_describe(judge->samples)->held_out, result};
    char *scratch;
    KILN_TRY(kiln_sha256_file(path, &result->digest, err));
    KILN_TRY(kiln_folder_create_temporary(judge->scratch, &scratch, err));

    kiln_model *model = NULL;
    kiln_status status = kiln_model_read(path, scratch, &model, err);
    status = status == KILN_OK ? make_runs(&t, model, err)
                               : reject_for(&t, "The model cannot be read", err);
    if (status == KILN_OK && !*result->reason)
        decide(&t);
    kiln_model_destroy(model);
    kiln_folder_remove(scratch);
    free(scratch);
    return status;
}

void kiln_verification_free(kiln_verification *verification)
{
    for (int run = 0; run < KILN_RUN_COUNT; run++)
        kiln_score_free(&verification->runs[run].score);
    free(verification->placement);
    verification->placement = NULL;
}
