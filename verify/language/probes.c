/* The held-out texts as a user's loop feeds them: through the cache, at length, and padded. */
#include <string.h>

#include "verify/language/state.h"
#include "verify/probes.h"

enum {
    STEPPED_TEXTS = 4,
    STEPS = 16,
    BATCH_ROWS = 4,
    MOST_BATCH_LENGTH = 128,
    LONG_FACTOR = 4,
    MOST_LONG_LENGTH = 2048,
};

/* Sets `*is_added` unless the original cannot run it. */
static kiln_status offer(kiln_language *l, kiln_session *original, kiln_language_probe *probe,
                         kiln_passage passage, bool *is_added, kiln_error *err)
{
    kiln_status status = kiln_passage_record(l, original, &passage, err);
    if ((*is_added = status == KILN_OK))
        KILN_ARENA_PUSH(l->arena, probe->passages, passage);
    return status == KILN_ERR_RUNTIME || status == KILN_ERR_INPUT ? KILN_OK : status;
}

static const kiln_language_text *held_out_text(const kiln_language *l, size_t index)
{
    kiln_sample_set set = kiln_samples_describe(l->samples)->held_out;
    return &l->texts[set.items[index % set.count]];
}

static kiln_status by_steps(kiln_language *l, kiln_session *original, kiln_language_probe *probe,
                            kiln_error *err)
{
    probe->name = "decoding step by step";
    for (size_t i = 0; i < STEPPED_TEXTS; i++) {
        const kiln_language_text *text = held_out_text(l, i);
        size_t length = KILN_MIN(text->tokens.count, text->prompt_length + STEPS);
        size_t prompt = length > STEPS ? length - STEPS : 1;
        kiln_passage passage = {text->tokens.items, 1, length, prompt, .first_scored = prompt - 1};
        KILN_TRY(offer(l, original, probe, passage, &(bool){0}, err));
    }
    return KILN_OK;
}

const int64_t *kiln_language_long_text(const kiln_language *l, size_t length, kiln_arena *arena)
{
    int64_t *tokens = kiln_arena_alloc(arena, length, sizeof *tokens);
    for (size_t i = 0, filled = 0; filled < length; i++) {
        const kiln_tokens *text = &held_out_text(l, i)->tokens;
        for (size_t at = i ? l->shared_length : 0; at < text->count && filled < length; at++)
            tokens[filled++] = text->items[at];
    }
    return tokens;
}

/* Only what lies beyond the samples' lengths is scored. It shrinks to fit the model's context. */
static kiln_status at_length(kiln_language *l, kiln_session *original, kiln_language_probe *probe,
                             kiln_error *err)
{
    size_t longest = 0;
    for (size_t i = 0; i < kiln_samples_describe(l->samples)->held_out.count; i++)
        longest = KILN_MAX(longest, held_out_text(l, i)->tokens.count);
    size_t length = KILN_MIN(LONG_FACTOR * longest, (size_t)MOST_LONG_LENGTH);
    const int64_t *tokens = kiln_language_long_text(l, length, l->arena);
    for (bool is_added = false; !is_added && length > longest + STEPS; length -= length / 4) {
        probe->name = kiln_arena_format(l->arena, "a context of %zu tokens", length);
        kiln_passage passage = {tokens, 1, length, length - STEPS / 2,
                                .first_scored = KILN_MAX(longest, length / 2)};
        KILN_TRY(offer(l, original, probe, passage, &is_added, err));
    }
    return KILN_OK;
}

static kiln_status padded(kiln_language *l, kiln_session *original, kiln_language_probe *probe,
                          kiln_error *err)
{
    probe->name = "a left-padded batch";
    size_t kept[BATCH_ROWS], length = 0;
    for (size_t row = 0; row < BATCH_ROWS; row++) {
        size_t own = KILN_MIN(held_out_text(l, STEPPED_TEXTS + row)->tokens.count,
                              l->shared_length + MOST_BATCH_LENGTH);
        kept[row] = own - (own - l->shared_length) * row / (BATCH_ROWS + 1);
        length = KILN_MAX(length, kept[row]);
    }
    int64_t *tokens = kiln_arena_alloc(l->arena, BATCH_ROWS * length, sizeof *tokens);
    size_t steps = STEPS / 2;
    for (size_t row = 0; row < BATCH_ROWS; row++) {
        const int64_t *own = held_out_text(l, STEPPED_TEXTS + row)->tokens.items;
        for (size_t at = 0, padding = length - kept[row]; at < length; at++)
            tokens[row * length + at] = at < padding ? KILN_PADDING : own[at - padding];
        steps = KILN_MIN(steps, kept[row] - 1);
    }
    kiln_passage passage = {tokens, BATCH_ROWS, length, length - steps,
                            .first_scored = l->shared_length};
    return offer(l, original, probe, passage, &(bool){0}, err);
}

kiln_status kiln_language_derive_probes(kiln_language *l, kiln_session *original, kiln_error *err)
{
    static kiln_status (*const kinds[])(kiln_language *, kiln_session *, kiln_language_probe *,
                                        kiln_error *) = {by_steps, at_length, padded};
    kiln_meter_loop loop = kiln_meter_begin(l->meter, KILN_COUNT(kinds));
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < KILN_COUNT(kinds); i++) {
        kiln_language_probe probe = {0};
        kiln_meter_count(&loop, i, "probe");
        status = kinds[i](l, original, &probe, err);
        if (probe.passages.count)
            KILN_ARENA_PUSH(l->arena, l->probes, probe);
    }
    kiln_meter_end(&loop);
    return status;
}

static kiln_status score_probe(const kiln_language *l, const kiln_language_probe *probe,
                               kiln_session *session, bool shares_cache, kiln_arena *arena,
                               kiln_report_probe *row, kiln_error *err)
{
    kiln_language_tally tally = {0};
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < probe->passages.count; i++) {
        kiln_passage passage = probe->passages.items[i];
        passage.shares_cache = shares_cache;
        status = kiln_passage_tally(l, session, &passage, &tally, err);
    }
    free(tally.each.items);
    row->error = status == KILN_OK ? tally.kl.a / tally.kl.b : INFINITY;
    row->passed = row->error <= KILN_PROBE_ALLOWANCE * l->budget;
    row->reason = status == KILN_OK
                      ? kiln_arena_format(arena, "the mean KL divergence is %.3g", row->error)
                      : kiln_arena_format(arena, "the model does not run: %.300s", err->message);
    return status == KILN_ERR_RUNTIME ? KILN_OK : status;
}

kiln_status kiln_language_complete_run(kiln_language *l, const kiln_report_run *run,
                                       kiln_session *session, bool shares_cache,
                                       kiln_verification *result, kiln_error *err)
{
    bool has_shared = result->generation.shares_cache;
    if (!result->generation.token_count || !(l->latest.kl <= result->generation.kl))
        result->generation = l->latest;
    result->generation.shares_cache = has_shared || shares_cache;
    size_t count = run->passed ? l->probes.count : 0;
    for (size_t n = 0; n < count * (1 + shares_cache); n++) {
        size_t i = n % count;
        kiln_report_probe row = {l->probes.items[i].name, .run = run->name};
        KILN_TRY(
            score_probe(l, &l->probes.items[i], session, n >= count, result->arena, &row, err));
        if (i == result->probes.count)
            KILN_ARENA_PUSH(result->arena, result->probes, row);
        else if (row.error > result->probes.items[i].error)
            result->probes.items[i] = row;
    }
    return KILN_OK;
}

void kiln_language_conclude(const kiln_language *l, kiln_verification *result)
{
    result->covers = "Texts like the samples, and as the original continues them";
    KILN_EACH (row, result->probes) {
        result->covers =
            kiln_arena_format(result->arena, "%s%s%s", result->covers,
                              row == result->probes.items ? "; also " : ", ", row->name);
        if (!row->passed && result->verdict == KILN_VERIFIED)
            kiln_verification_decide(
                result, KILN_UNPROVEN,
                "Within the budget of %g on the held-out samples, but the probe "
                "\"%s\" fails: %s, where twice the budget is allowed. Give "
                "samples of that kind, or raise --max-error.",
                l->budget, row->name, row->reason);
    }
    result->covers = kiln_arena_format(result->arena, "%s.", result->covers);
}
