/* The stages of a conversion, in order. */
#include "workers/convert.h"

#include <string.h>

#include "common/files.h"
#include "passes/onnx.h"
#include "report/json.h"
#include "verify/describe.h"
#include "verify/language/language.h"
#include "verify/target.h"
#include "workers/parts/convert.h"
#include "workers/pipeline/describe.h"
#include "workers/pipeline/keep.h"
#include "workers/pipeline/replay.h"

/* What the stages have made so far. Only this file sees it whole. */
typedef struct {
    kiln_conversion *conversion; /* A copy, whose options take on the terms of the recipe. */
    kiln_machine machine;
    kiln_recipe recipe;
    kiln_settings settings;
    kiln_report *report;
    kiln_progress progress;

    kiln_model_file source; /* Its model is repaired in place. */
    kiln_verifier verifier;
    kiln_probe_sets probes;
    kiln_prepared prepared;
    kiln_planning planning;
    kiln_plans plans;
} pipeline;

/* No relative L2 suits a decoder in 4 bits, whose cache is among its outputs. */
static void choose_metric(pipeline *p)
{
    kiln_job_options *options = &p->conversion->options;
    if (options->metric || p->recipe.plan || options->precision != KILN_PRECISION_INT4 ||
        !kiln_model_is_decoder(p->source.model))
        return;
    options->metric = "kl";
    if (options->max_error < 0)
        p->report->budget = p->settings.budget = kiln_default_budget("kl", options->precision);
}

static kiln_status import(pipeline *p, kiln_error *err)
{
    const kiln_conversion *c = p->conversion;
    kiln_progress_enter(&p->progress, "import", 0);
    KILN_TRY(kiln_model_file_open(c->model_path, c->scratch, &p->source, err));
    KILN_TRY(kiln_model_file_measure(&p->source, err));
    kiln_describe_source(&p->source, p->report);
    KILN_TRY(kiln_model_file_make_runnable(&p->source, err));
    choose_metric(p);

    kiln_samples_source samples = {.model = p->source.model,
                                   .path = c->samples_path,
                                   .input_shapes = c->options.input_shapes,
                                   .scratch = c->scratch,
                                   .seed = (uint64_t)p->settings.seed,
                                   .split = (kiln_split)p->settings.split};
    p->verifier = (kiln_verifier){.machine = &p->machine,
                                  .scratch = c->scratch,
                                  .original = &p->source,
                                  .baseline = p->source.model};
    KILN_TRY(kiln_samples_open(&samples, &p->verifier.samples, err));
    kiln_describe_samples(p->verifier.samples, p->settings.seed, p->report);
    return p->recipe.plan ? kiln_replay_check_model(&p->recipe, p->report, err) : KILN_OK;
}

static kiln_status run_reference(pipeline *p, kiln_error *err)
{
    kiln_progress_enter(&p->progress, "reference", 0.05);
    bool is_exact = p->settings.policy.precision == KILN_PRECISION_FP32;
    kiln_judge_setup setup = {.path = p->source.path,
                              .model = p->source.model,
                              .samples = p->verifier.samples,
                              .metric = p->conversion->options.metric,
                              .generation_path = p->conversion->generation_path,
                              .budget = p->settings.budget,
                              .scratch = p->conversion->scratch,
                              .threads = p->machine.threads,
                              .meter = p->progress.meter,
                              .holds_answers = !p->conversion->options.metric &&
                                               p->conversion->options.max_error < 0,
                              .is_exact = is_exact,
                              .attempts = p->recipe.plan || is_exact ? 1 : KILN_MAX_PLANS};
    return kiln_judge_create(&setup, &p->verifier.judge, err);
}

/* A search is not worth its time if no result could be verified, unless the user will take one. */
static bool ends_unproven(pipeline *p)
{
    const char *doubt = kiln_judge_doubt(p->verifier.judge);
    if (!doubt || p->conversion->options.allow_unproven)
        return false;
    kiln_report_end_unproven(p->report, doubt);
    return true;
}

static kiln_status derive_probes(pipeline *p, kiln_error *err)
{
    kiln_progress_enter(&p->progress, "probes", 0.17);
    kiln_probe_setup setup = {.original = &p->source,
                              .judge = p->verifier.judge,
                              .samples = p->verifier.samples,
                              .input_shapes = p->conversion->options.input_shapes,
                              .budget = p->settings.budget,
                              .scratch = p->conversion->scratch,
                              .threads = p->machine.threads,
                              .for_tuning_too = !p->recipe.plan && p->settings.policy.precision !=
                                                                       KILN_PRECISION_FP32};
    KILN_TRY(kiln_probes_derive(&setup, &p->probes, err));
    p->verifier.probes = p->probes.held_out;
    return KILN_OK;
}

/* Repair spells the runtime's own ops with slower ones, which would flatter the result. */
static bool is_its_own_baseline(const pipeline *p)
{
    bool has_contrib_ops = false;
    KILN_EACH_NODE (node, p->source.model)
        has_contrib_ops |= strcmp(node->domain, KILN_CONTRIB_DOMAIN) == 0;
    return has_contrib_ops && !p->source.widened_from && p->machine.device == KILN_DEVICE_CPU &&
           kiln_targets[p->machine.target].runtime == KILN_RUNTIME_ONNXRUNTIME;
}

static kiln_status repair(pipeline *p, bool *is_sound, kiln_error *err)
{
    char *fault;
    if (p->settings.policy.precision != KILN_PRECISION_FP32)
        KILN_TRY(kiln_model_file_widen(&p->source, err));
    if (is_its_own_baseline(p))
        p->verifier.baseline = NULL;
    KILN_TRY(kiln_repair_and_check(p->source.model, &p->verifier, p->settings.budget, &p->progress,
                                   &fault, err));
    *is_sound = !fault;
    if (fault)
        kiln_report_reject(p->report, "%s", fault);
    free(fault);
    return KILN_OK;
}

static kiln_status fuse(pipeline *p, kiln_error *err)
{
    kiln_progress_enter(&p->progress, "fuse", 0.25);
    KILN_TRY(kiln_prepare(p->source.model, &p->settings, &p->prepared, err));
    p->prepared.widened_from = p->source.widened_from;
    return kiln_keep_named_nodes(&p->conversion->options, &p->prepared, p->report, err);
}

static kiln_status plan(pipeline *p, kiln_error *err)
{
    const kiln_language *language = kiln_judge_language(p->verifier.judge);
    p->settings.policy.generates_text = language != NULL;
    p->planning =
        (kiln_planning){.options = &p->conversion->options,
                        .settings = &p->settings,
                        .prepared = &p->prepared,
                        .judge = p->verifier.judge,
                        .samples = language ? kiln_language_texts(language) : p->verifier.samples,
                        .probes = p->probes.tuning,
                        .machine = &p->machine,
                        .progress = &p->progress};
    KILN_TRY(p->recipe.plan ? kiln_replay_plan(&p->planning, &p->recipe, p->report, &p->plans, err)
                            : kiln_plans_search(&p->planning, &p->plans, err));
    kiln_describe_search(&p->plans.proposal, p->prepared.fused, p->report);
    return KILN_OK;
}

static kiln_status write_recipe(pipeline *p, const kiln_converted *result, kiln_error *err)
{
    char *path = kiln_format("%s/" KILN_RESULT_RECIPE, p->conversion->results);
    kiln_status status =
        kiln_replay_save(&p->planning, &p->plans, result, &p->recipe, path, p->report, err);
    free(path);
    return status;
}

static kiln_status deliver(pipeline *p, kiln_error *err)
{
    kiln_delivery_input input = {.settings = &p->settings,
                                 .prepared = &p->prepared,
                                 .plans = &p->plans,
                                 .verifier = &p->verifier,
                                 .folder = p->conversion->results,
                                 .file_name = KILN_RESULT_MODEL,
                                 .progress = &p->progress,
                                 .arena = p->report->arena};
    kiln_converted result;
    kiln_status status = kiln_deliver_plans(&input, &result, err);
    bool is_kept = status == KILN_OK && result.verification.verdict != KILN_REJECTED;
    if (status == KILN_OK)
        kiln_describe_result(&result, p->prepared.fused, &p->plans, p->report);
    if (is_kept)
        status = write_recipe(p, &result, err);
    kiln_converted_free(&result, is_kept && status == KILN_OK);
    return status;
}

static kiln_status run_stages(pipeline *p, kiln_error *err)
{
    bool is_sound;
    KILN_TRY(import(p, err));
    KILN_TRY(run_reference(p, err));
    if (ends_unproven(p))
        return KILN_OK;
    KILN_TRY(derive_probes(p, err));
    KILN_TRY(repair(p, &is_sound, err));
    if (!is_sound)
        return KILN_OK;
    KILN_TRY(fuse(p, err));
    KILN_TRY(plan(p, err));
    if (p->plans.proposal.plan_count)
        KILN_TRY(deliver(p, err));
    if (p->report->verification.verdict == KILN_REJECTED &&
        !p->report->verification.converted.run_count)
        kiln_blame_optimiser(p->source.model, &p->verifier, p->report);
    return KILN_OK;
}

static kiln_status write_report(pipeline *p, kiln_error *err)
{
    kiln_progress_enter(&p->progress, "report", 1);
    char *path = kiln_format("%s/" KILN_RESULT_REPORT, p->conversion->results);
    kiln_buffer json = {0};
    kiln_report_print_json(p->report, &json);
    kiln_status status = kiln_file_write(path, kiln_buffer_bytes(&json), err);
    kiln_buffer_free(&json);
    free(path);
    return status;
}

/* The provider adds to the file, so it gets a copy among the results. */
static kiln_status copy_tuning(const char *from, const char *to, kiln_error *err)
{
    kiln_bytes known;
    KILN_TRY(kiln_file_map(from, &known, err));
    kiln_status status = kiln_file_write(to, known, err);
    kiln_file_unmap(&known);
    return status;
}

static kiln_status convert(pipeline *p, kiln_error *err)
{
    kiln_conversion *c = p->conversion;
    if (c->recipe_path) {
        KILN_TRY(kiln_recipe_read(c->recipe_path, &p->recipe, err));
        KILN_TRY(kiln_replay_settle(&p->recipe, &c->options, err));
    }
    KILN_TRY(kiln_machine_aim(&p->machine, c->options.target, c->options.device, err));
    KILN_TRY(kiln_settings_read(&c->options, &p->recipe, p->machine.device, c->samples_path != NULL,
                                &p->settings, err));
    if (p->machine.tuning_path && c->tuning_path)
        KILN_TRY(copy_tuning(c->tuning_path, p->machine.tuning_path, err));

    p->report = kiln_report_create(c->name, p->settings.policy.precision, p->settings.budget);
    p->progress = (kiln_progress){
        .listener = c->progress, c->context, p->report, c->meter, c->end_search_path};
    kiln_describe_machine(&p->machine, p->report);
    kiln_parts_job parts = {c, &p->machine, &p->settings, &p->progress, p->report};
    KILN_TRY(c->encoder_path ? kiln_parts_convert(&parts, err) : run_stages(p, err));
    return write_report(p, err);
}

kiln_status kiln_convert(const kiln_conversion *c, kiln_error *err)
{
    char *tuning_path =
        c->device == KILN_DEVICE_CUDA ? kiln_format("%s/" KILN_RESULT_TUNING, c->results) : NULL;
    int threads = c->options.threads ? c->options.threads : c->threads;
    kiln_conversion own = *c;
    pipeline p = {.conversion = &own,
                  .machine = {.device = c->device,
                              .device_index = c->device_index,
                              .threads = threads,
                              .tuning_path = tuning_path,
                              .autotune = c->options.autotune}};
    kiln_status status = convert(&p, err);

    kiln_report_destroy(p.report);
    kiln_plans_free(&p.plans);
    kiln_prepared_free(&p.prepared);
    kiln_probe_sets_free(&p.probes);
    kiln_judge_destroy(p.verifier.judge);
    kiln_samples_destroy(p.verifier.samples);
    kiln_model_file_close(&p.source);
    kiln_recipe_free(&p.recipe);
    free(tuning_path);
    return status;
}
