/* How a model generates text: what the client read from its configuration and its tokenizer.
 * docs/internals/generation.md has the file's format. */
#ifndef KILN_VERIFY_GENERATION_SETTINGS_H
#define KILN_VERIFY_GENERATION_SETTINGS_H

#include <stdbool.h>

#include "common/arena.h"
#include "common/buffer.h"

enum { KILN_MAX_NEW_TOKENS = 1 << 16 };

typedef KILN_VECTOR(int64_t) kiln_tokens;

/* Zeroed but for `max_tokens`, it decodes greedily with no rule. */
typedef struct {
    kiln_arena *arena;
    kiln_tokens start; /* The prompt of a decoder that follows an encoder. */
    kiln_tokens end;   /* Any of them ends the text. */
    int64_t pad;

    /* These count new tokens, the forced ones and the end among them. */
    size_t min_tokens, max_tokens;

    KILN_VECTOR(kiln_tokens) forced; /* New token i is the best of item i. */
    kiln_tokens forced_last;         /* Likewise for the last one that `max_tokens` allows. */
    kiln_tokens suppressed;
    kiln_tokens suppressed_first; /* Straight after the forced ones. */
    size_t no_repeat_ngram;       /* 0 for no such rule. */
    double repetition_penalty;    /* 0 or 1 for none. */

    KILN_VECTOR(kiln_bytes) pieces; /* What each token adds to a text. */
} kiln_generation;

/* A faulty file is KILN_ERR_INPUT. Free the settings, even after a failure. */
kiln_status kiln_generation_read(const char *path, kiln_generation *generation, kiln_error *err);
void kiln_generation_free(kiln_generation *generation);

bool kiln_generation_is_end(const kiln_generation *generation, int64_t token);

/* Applies the rules to the scores of the token that follows `tokens`, of which the first
 * `prompt_count` are the prompt. What cannot be chosen gets minus infinity. */
void kiln_generation_constrain(const kiln_generation *generation, const int64_t *tokens,
                               size_t count, size_t prompt_count, float *scores, size_t width);

/* Appends the text of these tokens. It need not be UTF-8. */
void kiln_generation_spell(const kiln_generation *generation, const int64_t *tokens, size_t count,
                           kiln_buffer *text);

#endif
