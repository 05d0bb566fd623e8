/* The reference, and scores against it. */
#include <stdio.h>
#include <string.h>

#include "verify/judge/state.h"
#include "verify/language/state.h"
#include "verify/quantile.h"

/* A candidate has shown something only if it does this much better than one blind to its input. */
static const double blind_share = 0.4;

/* Where nothing can be proved, the search only keeps this far inside the budget. */
static const double unproven_headroom = 1.15;

bool kiln_model_is_decoder(const kiln_model *model)
{
    kiln_arena *arena = kiln_arena_create();
    const kiln_decoder_ports *ports;
    bool is_decoder =
        kiln_decoder_ports_read(model, false, arena, &ports, &(kiln_error){0}) == KILN_OK &&
        kiln_decoder_has_cache(ports);
    kiln_arena_destroy(arena);
    return is_decoder;
}

static kiln_status record_text(kiln_language *l, kiln_session *original, size_t sample,
                               kiln_error *err)
{
    kiln_language_text *text = &l->texts[sample];
    size_t length = text->tokens.count;
    if (text->passage.tokens)
        return KILN_OK;
    text->passage =
        (kiln_passage){text->tokens.items, 1, length, length, .first_scored = l->shared_length};
    if (kiln_passage_record(l, original, &text->passage, err) != KILN_OK)
        return kiln_fail_within(err, "sample %zu", sample);
    return KILN_OK;
}

static kiln_status record_texts(kiln_language *l, kiln_session *original, kiln_error *err)
{
    kiln_sample_set first = kiln_samples_describe(l->samples)->held_out;
    kiln_sample_set second = kiln_samples_describe(l->samples)->tuning;
    kiln_meter_loop loop = kiln_meter_begin(l->meter, first.count + second.count);
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < loop.count; i++) {
        kiln_meter_count(&loop, i, "text");
        status = record_text(l, original,
                             i < first.count ? first.items[i] : second.items[i - first.count], err);
    }
    kiln_meter_end(&loop);
    return status;
}

static kiln_status write_tuning_texts(kiln_language *l, const char *scratch, kiln_error *err)
{
    KILN_TRY(kiln_samples_derive(l->samples, scratch, &l->tuning_texts, err));
    KILN_EACH (sample, kiln_samples_describe(l->samples)->tuning) {
        const kiln_tokens *tokens = &l->texts[*sample].tokens;
        kiln_decoding decoding = {.ports = l->ports, .batch = 1};
        bool failed = kiln_decoding_prepare(&decoding, tokens->items, tokens->count, err) ||
                      kiln_samples_add_derived(l->tuning_texts, &decoding.inputs, err);
        kiln_decoding_free(&decoding);
        if (failed)
            return err->status;
    }
    return KILN_OK;
}

static const char *find_doubt(kiln_language *l)
{
    const char *doubt = kiln_samples_doubt(l->samples, l->arena);
    if (!doubt && l->blind.count && !(l->blind.a / l->blind.b > 1e-9))
        return "the reference is constant: it predicts the same after every token";
    return doubt;
}

static kiln_status run_reference(kiln_language *l, const kiln_judge_setup *setup, kiln_error *err)
{
    kiln_session *original = NULL;
    kiln_model_release_pages(setup->model);
    KILN_TRY(kiln_judge_open_original(setup->path, setup->model, setup->threads, &original, err));
    bool failed = kiln_language_continue_prompts(l, original, err) ||
                  record_texts(l, original, err) || kiln_language_derive_probes(l, original, err);
    kiln_session_destroy(original);
    if (failed && err->status == KILN_ERR_RUNTIME) {
        kiln_fail_within(err, "the model does not run on the samples");
        err->status = KILN_ERR_INPUT;
    }
    return failed ? err->status : KILN_OK;
}

kiln_status kiln_language_open(const kiln_judge_setup *setup, double risk, kiln_language **language,
                               kiln_error *err)
{
    *language = NULL;
    if (!setup->metric || strcmp(setup->metric, kiln_measure_kl.name) != 0 ||
        !(setup->generation_path || kiln_model_is_decoder(setup->model)))
        return KILN_OK;
    kiln_language *l = *language = kiln_alloc(1, sizeof *l);
    *l = (kiln_language){kiln_arena_create(), .samples = setup->samples, .budget = setup->budget,
                         .risk = risk, .meter = setup->meter};
    bool are_prompts;
    KILN_TRY(kiln_decoder_ports_read(setup->model, false, l->arena, &l->ports, err));
    KILN_TRY(kiln_language_read_prompts(l, &are_prompts, err));
    if (!are_prompts) {
        kiln_language_destroy(l);
        *language = NULL;
        return KILN_OK;
    }
    if (setup->generation_path)
        KILN_TRY(kiln_generation_read(setup->generation_path, &l->generation, err));
    KILN_TRY(kiln_spool_create(setup->scratch, &l->digests, err));
    KILN_TRY(run_reference(l, setup, err));
    l->doubt = find_doubt(l);
    return write_tuning_texts(l, setup->scratch, err);
}

void kiln_language_destroy(kiln_language *l)
{
    if (!l)
        return;
    kiln_samples_destroy(l->tuning_texts);
    kiln_spool_destroy(l->digests);
    kiln_generation_free(&l->generation);
    kiln_arena_destroy(l->arena);
    free(l);
}

const char *kiln_language_doubt(const kiln_language *l)
{
    return l->doubt;
}

kiln_samples *kiln_language_texts(const kiln_language *l)
{
    return l->tuning_texts;
}

static void rank_sample(kiln_output_score *output, size_t sample, double error)
{
    size_t at = KILN_MIN(output->worst_count, (size_t)KILN_WORST_SAMPLES - 1);
    if (output->worst_count == KILN_WORST_SAMPLES && error <= output->worst[at].error)
        return;
    output->worst_count = at + 1;
    for (; at && error > output->worst[at - 1].error; at--)
        output->worst[at] = output->worst[at - 1];
    output->worst[at].sample = sample, output->worst[at].error = error;
}

/* The upper limit over the mean, for `count` samples that vary as these do. Tokens of one text are
 * not independent, so texts are what is counted. The mean is skewed, so the limit is that of its
 * logarithm, with the spread itself taken a standard error high. */
static double limit_factor(const kiln_moments *seen, double count, double risk)
{
    double spread = sqrt(kiln_moments_relative_variance(seen) * seen->count / count);
    return exp(kiln_student_quantile(risk, count - 1) * spread * (1 + 1 / sqrt(2 * count)));
}

static size_t samples_needed(const kiln_language *l, const kiln_moments *seen, double error)
{
    enum { MOST = 1 << 16 };
    for (size_t all = 2 * kiln_samples_describe(l->samples)->distinct_count; all < MOST; all *= 2)
        if (error *
                limit_factor(seen, (double)kiln_samples_held_out_of(l->samples, all), l->risk) <=
            l->budget)
            return all;
    return 0;
}

static void bound_error(const kiln_language *l, const kiln_moments *seen, kiln_score *score)
{
    double error = score->error,
           held_out = (double)kiln_samples_describe(l->samples)->held_out.count;
    double most = l->blind.count ? blind_share * l->blind.a / l->blind.b : INFINITY;
    score->upper_bound = error * limit_factor(seen, seen->count, l->risk);
    /* Other samples have another mean, so the forecast starts a standard error high. */
    double forecast =
        exp(sqrt(kiln_moments_relative_variance(seen))) * limit_factor(seen, held_out, l->risk);
    score->bound = error * (l->doubt ? unproven_headroom : forecast);
    snprintf(score->looser, sizeof score->looser, "--max-error %.2g",
             fmax(1.05 * score->bound, l->budget));
    if (score->passed && !l->doubt && fmax(score->bound, score->upper_bound) > l->budget)
        score->samples_needed = samples_needed(l, seen, error);
    if (error > most)
        snprintf(score->doubt, sizeof score->doubt,
                 "the predictions vary too little for that budget: those of the token before would "
                 "score %.3g; give more varied samples, or --max-error %.2g",
                 most / blind_share, most / 4);
    else if (score->upper_bound > l->budget)
        snprintf(score->doubt, sizeof score->doubt,
                 "%.0f held-out samples cannot rule out a mean KL divergence of %.3g; give more "
                 "samples, or raise --max-error",
                 seen->count, score->upper_bound);
}

static void summarise(kiln_language *l, kiln_language_tally *tally, kiln_output_score *output,
                      kiln_score *score)
{
    double tokens = tally->kl.b, error = tally->kl.a / tokens,
           agreement = tally->same_best / tokens;
    l->latest = (kiln_report_generation){
        .token_count = tally->each.count,
        .kl = error,
        .kl_p99 = kiln_quantile(tally->each.items, tally->each.count, 0.99),
        .top1_agreement = agreement,
        .perplexity_ratio = exp(tally->log_loss / tally->next_count)};

    *score =
        (kiln_score){error, INFINITY, INFINITY, .evident = error, .l2 = sqrt(error), .order = 2};
    score->passed = error <= l->budget;
    snprintf(score->reason, sizeof score->reason,
             "the next token has a mean KL divergence of %.3g from the original's", error);
    double factor = isfinite(error) ? limit_factor(&tally->kl, tally->kl.count, 0.025) : 1;
    if (isfinite(error))
        bound_error(l, &tally->kl, score);
    else
        snprintf(score->reason, sizeof score->reason, "the logits are not finite");

    output->error = (kiln_estimate){error, error / factor, error * factor};
    output->bound = score->upper_bound;
    output->top1_agreement = (kiln_estimate){agreement, kiln_share_low(agreement, tokens),
                                             1 - kiln_share_low(1 - agreement, tokens)};
    KILN_PUSH(score->outputs, *output);
}

kiln_status kiln_language_score(kiln_language *l, kiln_session *session, kiln_sample_set set,
                                kiln_score *score, kiln_error *err)
{
    kiln_output_score output =
        kiln_output_score_blank("logits", kiln_measure_kl.name, "next-token logits");
    kiln_language_tally tally = {0};
    kiln_status status = KILN_OK;
    kiln_meter_loop loop = kiln_meter_begin(l->meter, set.count);
    for (size_t i = 0; status == KILN_OK && i < set.count; i++) {
        kiln_meter_count(&loop, i, "scoring text");
        kiln_moments before = tally.kl;
        if ((status = kiln_passage_tally(l, session, &l->texts[set.items[i]].passage, &tally, err)))
            kiln_fail_within(err, "sample %zu", set.items[i]);
        else if (isfinite(before.a))
            rank_sample(&output, set.items[i], (tally.kl.a - before.a) / (tally.kl.b - before.b));
    }
    kiln_meter_end(&loop);
    if (status == KILN_OK)
        summarise(l, &tally, &output, score);
    free(tally.each.items);
    return status;
}
