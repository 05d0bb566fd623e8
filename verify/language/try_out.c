/* A language model as its user first meets it: how fast it is, and what it writes. */
#include <inttypes.h>

#include "common/clock.h"
#include "verify/language/state.h"
#include "verify/quantile.h"
#include "verify/timing_lock.h"

enum { PROMPT_TOKENS = 128, STEPS = 8, ROUNDS = 3, SHOWN_TEXTS = 3, SHOWN_TOKENS = 32 };

/* Gives the seconds of the prompt and of each step, with all that a loop does between runs. */
static kiln_status time_round(kiln_decoding decoding, const int64_t *tokens, size_t length,
                              double *prompt_s, double *steps_s, kiln_error *err)
{
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i <= STEPS; i++) {
        uint64_t start_ns = kiln_monotonic_ns();
        status = kiln_decoding_run(&decoding, tokens + decoding.length, i ? 1 : length, err);
        *(i ? &steps_s[i - 1] : prompt_s) = (double)(kiln_monotonic_ns() - start_ns) * 1e-9;
    }
    kiln_decoding_free(&decoding);
    return status;
}

static kiln_status time_both(const kiln_language *l, kiln_session *const sessions[2],
                             kiln_verification *result, kiln_error *err)
{
    /* The model is known to have room for its longest text. */
    size_t longest = 0;
    KILN_EACH (sample, kiln_samples_describe(l->samples)->held_out)
        longest = KILN_MAX(longest, l->texts[*sample].tokens.count);
    size_t length = KILN_MIN(KILN_MAX(longest, STEPS + 1) - STEPS, (size_t)PROMPT_TOKENS);
    const int64_t *tokens = kiln_language_long_text(l, length + STEPS, result->arena);

    double prompts[2][ROUNDS], steps[2][ROUNDS * STEPS];
    for (size_t round = 0; round < ROUNDS; round++)
        for (size_t i = 0; i < 2; i++) {
            kiln_decoding decoding = {l->ports, sessions[i], .batch = 1,
                                      .shares_cache = i && result->generation.shares_cache};
            KILN_TRY(time_round(decoding, tokens, length, &prompts[i][round],
                                &steps[i][round * STEPS], err));
        }
    kiln_token_speeds *speeds[] = {&result->generation.fp32, &result->generation.converted};
    for (size_t i = 0; i < 2; i++)
        *speeds[i] = (kiln_token_speeds){(double)length / kiln_quantile(prompts[i], ROUNDS, 0.5),
                                         1 / kiln_quantile(steps[i], ROUNDS * STEPS, 0.5)};
    result->generation.timed_prompt_length = length;
    return KILN_OK;
}

/* Without a tokenizer's pieces, the text is the tokens' numbers. */
static const char *spell(const kiln_language *l, const kiln_tokens *text, size_t first,
                         kiln_arena *arena)
{
    kiln_buffer words = {0};
    if (l->generation.pieces.count)
        kiln_generation_spell(&l->generation, text->items + first, text->count - first, &words);
    for (size_t i = first; !l->generation.pieces.count && i < text->count; i++)
        kiln_buffer_printf(&words, "%s%" PRId64, i > first ? " " : "", text->items[i]);
    const char *copy = kiln_arena_strdup(arena, kiln_buffer_text(&words));
    kiln_buffer_free(&words);
    return copy;
}

static kiln_status write_both(const kiln_language *l, kiln_session *const sessions[2],
                              kiln_verification *result, kiln_error *err)
{
    kiln_sample_set shown =
        kiln_sample_set_first(kiln_samples_describe(l->samples)->held_out, SHOWN_TEXTS);
    kiln_generation rules = l->generation;
    rules.max_tokens = SHOWN_TOKENS + 1;
    kiln_tokens texts[2][SHOWN_TEXTS] = {0};
    for (size_t side = 0; side < 2; side++) {
        for (size_t i = 0; i < shown.count; i++)
            for (size_t at = 0; at < l->texts[shown.items[i]].prompt_length; at++)
                KILN_ARENA_PUSH(result->arena, texts[side][i],
                                l->texts[shown.items[i]].tokens.items[at]);
        KILN_TRY(kiln_language_continue(l, sessions[side], &rules, NULL, texts[side], shown.count,
                                        result->arena, err));
    }
    for (size_t i = 0; i < shown.count; i++) {
        size_t first = l->texts[shown.items[i]].prompt_length;
        KILN_ARENA_PUSH(result->arena, result->generation.continuations,
                        (kiln_continuation){shown.items[i],
                                            spell(l, &texts[0][i], first, result->arena),
                                            spell(l, &texts[1][i], first, result->arena)});
    }
    return KILN_OK;
}

kiln_status kiln_language_try_out(const kiln_language *l, kiln_session *original,
                                  kiln_session *converted, const kiln_machine *machine,
                                  kiln_verification *result, kiln_error *err)
{
    kiln_session *const sessions[] = {original, converted};
    KILN_TRY(write_both(l, sessions, result, err));
    kiln_timing_lock lock = kiln_timing_lock_take(machine, KILN_TIMING_PATIENCE_MS);
    kiln_status status = time_both(l, sessions, result, err);
    kiln_timing_lock_release(lock);
    return status;
}
