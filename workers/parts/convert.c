#include "workers/parts/convert.h"

#include <math.h>
#include <string.h>

#include "protocol/spec.h"
#include "verify/describe.h"
#include "verify/judge/state.h"
#include "workers/parts/part.h"
#include "workers/pipeline/describe.h"
#include "workers/pipeline/keep.h"
#include "workers/pipeline/replay.h"

/* Every step of a text shows the search something, and only its words show the verdict anything. */
enum { MOST_TUNING = 32 };

typedef struct {
    const kiln_parts_job *job;
    kiln_generation generation;
    kiln_part parts[KILN_PART_COUNT];
    kiln_text_reference reference;
    kiln_text_verifier verifier;
} pipeline;

static kiln_status check_options(const kiln_conversion *c, kiln_error *err)
{
    if (c->options.metric && strcmp(c->options.metric, "wer") != 0)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "an encoder with its decoder is judged by word error, so --metric can "
                         "only be wer, not '%s'",
                         c->options.metric);
    if (c->options.max_bytes > 0)
        return kiln_fail(err, KILN_ERR_USAGE, "--max-size is for a model of one file");
    if (!c->samples_path || !c->generation_path)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "an encoder with its decoder needs samples and generation settings");
    return KILN_OK;
}

static kiln_status import_part(const kiln_parts_job *job, kiln_part *part, const char *path,
                               kiln_error *err)
{
    part->report =
        kiln_report_create(part->role, job->settings->policy.precision, job->settings->budget);
    KILN_TRY(kiln_model_file_open(path, job->conversion->scratch, &part->source, err));
    KILN_TRY(kiln_model_file_measure(&part->source, err));
    kiln_describe_source(&part->source, part->report);
    KILN_TRY(kiln_model_file_make_runnable(&part->source, err));
    return part->recipe.plan ? kiln_replay_check_model(&part->recipe, part->report, err) : KILN_OK;
}

static kiln_status import(pipeline *p, kiln_error *err)
{
    const kiln_parts_job *job = p->job;
    const kiln_conversion *c = job->conversion;
    kiln_progress_enter(job->progress, "import", 0);
    KILN_TRY(kiln_generation_read(c->generation_path, &p->generation, err));
    if (!p->generation.start.count)
        return kiln_fail(err, KILN_ERR_INPUT, "the generation settings have no valid 'start'");
    if (c->recipe_path)
        KILN_TRY(kiln_parts_read_recipe(job, p->parts, err));
    for (kiln_part *part = p->parts; part < p->parts + KILN_PART_COUNT; part++) {
        if (import_part(job, part, part->index == KILN_ENCODER ? c->encoder_path : c->model_path,
                        err) != KILN_OK)
            return kiln_fail_within(err, "the %s", part->role);
        p->verifier.originals[part->index] = part->source.model;
    }

    kiln_part *encoder = &p->parts[KILN_ENCODER];
    kiln_samples_source samples = {.model = encoder->source.model,
                                   .path = c->samples_path,
                                   .input_shapes = c->options.input_shapes,
                                   .scratch = c->scratch,
                                   .seed = (uint64_t)job->settings->seed,
                                   .most_tuning = MOST_TUNING};
    KILN_TRY(kiln_samples_open(&samples, &encoder->samples, err));
    kiln_describe_samples(encoder->samples, job->settings->seed, job->report);
    return KILN_OK;
}

static void advance_reference(void *progress, double share)
{
    kiln_progress_enter(progress, "reference", 0.03 + 0.17 * share);
}

static kiln_status run_reference(pipeline *p, kiln_error *err)
{
    const kiln_parts_job *job = p->job;
    const kiln_model_file *encoder = &p->parts[KILN_ENCODER].source;
    const kiln_model_file *decoder = &p->parts[KILN_DECODER].source;
    bool is_exact = job->settings->policy.precision == KILN_PRECISION_FP32;
    kiln_generator original = {.generation = &p->generation};
    advance_reference(job->progress, 0);
    KILN_TRY(
        kiln_decoder_ports_read(decoder->model, true, p->generation.arena, &original.ports, err));
    p->reference = (kiln_text_reference){
        original, p->parts[KILN_ENCODER].samples, job->settings->budget,
        job->conversion->recipe_path || is_exact ? 1 : KILN_MAX_PLANS, .is_exact = is_exact};

    int threads = job->machine->threads;
    bool failed =
        kiln_judge_open_original(encoder->path, encoder->model, threads, &original.encoder, err) ||
        kiln_judge_open_original(decoder->path, decoder->model, threads, &original.decoder, err) ||
        kiln_text_reference_run(&p->reference, &original, job->conversion->scratch,
                                advance_reference, job->progress, err) ||
        kiln_text_probes_derive(&p->reference, &original, err);
    kiln_session_destroy(original.encoder);
    kiln_session_destroy(original.decoder);
    return failed ? err->status : KILN_OK;
}

static kiln_status prepare(const kiln_parts_job *job, kiln_part *part, kiln_error *err)
{
    const kiln_job_options *options = &job->conversion->options;
    kiln_progress_enter(job->progress, "repair", 0.2);
    KILN_TRY(kiln_repair(part->source.model, kiln_evaluate_constants, err));
    kiln_model_release_pages(part->source.model);
    kiln_progress_enter(job->progress, "fuse", 0.25);
    KILN_TRY(kiln_prepare(part->source.model, job->settings, &part->prepared, err));
    part->planning = (kiln_planning){.options = options,
                                     .settings = job->settings,
                                     .prepared = &part->prepared,
                                     .samples = part->samples,
                                     .machine = job->machine,
                                     .progress = job->progress};
    return kiln_keep_named_nodes(options, &part->prepared, part->report, err);
}

/* The parts' shifts are independent, so their squares add. The decoder may use what the encoder
 * leaves of its half. */
static kiln_status plan(pipeline *p, kiln_error *err)
{
    double share = M_SQRT1_2;
    for (kiln_part *part = p->parts; part < p->parts + KILN_PART_COUNT; part++) {
        if (part->recipe.plan
                ? kiln_replay_plan(&part->planning, &part->recipe, part->report, &part->plans, err)
                : kiln_part_search(part, &p->verifier, share, err))
            return kiln_fail_within(err, "the %s", part->role);
        double used = part->error / kiln_text_allowed_error(&p->reference);
        share = sqrt(fmax(1 - used * used, 0.5));
    }
    return KILN_OK;
}

static kiln_status run_stages(pipeline *p, kiln_error *err)
{
    const kiln_parts_job *job = p->job;
    kiln_part *encoder = &p->parts[KILN_ENCODER], *decoder = &p->parts[KILN_DECODER];
    KILN_TRY(check_options(job->conversion, err));
    KILN_TRY(import(p, err));
    KILN_TRY(run_reference(p, err));
    if (p->reference.doubt && !job->conversion->options.allow_unproven) {
        kiln_report_end_unproven(job->report, p->reference.doubt);
        return KILN_OK;
    }
    KILN_TRY(kiln_text_reference_decoder_samples(&p->reference, job->conversion->scratch,
                                                 &decoder->samples, err));
    KILN_TRY(prepare(job, encoder, err));
    KILN_TRY(prepare(job, decoder, err));
    KILN_TRY(plan(p, err));
    if (!encoder->plans.proposal.reason || !decoder->plans.proposal.reason)
        return kiln_parts_deliver(job, &p->verifier, p->parts, err);
    kiln_report_reject(job->report, "%s", decoder->plans.proposal.reason);
    return KILN_OK;
}

static void free_part(kiln_part *part)
{
    kiln_converted_free(&part->result, false);
    kiln_report_destroy(part->report);
    kiln_plans_free(&part->plans);
    kiln_prepared_free(&part->prepared);
    kiln_samples_destroy(part->samples);
    kiln_model_file_close(&part->source);
    kiln_recipe_free(&part->recipe);
}

kiln_status kiln_parts_convert(const kiln_parts_job *job, kiln_error *err)
{
    pipeline p = {.job = job,
                  .parts = {{KILN_ENCODER, "encoder", .file_name = KILN_OUTCOME_ENCODER},
                            {KILN_DECODER, "decoder", .file_name = KILN_OUTCOME_DECODER}},
                  .verifier = {&p.reference, job->machine, .scratch = job->conversion->scratch}};
    kiln_status status = run_stages(&p, err);
    if (status == KILN_OK)
        kiln_parts_describe(p.parts, job->report);
    kiln_text_reference_free(&p.reference);
    for (size_t i = 0; i < KILN_PART_COUNT; i++)
        free_part(&p.parts[i]);
    kiln_generation_free(&p.generation);
    return status;
}
