#include "verify/generation/verifier.h"

#include <math.h>
#include <string.h>

#include "passes/float/rounding.h"
#include "passes/targets/target.h"
#include "verify/generation/timing.h"
#include "verify/judge/state.h"
#include "verify/probes.h"
#include "verify/target.h"

/* A model with more of the error that another sample's text would have is of little use. */
#define BLIND_SHARE 0.4

static const double least_timing_s = 1.5, most_timing_s = 10;

typedef enum { FUSED, PORTABLE, ROUNDED } run_kind;

typedef struct {
    const char *name, *phrase;
    kiln_moments moments; /* Of each sample's edits and words. */
    double error, bound;
    kiln_output_score score;
    kiln_transcript worst[KILN_WORST_SAMPLES];
} scored_run;

typedef struct {
    const kiln_text_verifier *verifier;
    const kiln_text_reference *reference;
    kiln_model_file files[KILN_PART_COUNT];
    kiln_verification *result;
    kiln_arena *arena;
    size_t run_count;
    scored_run runs[ROUNDED + 1];
} trial;

static kiln_session **session_of(kiln_generator *generator, int part)
{
    return part == KILN_ENCODER ? &generator->encoder : &generator->decoder;
}

static void close_sessions(kiln_generator *generator)
{
    kiln_session_destroy(generator->encoder);
    kiln_session_destroy(generator->decoder);
}

static void note_if_worst(scored_run *run, size_t sample, double error,
                          const kiln_transcript *transcript)
{
    kiln_output_score *score = &run->score;
    size_t at = KILN_MIN(score->worst_count, (size_t)KILN_WORST_SAMPLES - 1);
    if (error <= score->worst[at].error)
        return;
    score->worst_count = at + 1;
    for (; at && score->worst[at - 1].error < error; at--)
        score->worst[at] = score->worst[at - 1], run->worst[at] = run->worst[at - 1];
    score->worst[at].sample = sample, score->worst[at].error = error;
    run->worst[at] = *transcript;
}

/* `*steps` counts the decoder's runs. */
static kiln_status decode_held_out(trial *t, const kiln_generator *generator, scored_run *run,
                                   uint64_t *steps, kiln_error *err)
{
    const kiln_text_reference *reference = t->reference;
    KILN_EACH (sample, reference->held_out) {
        kiln_feed context;
        kiln_transcript got;
        bool failed =
            kiln_text_reference_encode(reference, generator->encoder, *sample, &context, err) ||
            kiln_transcribe(generator, &context, t->arena, &got, err);
        kiln_feed_free(&context);
        if (failed)
            return kiln_fail_within(err, "sample %zu", *sample);
        kiln_word_errors found =
            kiln_transcripts_compare(generator->generation, &reference->transcripts[*sample], &got);
        kiln_moments_add(&run->moments, found.edits, found.words);
        note_if_worst(run, *sample, found.edits / fmax(found.words, 1), &got);
        *steps += got.steps.count;
    }
    run->error = run->moments.a / fmax(run->moments.b, 1);
    run->bound =
        reference->is_exact && run->error == 0
            ? 0
            : kiln_word_error_bound(&run->moments, reference->burst, kiln_text_risk(reference));
    return KILN_OK;
}

/* A few texts hold too few words to count, so a probe is scored by its logits. */
static void score_probe(trial *t, const kiln_generator *generator, const char *run, size_t index)
{
    const kiln_text_probe *probe = &t->reference->probes.items[index];
    kiln_verification *result = t->result;
    kiln_logit_shifts shifts = {.near_lead = t->reference->near_lead};
    kiln_feed context;
    kiln_error fault;
    bool failed =
        kiln_encode(generator->encoder, &probe->inputs, &context, &fault) ||
        (context.tensors->dims[0] != probe->inputs.tensors->dims[0] &&
         kiln_fail(&fault, KILN_ERR_RUNTIME, "the encoder gives a batch of another size")) ||
        kiln_force_by_steps(generator, &context, probe->transcripts, SIZE_MAX, &shifts, &fault);
    kiln_feed_free(&context);

    double error = failed ? INFINITY : kiln_text_expected_error(t->reference, &shifts);
    kiln_report_probe row = {
        kiln_arena_strdup(result->arena, probe->name), run,
        failed
            ? kiln_arena_format(result->arena, "it does not run: %.400s", fault.message)
            : kiln_arena_format(result->arena, "its logits would change %.3g of the words", error),
        error <= KILN_PROBE_ALLOWANCE * t->reference->budget, error};
    if (index == result->probes.count)
        KILN_ARENA_PUSH(result->arena, result->probes, row);
    else if (row.error > result->probes.items[index].error)
        result->probes.items[index] = row;
}

/* In one run of the graph, which takes one branch of each If. */
static uint64_t least_kernel_calls(const kiln_graph *graph, const kiln_session *session,
                                   kiln_device device)
{
    uint64_t total = 0;
    for (const kiln_node *node = graph->first; node; node = node->next) {
        unsigned calls;
        uint64_t least = UINT64_MAX;
        if (kiln_node_has_kernel(node, device) && kiln_node_output(node, 0))
            total += kiln_session_find_claim(session, kiln_node_output(node, 0)->name, &calls)
                         ? calls
                         : 1;
        KILN_EACH (attribute, node->attributes) {
            uint64_t own = attribute->graph && kiln_node_is(node, "If")
                               ? least_kernel_calls(attribute->graph, session, device)
                               : UINT64_MAX;
            least = KILN_MIN(least, own);
        }
        total += least == UINT64_MAX ? 0 : least;
    }
    return total;
}

static kiln_status count_kernels(const trial *t, kiln_generator *generator, uint64_t steps,
                                 kiln_report_run *row, kiln_error *err)
{
    uint64_t runs[] = {t->reference->held_out.count, steps};
    row->uses_provider = true;
    for (int part = 0; part < KILN_PART_COUNT; part++) {
        const kiln_session *session = *session_of(generator, part);
        uint64_t calls = kiln_session_kernel_calls(session);
        uint64_t expected = runs[part] * least_kernel_calls(t->files[part].model->graph, session,
                                                            t->verifier->machine->device);
        if (calls < expected)
            return kiln_fail(err, KILN_ERR_INTERNAL,
                             "Kiln's provider ran %llu kernels where %llu were expected, so the "
                             "runtime fell back and the kernels are unverified",
                             (unsigned long long)calls, (unsigned long long)expected);
        row->kernel_calls += calls, row->expected_kernel_calls += expected;
    }
    return KILN_OK;
}

static kiln_status score_run(trial *t, run_kind kind, kiln_generator *generator, kiln_error *err)
{
    scored_run *run = &t->runs[t->run_count];
    kiln_verification *result = t->result;
    uint64_t steps = 0;
    KILN_TRY(decode_held_out(t, generator, run, &steps, err));
    kiln_report_run row = {run->name,
                           kiln_arena_format(result->arena, "%.0f of %.0f words differ",
                                             run->moments.a, run->moments.b),
                           .passed = run->error <= t->reference->budget, .error = run->error};
    if (kind == FUSED)
        KILN_TRY(count_kernels(t, generator, steps, &row, err));
    KILN_ARENA_PUSH(result->arena, result->runs, row);
    t->run_count++;
    for (size_t i = 0; row.passed && i < t->reference->probes.count; i++)
        score_probe(t, generator, run->name, i);
    return KILN_OK;
}

static kiln_status open_files(const char *const *paths, kiln_executor executor,
                              const kiln_machine *machine, kiln_generator *generator,
                              kiln_error *err)
{
    for (int part = 0; part < KILN_PART_COUNT; part++)
        KILN_TRY(
            kiln_session_open(paths[part], executor, machine, session_of(generator, part), err));
    return KILN_OK;
}

/* Opens nothing unless a part computes 16-bit tensors. */
static kiln_status open_rounded(const trial *t, kiln_generator *generator, kiln_error *err)
{
    kiln_model *models[KILN_PART_COUNT] = {0};
    bool failed = false, is_needed = false;
    for (int part = 0; part < KILN_PART_COUNT && !failed; part++) {
        bool needs_it = false;
        models[part] = kiln_model_clone(t->files[part].model);
        failed = kiln_model_make_rounding_explicit(models[part], &needs_it, err);
        is_needed |= needs_it;
    }
    for (int part = 0; part < KILN_PART_COUNT; part++) {
        failed = failed || (is_needed && kiln_session_open_model(models[part], KILN_EXECUTOR_STOCK,
                                                                 t->verifier->machine,
                                                                 session_of(generator, part), err));
        kiln_model_destroy(models[part]);
    }
    return failed ? err->status : KILN_OK;
}

static kiln_status make_run(trial *t, run_kind kind, const char *const *paths, kiln_error *err)
{
    const kiln_machine *machine = t->verifier->machine;
    const kiln_runtime_row *runtime = kiln_target_runtime(machine->target);
    const char *const names[][2] = {
        [FUSED] = {"fused", "through Kiln's provider"},
        [PORTABLE] = {runtime->run, runtime->phrase},
        [ROUNDED] = {"rounded", "with its 16-bit tensors really rounded"}};
    t->runs[t->run_count] =
        (scored_run){names[kind][0], .phrase = names[kind][1],
                     .score = kiln_output_score_blank("text", "wer", "words, decoded in full")};
    kiln_generator generator = t->reference->generator;
    kiln_executor executor = kind == FUSED ? KILN_EXECUTOR_PROVIDER : runtime->executor;
    kiln_status status = kind == ROUNDED ? open_rounded(t, &generator, err)
                                         : open_files(paths, executor, machine, &generator, err);
    if (status == KILN_OK && generator.decoder)
        status = score_run(t, kind, &generator, err);
    close_sessions(&generator);
    return status == KILN_OK ? KILN_OK
                             : kiln_fail_within(err, "it does not run %s", names[kind][1]);
}

static kiln_status make_runs(trial *t, const char *const *paths, kiln_error *err)
{
    const kiln_machine *machine = t->verifier->machine;
    const kiln_dialect *dialect = kiln_dialect_of(machine->target);
    for (int part = 0; part < KILN_PART_COUNT; part++) {
        kiln_model_file *file = &t->files[part];
        if (kiln_model_file_open(paths[part], t->verifier->scratch, file, err) ||
            kiln_model_check_interface(t->verifier->originals[part], file->model, err) ||
            (dialect->check && dialect->check(file->model, err)))
            return kiln_fail_within(err, "in the %s", part == KILN_ENCODER ? "encoder" : "decoder");
    }
    run_kind kind = kiln_targets[machine->target].has_provider ? FUSED : PORTABLE;
    for (bool passes = true; kind <= ROUNDED && passes; kind++) {
        KILN_TRY(make_run(t, kind, paths, err));
        passes = t->runs[t->run_count - 1].error <= t->reference->budget;
    }
    return KILN_OK;
}

static const char *spell(const trial *t, const kiln_transcript *transcript)
{
    kiln_buffer text = {0};
    kiln_transcript_spell(t->reference->generator.generation, transcript, &text);
    const char *start = kiln_buffer_text(&text);
    const char *kept = kiln_arena_strdup(t->result->arena, start + strspn(start, " "));
    kiln_buffer_free(&text);
    return kept;
}

static void describe_output(const trial *t, const scored_run *run, double bound,
                            kiln_text_verdict *verdict)
{
    kiln_output_score score = run->score;
    double spread = 1.96 * sqrt(kiln_moments_relative_variance(&run->moments));
    score.error = (kiln_estimate){run->error, run->error * exp(-spread),
                                  kiln_word_error_bound(&run->moments, t->reference->burst, 0.025)};
    score.bound = bound;
    KILN_ARENA_PUSH(t->result->arena, t->result->outputs, (kiln_report_output){score, run->name});
    for (size_t i = 0; i < score.worst_count; i++) {
        size_t sample = score.worst[i].sample;
        KILN_ARENA_PUSH(t->result->arena, verdict->worst,
                        (kiln_text_pair){sample, spell(t, &t->reference->transcripts[sample]),
                                         spell(t, &run->worst[i])});
    }
}

/* Why being within the budget does not prove these files, as a clause; or NULL. */
static const char *find_doubt(const trial *t, double error, double bound)
{
    const kiln_text_reference *reference = t->reference;
    if (reference->doubt)
        return reference->doubt;
    if (error > BLIND_SHARE * reference->blind_error)
        return kiln_arena_format(
            t->arena,
            "the texts vary too little for that budget: another sample's would "
            "score %.3g; give more varied samples, or lower --max-error",
            reference->blind_error);
    if (bound > reference->budget) {
        size_t needed = kiln_text_samples_needed(reference, error);
        return kiln_arena_format(
            t->arena, "the held-out samples cannot rule out a word error of %.3g; %s", bound,
            needed ? kiln_arena_format(t->arena, "give about %zu samples in all", needed)
                   : "raise --max-error");
    }
    KILN_EACH (probe, t->result->probes)
        if (!probe->passed)
            return kiln_arena_format(t->arena,
                                     "on the probe '%s', %s; add such inputs to the samples",
                                     probe->name, probe->reason);
    return NULL;
}

static void conclude(const trial *t, kiln_text_verdict *verdict)
{
    const scored_run *worst = t->runs;
    double bound = 0, budget = t->reference->budget;
    for (const scored_run *run = t->runs; run < t->runs + t->run_count; run++) {
        worst = run->error > worst->error ? run : worst;
        bound = fmax(bound, run->bound);
    }
    kiln_verification *result = t->result;
    const char *doubt = find_doubt(t, worst->error, bound);
    const char *finding = kiln_arena_format(t->arena, "%.0f of the original's %.0f words differ",
                                            worst->moments.a, worst->moments.b);
    result->error = worst->error;
    result->covers =
        "Greedy decoding of inputs like the samples, under the model's own rules. Beam "
        "search and sampling were not run.";
    if (t->reference->stuck_count)
        result->covers = kiln_arena_format(
            result->arena,
            "%s Nor does it cover inputs on which the original repeats itself without end, as on "
            "%zu of the samples.",
            result->covers, t->reference->stuck_count);
    describe_output(t, worst, bound, verdict);
    if (worst->error > budget)
        kiln_verification_decide(result, KILN_REJECTED, "Over the budget of %g %s: %s.", budget,
                                 worst->phrase, finding);
    else if (doubt)
        kiln_verification_decide(result, KILN_UNPROVEN, "Within the budget of %g (%s), but %s.",
                                 budget, finding, doubt);
    else
        kiln_verification_decide(
            result, KILN_VERIFIED,
            "Within the budget of %g on %.0f held-out samples, with 95%% confidence: %s.", budget,
            worst->moments.count, finding);
}

kiln_status kiln_text_verify(const kiln_text_verifier *verifier,
                             const char *const paths[KILN_PART_COUNT], kiln_text_verdict *verdict,
                             kiln_error *err)
{
    trial t = {verifier, verifier->reference, .result = &verdict->verification,
               .arena = kiln_arena_create()};
    kiln_status status = make_runs(&t, paths, err);
    if (status == KILN_OK)
        conclude(&t, verdict);
    if (status == KILN_ERR_RUNTIME || status == KILN_ERR_INPUT) {
        kiln_verification_decide(t.result, KILN_REJECTED,
                                 "The result cannot replace the original: %s", err->message);
        status = KILN_OK;
    }
    for (int part = 0; part < KILN_PART_COUNT; part++)
        kiln_model_file_close(&t.files[part]);
    kiln_arena_destroy(t.arena);
    return status;
}

kiln_status kiln_text_time(const kiln_text_verifier *verifier,
                           const char *const paths[KILN_PART_COUNT], double speedup_in_question,
                           kiln_verification *result, kiln_error *err)
{
    enum { BASELINE, CONVERTED, STOCK };
    const kiln_machine *machine = verifier->machine;
    const kiln_generator blank = verifier->reference->generator;
    kiln_generator generators[] = {blank, blank, blank};
    kiln_latency latencies[KILN_COUNT(generators)] = {0};
    size_t last = kiln_targets[machine->target].has_provider ? STOCK : CONVERTED;
    bool failed = false;
    for (int part = 0; part < KILN_PART_COUNT && !failed; part++)
        failed = kiln_session_open_model(verifier->originals[part], kiln_baseline_executor(machine),
                                         machine, session_of(&generators[BASELINE], part), err);
    failed =
        failed ||
        open_files(paths, kiln_result_executor(machine), machine, &generators[CONVERTED], err) ||
        (last == STOCK &&
         open_files(paths, KILN_EXECUTOR_STOCK, machine, &generators[STOCK], err)) ||
        kiln_time_generators(verifier->reference, generators, last + 1, SIZE_MAX, machine,
                             (kiln_contest){least_timing_s, most_timing_s, speedup_in_question},
                             latencies, err);
    result->fp32 = latencies[BASELINE];
    result->converted = latencies[CONVERTED];
    result->stock = latencies[last];
    for (size_t i = 0; i < KILN_COUNT(generators); i++)
        close_sessions(&generators[i]);
    return failed ? kiln_fail_within(err, "the models could not be timed") : KILN_OK;
}
