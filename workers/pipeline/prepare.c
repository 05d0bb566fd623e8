#include "workers/pipeline/prepare.h"

#include "passes/repair/repair.h"
#include "passes/targets/target.h"
#include "verify/target.h"

/* A fault of repair shows on any sample. */
enum { REPAIR_CHECK_SAMPLES = 2 };

static char *explain_difference(const kiln_judge *judge, const kiln_score *score)
{
    if (kiln_judge_is_random(judge))
        return kiln_format("The model's outputs are random, so it differs from itself before "
                           "anything is lowered: %s. Export it without its sampling ops, or give "
                           "samples that turn its noise off.",
                           score->reason);
    return kiln_format("Kiln's repair changed the model before anything was lowered: %s. That is a "
                       "fault of Kiln's; please report it, with the model if you can.",
                       score->reason);
}

static kiln_status score_briefly(const kiln_model *model, kiln_executor executor,
                                 const kiln_verifier *verifier, kiln_score *score, kiln_error *err)
{
    kiln_sample_set few = kiln_sample_set_first(kiln_samples_describe(verifier->samples)->tuning,
                                                REPAIR_CHECK_SAMPLES);
    return kiln_judge_score_model(verifier->judge, model, executor, verifier->machine, few, score,
                                  err);
}

static bool differs(const kiln_score *score, double budget)
{
    return !score->passed && !(score->l2 <= budget);
}

/* The reference runs on ONNX Runtime, so it does not show that another runtime takes the model. */
static kiln_status try_on_target(const kiln_model *model, const kiln_verifier *verifier,
                                 double budget, char **fault, kiln_error *err)
{
    kiln_target target = verifier->machine->target;
    if (kiln_targets[target].runtime == KILN_RUNTIME_ONNXRUNTIME)
        return KILN_OK;
    kiln_score score = {0};
    kiln_status status =
        score_briefly(model, kiln_target_runtime(target)->executor, verifier, &score, err);
    if (status == KILN_ERR_RUNTIME || (status == KILN_OK && differs(&score, budget))) {
        *fault = kiln_format("%s %s this model, even in fp32: %s. Use another --target, or export "
                             "that part in another way.",
                             kiln_targets[target].title,
                             status == KILN_OK ? "gives other results for" : "cannot run",
                             status == KILN_OK ? score.reason : err->message);
        status = KILN_OK;
    }
    kiln_score_free(&score);
    return status;
}

kiln_status kiln_repair_and_check(kiln_model *model, const kiln_verifier *verifier, double budget,
                                  kiln_progress *progress, char **fault, kiln_error *err)
{
    *fault = NULL;
    kiln_progress_enter(progress, "repair", 0.2);
    KILN_TRY(kiln_repair(model, kiln_evaluate_constants, err));
    kiln_model_release_pages(model);

    kiln_progress_enter(progress, "check", 0.22);
    kiln_score score = {0};
    kiln_status status = score_briefly(model, KILN_EXECUTOR_REFERENCE, verifier, &score, err);
    if (status == KILN_ERR_RUNTIME)
        kiln_fail_within(
            err, "the original runs but its repaired graph does not, which is a fault of Kiln's");
    if (status == KILN_OK && differs(&score, budget))
        *fault = explain_difference(verifier->judge, &score);
    kiln_score_free(&score);
    return status == KILN_OK && !*fault ? try_on_target(model, verifier, budget, fault, err)
                                        : status;
}

void kiln_blame_optimiser(const kiln_model *repaired, const kiln_verifier *verifier,
                          kiln_report *report)
{
    if (kiln_targets[verifier->machine->target].runtime != KILN_RUNTIME_ONNXRUNTIME)
        return;
    kiln_score score = {0};
    kiln_error fault;
    kiln_status status = score_briefly(repaired, KILN_EXECUTOR_STOCK, verifier, &score, &fault);
    if (status == KILN_ERR_RUNTIME || (status == KILN_OK && differs(&score, report->budget))) {
        report->advice.count = 0;
        kiln_report_reject(report,
                           "ONNX Runtime %s breaks this model when it optimises it, even in fp32: "
                           "%s. No result would be right where it is run, so export that part in "
                           "another way.",
                           kiln_runtime_version(),
                           status == KILN_OK ? score.reason : fault.message);
    }
    kiln_score_free(&score);
}

kiln_status kiln_prepare(const kiln_model *repaired, const kiln_settings *settings,
                         kiln_prepared *prepared, kiln_error *err)
{
    *prepared = (kiln_prepared){repaired, kiln_model_clone(repaired),
                                .blank_plan = kiln_plan_create(settings->policy.precision)};
    prepared->blank_plan->target = settings->policy.target;
    return kiln_dialect_of(settings->policy.target)->fuse(prepared->fused, err);
}

void kiln_prepared_free(kiln_prepared *prepared)
{
    kiln_plan_destroy(prepared->blank_plan);
    kiln_model_destroy(prepared->fused);
    *prepared = (kiln_prepared){0};
}
