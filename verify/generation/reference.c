#include "verify/generation/reference.h"

#include <math.h>

#include "verify/quantile.h"

enum { LEAST_DETOURS = 24, LEAST_WINDOW = 12, MOST_SAMPLES_NEEDED = 100000 };

/* The chance that an error over its budget is verified. */
#define RISK 0.05

/* Leads are taken to be even up to the first of these quantiles. Shifts are read up to the second,
 * since a model that is sure has other rivals than one that is not. */
#define WINDOW_SHARE 0.1
#define NEAR_SHARE 0.5

/* Where nothing can be proved, the search only keeps this far inside the budget. */
#define UNPROVEN_HEADROOM 1.15

typedef struct {
    kiln_text_reference *reference;
    const kiln_generator *original;
    kiln_moments detours; /* Of the edits that each brought. */
} recorder;

kiln_status kiln_text_reference_encode(const kiln_text_reference *reference, kiln_session *encoder,
                                       size_t sample, kiln_feed *context, kiln_error *err)
{
    kiln_feed inputs;
    *context = (kiln_feed){0};
    kiln_status status = kiln_samples_read(reference->samples, sample, &inputs, err);
    if (status == KILN_OK)
        status = kiln_encode(encoder, &inputs, context, err);
    kiln_feed_free(&inputs);
    if (status == KILN_OK && context->tensors->dims[0] != 1)
        return kiln_fail(err, KILN_ERR_INPUT, "it is a batch; give one text or clip in each");
    return status;
}

/* The step with the least lead over `above`, or the count of steps. */
static size_t closest_step(const kiln_transcript *transcript, float above)
{
    size_t found = transcript->steps.count;
    float least = INFINITY;
    for (size_t i = 0; i < transcript->steps.count; i++)
        if (transcript->steps.items[i].lead > above && transcript->steps.items[i].lead < least)
            found = i, least = transcript->steps.items[i].lead;
    return found;
}

/* What a changed token costs shows in the original itself, when it is made to change one. */
static kiln_status take_detours(recorder *r, const kiln_feed *context,
                                const kiln_transcript *transcript, kiln_error *err)
{
    size_t tuning = kiln_samples_describe(r->reference->samples)->tuning.count;
    float lead = -1;
    for (size_t i = 0, step; i < KILN_CEIL_DIV(LEAST_DETOURS, tuning) &&
                             (step = closest_step(transcript, lead)) < transcript->steps.count;
         i++) {
        kiln_transcript detour;
        KILN_TRY(kiln_transcribe_detour(r->original, context, transcript, step, r->reference->arena,
                                        &detour, err));
        kiln_word_errors cost =
            kiln_transcripts_compare(r->original->generation, transcript, &detour);
        kiln_moments_add(&r->detours, fmin(cost.edits, fmax(cost.words, 1)), 1);
        lead = transcript->steps.items[step].lead;
    }
    return KILN_OK;
}

static kiln_status record(recorder *r, size_t sample, bool is_for_tuning, kiln_error *err)
{
    kiln_text_reference *reference = r->reference;
    kiln_transcript *transcript = &reference->transcripts[sample];
    kiln_feed context;
    bool failed =
        kiln_text_reference_encode(reference, r->original->encoder, sample, &context, err) ||
        kiln_transcribe(r->original, &context, reference->arena, transcript, err) ||
        (is_for_tuning && !kiln_transcript_is_stuck(r->original->generation, transcript) &&
         take_detours(r, &context, transcript, err));
    for (size_t i = 0; is_for_tuning && !failed && i < context.count; i++)
        failed =
            kiln_spool_add(reference->contexts, sample, context.names[i], &context.tensors[i], err);
    kiln_feed_free(&context);
    if (failed && err->status == KILN_ERR_RUNTIME)
        err->status = KILN_ERR_INPUT;
    return failed ? kiln_fail_within(err, "the model does not run on sample %zu", sample) : KILN_OK;
}

static double count_words(const kiln_text_reference *reference, const kiln_transcript *transcript)
{
    return kiln_transcripts_compare(reference->generator.generation, transcript,
                                    &(kiln_transcript){0})
        .words;
}

/* If that would leave under half of them, they all stay, and prove nothing. */
static kiln_sample_set leave_out_stuck(kiln_text_reference *reference, kiln_sample_set set)
{
    KILN_VECTOR(size_t) kept = {0};
    KILN_EACH (sample, set)
        if (!kiln_transcript_is_stuck(reference->generator.generation,
                                      &reference->transcripts[*sample]))
            KILN_ARENA_PUSH(reference->arena, kept, *sample);
    if (2 * kept.count < set.count) {
        reference->doubt = "the original repeats itself without end on most samples; check that "
                           "they suit the model";
        return set;
    }
    reference->stuck_count += set.count - kept.count;
    return (kiln_sample_set){kept.items, kept.count};
}

static void choose_typical(kiln_text_reference *reference, kiln_sample_set tuning)
{
    double *lengths = kiln_arena_alloc(reference->arena, tuning.count, sizeof *lengths);
    for (size_t i = 0; i < tuning.count; i++)
        lengths[i] = (double)reference->transcripts[tuning.items[i]].steps.count;
    double median = kiln_quantile(lengths, tuning.count, 0.5);
    KILN_EACH (sample, tuning)
        if ((double)reference->transcripts[*sample].steps.count == median)
            reference->typical = &reference->transcripts[*sample];
}

/* Half of the shifts go against the best token, and change it if they are over its lead. */
static void survey_tuning(const recorder *r, kiln_sample_set tuning)
{
    kiln_text_reference *reference = r->reference;
    KILN_VECTOR(double) leads = {0};
    double words = 0;
    KILN_EACH (sample, tuning) {
        words += count_words(reference, &reference->transcripts[*sample]);
        KILN_EACH (step, reference->transcripts[*sample].steps)
            if (step->count > 1)
                KILN_ARENA_PUSH(reference->arena, leads, step->lead);
    }
    double cost = fmax(r->detours.a / fmax(r->detours.count, 1), 1);
    reference->burst = r->detours.a > 0 ? r->detours.aa / r->detours.a : 1;
    if (!leads.count)
        return;
    reference->near_lead = kiln_quantile(leads.items, leads.count, NEAR_SHARE);
    size_t window =
        KILN_MIN(KILN_MAX((size_t)(WINDOW_SHARE * (double)leads.count), LEAST_WINDOW), leads.count);
    double density = (double)window / fmax(leads.items[window - 1], 1e-6);
    reference->error_per_shift = density / 2 * cost / fmax(words, 1);
}

static const char *find_doubt(const kiln_text_reference *reference, size_t held_out)
{
    if (held_out < KILN_MIN_HELD_OUT)
        return kiln_arena_format(
            reference->arena, "only %zu distinct samples are held out; give 64 or more", held_out);
    if (!reference->held_out_words || reference->blind_error == 0)
        return "the original writes nothing, or the same, for every held-out sample; give more "
               "varied samples";
    if (reference->is_exact || kiln_text_forecast(reference, 0) <= reference->budget)
        return NULL;
    return kiln_arena_format(
        reference->arena,
        "the %.0f words of %zu held-out samples cannot show a word error under %g, even if none "
        "changes; give about %zu samples in all",
        reference->held_out_words, held_out, reference->budget,
        kiln_text_samples_needed(reference, reference->budget / 4));
}

static void survey_held_out(kiln_text_reference *reference, kiln_sample_set set)
{
    double edits = 0;
    for (size_t i = 0; i < set.count; i++) {
        kiln_word_errors blind = kiln_transcripts_compare(
            reference->generator.generation, &reference->transcripts[set.items[i]],
            &reference->transcripts[set.items[(i + 1) % set.count]]);
        edits += blind.edits, reference->held_out_words += blind.words;
    }
    reference->blind_error = edits / fmax(reference->held_out_words, 1);
    if (!reference->doubt)
        reference->doubt = find_doubt(reference, set.count);
}

kiln_status kiln_text_reference_run(kiln_text_reference *reference, const kiln_generator *original,
                                    const char *scratch, void (*progress)(void *, double),
                                    void *context, kiln_error *err)
{
    const kiln_samples_info *info = kiln_samples_describe(reference->samples);
    recorder r = {reference, .original = original};
    reference->arena = kiln_arena_create();
    reference->transcripts =
        kiln_arena_alloc(reference->arena, info->count, sizeof *reference->transcripts);
    KILN_TRY(kiln_spool_create(scratch, &reference->contexts, err));
    size_t tuning = info->tuning.count, count = tuning + info->held_out.count;
    for (size_t i = 0; i < count; i++) {
        progress(context, (double)i / (double)count);
        KILN_TRY(record(&r, i < tuning ? info->tuning.items[i] : info->held_out.items[i - tuning],
                        i < tuning, err));
    }
    reference->tuning = leave_out_stuck(reference, info->tuning);
    reference->held_out = leave_out_stuck(reference, info->held_out);
    choose_typical(reference, reference->tuning);
    survey_tuning(&r, reference->tuning);
    survey_held_out(reference, reference->held_out);
    return KILN_OK;
}

void kiln_text_reference_free(kiln_text_reference *reference)
{
    KILN_EACH (probe, reference->probes)
        kiln_feed_free(&probe->inputs);
    kiln_spool_destroy(reference->contexts);
    kiln_arena_destroy(reference->arena);
    *reference = (kiln_text_reference){0};
}

static kiln_status add_decoder_sample(const kiln_text_reference *reference, size_t sample,
                                      kiln_samples *samples, kiln_error *err)
{
    kiln_feed context;
    kiln_decoding decoding = {reference->generator.ports, NULL, &context, .batch = 1};
    kiln_tokens tokens =
        kiln_transcript_inputs(reference->generator.generation, &reference->transcripts[sample]);
    bool failed = kiln_spool_read(reference->contexts, sample, &context, err) ||
                  kiln_decoding_prepare(&decoding, tokens.items, tokens.count, err) ||
                  kiln_samples_add_derived(samples, &decoding.inputs, err);
    free(tokens.items);
    kiln_decoding_free(&decoding);
    kiln_feed_free(&context);
    return failed ? err->status : KILN_OK;
}

kiln_status kiln_text_reference_decoder_samples(const kiln_text_reference *reference,
                                                const char *scratch, kiln_samples **samples,
                                                kiln_error *err)
{
    KILN_TRY(kiln_samples_derive(reference->samples, scratch, samples, err));
    KILN_EACH (sample, kiln_samples_describe(reference->samples)->tuning)
        KILN_TRY(add_decoder_sample(reference, *sample, *samples, err));
    return KILN_OK;
}

double kiln_text_risk(const kiln_text_reference *reference)
{
    return RISK / (double)KILN_MAX(reference->attempts, 1);
}

double kiln_text_expected_error(const kiln_text_reference *reference,
                                const kiln_logit_shifts *shifts)
{
    if (!isfinite(shifts->squares))
        return INFINITY;
    double shift = shifts->near_count ? shifts->near_sum / shifts->near_count
                                      : sqrt(M_2_PI * shifts->squares / fmax(shifts->count, 1));
    return reference->error_per_shift * shift;
}

double kiln_text_forecast(const kiln_text_reference *reference, double error)
{
    return kiln_word_error_forecast(error, reference->held_out_words, reference->burst,
                                    kiln_text_risk(reference));
}

double kiln_text_allowed_error(const kiln_text_reference *reference)
{
    if (reference->doubt || reference->is_exact)
        return reference->budget / UNPROVEN_HEADROOM;
    double low = 0, high = reference->budget;
    for (int i = 0; i < 32; i++) {
        double middle = (low + high) / 2;
        *(kiln_text_forecast(reference, middle) <= reference->budget ? &low : &high) = middle;
    }
    return low;
}

size_t kiln_text_samples_needed(const kiln_text_reference *reference, double error)
{
    const kiln_samples_info *info = kiln_samples_describe(reference->samples);
    double each = reference->held_out_words / (double)info->held_out.count;
    for (size_t all = 16; all < MOST_SAMPLES_NEEDED; all += all % 3 ? all / 2 : all / 3) {
        double words = each * (double)kiln_samples_held_out_of(reference->samples, all);
        if (all > info->distinct_count &&
            kiln_word_error_forecast(error, words, reference->burst, kiln_text_risk(reference)) <=
                reference->budget)
            return all;
    }
    return 0;
}
