#include "verify/generation/settings.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

static bool read_tokens(kiln_arena *arena, const json_t *list, kiln_tokens *tokens)
{
    size_t index;
    json_t *item;
    json_array_foreach (list, index, item) {
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return false;
        KILN_ARENA_PUSH(arena, *tokens, json_integer_value(item));
    }
    return !list || json_is_array(list);
}

static bool read_count(const json_t *number, json_int_t most, size_t *count)
{
    json_int_t value = json_integer_value(number);
    *count = (size_t)value;
    return !number || (json_is_integer(number) && value >= 0 && value <= most);
}

/* Each character stands for a byte, so it is at most U+00FF. */
static bool read_piece(kiln_arena *arena, const json_t *string, kiln_bytes *piece)
{
    const uint8_t *text = (const uint8_t *)json_string_value(string);
    size_t length = json_string_length(string), count = 0;
    uint8_t *bytes = kiln_arena_alloc(arena, length, 1);
    for (size_t i = 0; i < length; i++) {
        uint8_t first = text[i];
        if (first > 0xC3)
            return false;
        bytes[count++] = first < 0x80 ? first : (uint8_t)(first << 6 | (text[++i] & 0x3F));
    }
    *piece = (kiln_bytes){bytes, count};
    return text != NULL;
}

/* The first field that is wrong, or NULL. */
static const char *read_fields(const json_t *json, kiln_generation *g)
{
    const struct {
        const char *key;
        kiln_tokens *tokens;
    } lists[] = {{"start", &g->start},
                 {"end", &g->end},
                 {"forced_last", &g->forced_last},
                 {"suppressed", &g->suppressed},
                 {"suppressed_first", &g->suppressed_first}};
    for (size_t i = 0; i < KILN_COUNT(lists); i++)
        if (!read_tokens(g->arena, json_object_get(json, lists[i].key), lists[i].tokens))
            return lists[i].key;

    size_t pad, index;
    const struct {
        const char *key;
        json_int_t most;
        size_t *count;
    } counts[] = {{"pad", INT32_MAX, &pad},
                  {"min_tokens", KILN_MAX_NEW_TOKENS, &g->min_tokens},
                  {"max_tokens", KILN_MAX_NEW_TOKENS, &g->max_tokens},
                  {"no_repeat_ngram", KILN_MAX_NEW_TOKENS, &g->no_repeat_ngram}};
    for (size_t i = 0; i < KILN_COUNT(counts); i++)
        if (!read_count(json_object_get(json, counts[i].key), counts[i].most, counts[i].count))
            return counts[i].key;
    g->pad = (int64_t)pad;

    json_t *item;
    json_array_foreach (json_object_get(json, "forced"), index, item) {
        KILN_ARENA_PUSH(g->arena, g->forced, (kiln_tokens){0});
        if (!read_tokens(g->arena, item, &g->forced.items[index]) || !json_array_size(item))
            return "forced";
    }
    json_array_foreach (json_object_get(json, "pieces"), index, item) {
        KILN_ARENA_PUSH(g->arena, g->pieces, (kiln_bytes){0});
        if (!read_piece(g->arena, item, &g->pieces.items[index]))
            return "pieces";
    }
    g->repetition_penalty = json_number_value(json_object_get(json, "repetition_penalty"));
    return g->repetition_penalty < 0 ? "repetition_penalty" : !g->max_tokens ? "max_tokens" : NULL;
}

kiln_status kiln_generation_read(const char *path, kiln_generation *generation, kiln_error *err)
{
    *generation = (kiln_generation){.arena = kiln_arena_create()};
    json_error_t fault;
    json_t *json = json_load_file(path, JSON_ALLOW_NUL, &fault);
    if (!json)
        return kiln_fail(err, KILN_ERR_INPUT, "cannot read the generation settings: %s",
                         fault.text);
    const char *wrong = read_fields(json, generation);
    json_decref(json);
    return wrong
               ? kiln_fail(err, KILN_ERR_INPUT, "the generation settings have no valid '%s'", wrong)
               : KILN_OK;
}

void kiln_generation_free(kiln_generation *generation)
{
    kiln_arena_destroy(generation->arena);
    *generation = (kiln_generation){0};
}

bool kiln_generation_is_end(const kiln_generation *generation, int64_t token)
{
    KILN_EACH (end, generation->end)
        if (*end == token)
            return true;
    return false;
}

static void ban(const int64_t *tokens, size_t count, float *scores, size_t width)
{
    for (size_t i = 0; i < count; i++)
        if ((uint64_t)tokens[i] < width)
            scores[tokens[i]] = -INFINITY;
}

static void allow_only(const kiln_tokens *allowed, float *scores, size_t width)
{
    float *kept = kiln_alloc(allowed->count, sizeof *kept);
    for (size_t i = 0; i < allowed->count; i++)
        if ((uint64_t)allowed->items[i] < width)
            kept[i] = scores[allowed->items[i]];
    for (size_t i = 0; i < width; i++)
        scores[i] = -INFINITY;
    for (size_t i = 0; i < allowed->count; i++)
        if ((uint64_t)allowed->items[i] < width)
            scores[allowed->items[i]] = kept[i];
    free(kept);
}

/* A token is penalised once, however often it has come. */
static void penalise(const int64_t *tokens, size_t count, float penalty, float *scores,
                     size_t width)
{
    bool *is_done = kiln_alloc(width, sizeof *is_done);
    for (const int64_t *token = tokens; token < tokens + count; token++) {
        if ((uint64_t)*token >= width || is_done[*token])
            continue;
        is_done[*token] = true;
        scores[*token] = scores[*token] < 0 ? scores[*token] * penalty : scores[*token] / penalty;
    }
    free(is_done);
}

void kiln_generation_constrain(const kiln_generation *g, const int64_t *tokens, size_t count,
                               size_t prompt_count, float *scores, size_t width)
{
    size_t made = count - prompt_count, n = g->no_repeat_ngram;
    if (made < g->forced.count || (g->forced_last.count && made + 1 == g->max_tokens)) {
        allow_only(made < g->forced.count ? &g->forced.items[made] : &g->forced_last, scores,
                   width);
        return;
    }
    if (g->repetition_penalty > 0 && g->repetition_penalty != 1)
        penalise(tokens, count, (float)g->repetition_penalty, scores, width);
    for (size_t at = 0; n && at + n <= count; at++)
        if (memcmp(tokens + at, tokens + count + 1 - n, (n - 1) * sizeof *tokens) == 0)
            ban(tokens + at + n - 1, 1, scores, width);
    if (made < g->min_tokens)
        ban(g->end.items, g->end.count, scores, width);
    if (made == g->forced.count)
        ban(g->suppressed_first.items, g->suppressed_first.count, scores, width);
    ban(g->suppressed.items, g->suppressed.count, scores, width);
}

void kiln_generation_spell(const kiln_generation *generation, const int64_t *tokens, size_t count,
                           kiln_buffer *text)
{
    for (const int64_t *token = tokens; token < tokens + count; token++) {
        if ((uint64_t)*token < generation->pieces.count)
            kiln_buffer_append(text, generation->pieces.items[*token].data,
                               generation->pieces.items[*token].size_bytes);
        else
            kiln_buffer_printf(text, " <%lld>", (long long)*token);
    }
}
