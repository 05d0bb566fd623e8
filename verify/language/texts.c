/* From samples to texts. Prompts alone are too short to calibrate on, and say nothing of what the
 * model goes on to write, so the original continues them. It samples, since greedy text soon
 * repeats itself and would be too easy to predict. */
#include <string.h>

#include "verify/language/state.h"

enum {
    WANTED_TOKENS = 6144, /* In all, if every sample were held out. */
    LEAST_LENGTH = 24,
    MOST_LENGTH = 128,
    TUNING_FACTOR = 2, /* Calibration gains more from length than the verdict does. */
    LEAST_NEW_TOKENS = 16,
    MOST_ROWS = 32,
    MOST_PROMPT_TOKENS = 1024, /* Of a batch, whose first run gives the logits of them all. */
};

static bool is_prompt(const kiln_feed *feed)
{
    for (size_t i = 0; i < feed->count; i++)
        if (strncmp(feed->names[i], "past_key_values", 15) == 0 &&
            kiln_tensor_count(&feed->tensors[i]))
            return false;
    const kiln_tensor *ids = kiln_feed_find(feed, "input_ids");
    return ids->rank == 2 && ids->dims[0] == 1;
}

static void read_tokens(const kiln_feed *feed, kiln_arena *arena, kiln_tokens *tokens)
{
    const kiln_tensor *ids = kiln_feed_find(feed, "input_ids");
    const kiln_tensor *mask = kiln_feed_find(feed, "attention_mask");
    bool has_mask = mask && kiln_tensor_same_shape(mask, ids);
    for (size_t i = 0; i < kiln_tensor_count(ids); i++)
        if (!has_mask || kiln_tensor_get(mask, i) != 0)
            KILN_ARENA_PUSH(arena, *tokens, (int64_t)kiln_tensor_get(ids, i));
}

kiln_status kiln_language_read_prompts(kiln_language *l, bool *are_prompts, kiln_error *err)
{
    const kiln_samples_info *info = kiln_samples_describe(l->samples);
    const kiln_sample_set parts[] = {info->held_out, info->tuning};
    l->texts = kiln_arena_alloc(l->arena, info->count, sizeof *l->texts);
    const kiln_tokens *first = &l->texts[info->held_out.items[0]].tokens;
    l->shared_length = SIZE_MAX;
    *are_prompts = true;
    for (size_t part = 0; part < KILN_COUNT(parts); part++)
        KILN_EACH (sample, parts[part]) {
            kiln_language_text *text = &l->texts[*sample];
            kiln_feed feed;
            kiln_status status = kiln_samples_read(l->samples, *sample, &feed, err);
            if (status == KILN_OK && !text->tokens.count && (info->generated || is_prompt(&feed)))
                read_tokens(&feed, l->arena, &text->tokens);
            kiln_feed_free(&feed);
            KILN_TRY(status);
            if (!(*are_prompts = text->tokens.count > 0))
                return KILN_OK;
            text->prompt_length = text->tokens.count;
            size_t same = 0, most = KILN_MIN(first->count, text->tokens.count) - 1;
            while (same < most && first->items[same] == text->tokens.items[same])
                same++;
            l->shared_length = KILN_MIN(l->shared_length, same);
        }
    return KILN_OK;
}

/* A step after the first that fails has met the end of the model's context. The last token is
 * dropped, since no run has shown that there is room for it. */
static kiln_status continue_batch(const kiln_language *l, kiln_session *session,
                                  const kiln_generation *rules, kiln_random *random,
                                  kiln_tokens *texts, size_t count, kiln_arena *arena,
                                  kiln_error *err)
{
    kiln_decoding decoding = {.ports = l->ports, .session = session, .batch = count};
    kiln_loop loop = kiln_loop_start(rules, decoding, texts);
    loop.random = random;
    kiln_status status = kiln_loop_finish(&loop, l->meter, err);
    if (status == KILN_ERR_RUNTIME && loop.step_count)
        status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < count; i++) {
        const kiln_tokens *made = &loop.rows[i].tokens;
        for (size_t at = texts[i].count; at + 1 < made->count; at++)
            KILN_ARENA_PUSH(arena, texts[i], made->items[at]);
    }
    kiln_loop_free(&loop);
    return status;
}

/* A model may take no padding, or no batch. */
kiln_status kiln_language_continue(const kiln_language *l, kiln_session *session,
                                   const kiln_generation *rules, kiln_random *random,
                                   kiln_tokens *texts, size_t count, kiln_arena *arena,
                                   kiln_error *err)
{
    if (count > 1 && continue_batch(l, session, rules, random, texts, count, arena, err) == KILN_OK)
        return KILN_OK;
    for (size_t i = 0; i < count; i++)
        KILN_TRY(continue_batch(l, session, rules, random, &texts[i], 1, arena, err));
    return KILN_OK;
}

static int by_length(const void *left, const void *right)
{
    const kiln_language_text *a = *(kiln_language_text *const *)left;
    const kiln_language_text *b = *(kiln_language_text *const *)right;
    if (a->tokens.count != b->tokens.count)
        return a->tokens.count < b->tokens.count ? -1 : 1;
    return (a > b) - (a < b);
}

static kiln_status continue_part(kiln_language *l, kiln_session *original, kiln_sample_set part,
                                 size_t length, kiln_random *random, kiln_error *err)
{
    kiln_language_text **waiting = kiln_arena_alloc(l->arena, part.count, sizeof(void *));
    size_t count = 0;
    KILN_EACH (sample, part)
        if (l->texts[*sample].tokens.count == l->texts[*sample].prompt_length &&
            l->texts[*sample].prompt_length < length)
            waiting[count++] = &l->texts[*sample];
    qsort((void *)waiting, count, sizeof(void *), by_length);

    kiln_generation rules = l->generation;
    for (size_t first = 0, rows; first < count; first += rows) {
        kiln_tokens batch[MOST_ROWS];
        for (rows = 0; rows < MOST_ROWS && first + rows < count; rows++) {
            batch[rows] = waiting[first + rows]->tokens;
            if (rows && (rows + 1) * batch[rows].count > MOST_PROMPT_TOKENS)
                break;
        }
        rules.max_tokens = KILN_MAX(length - batch[rows / 2].count, (size_t)LEAST_NEW_TOKENS) + 1;
        rules.min_tokens = rules.max_tokens / 2;
        KILN_TRY(kiln_language_continue(l, original, &rules, random, batch, rows, l->arena, err));
        for (size_t i = 0; i < rows; i++)
            waiting[first + i]->tokens = batch[i];
    }
    return KILN_OK;
}

kiln_status kiln_language_continue_prompts(kiln_language *l, kiln_session *original,
                                           kiln_error *err)
{
    const kiln_samples_info *info = kiln_samples_describe(l->samples);
    size_t own = KILN_MAX(WANTED_TOKENS / info->distinct_count, (size_t)LEAST_LENGTH);
    own = KILN_MIN(own, (size_t)MOST_LENGTH);
    kiln_random random = {0};
    KILN_TRY(continue_part(l, original, info->held_out, l->shared_length + own, &random, err));
    if (info->held_out.count == info->distinct_count)
        return KILN_OK;
    return continue_part(l, original, info->tuning, l->shared_length + TUNING_FACTOR * own, &random,
                         err);
}
