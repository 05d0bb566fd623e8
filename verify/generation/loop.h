/* Greedy decoding of a batch of prompts, a step at a time, so that two can go side by side. */
#ifndef KILN_VERIFY_GENERATION_LOOP_H
#define KILN_VERIFY_GENERATION_LOOP_H

#include "common/meter.h"
#include "common/random.h"
#include "verify/generation/decoder.h"
#include "verify/generation/settings.h"

/* The two best tokens of a step, by the scores that the rules leave. */
typedef struct {
    int64_t best, second;
    float lead; /* Infinite if there was no other to choose. */
} kiln_token_choice;

typedef struct {
    kiln_tokens tokens; /* The prompt, then what was generated. */
    size_t prompt_count;
    bool is_over;
    kiln_token_choice choice; /* Of its last step. */
} kiln_loop_row;

typedef struct {
    const kiln_generation *generation;
    kiln_decoding decoding;
    kiln_loop_row *rows; /* One for each of the decoding's batch. */
    size_t step_count;
    bool is_over;
    kiln_random *random; /* If it is set, tokens are drawn by their probabilities. */
    float *scores;       /* Scratch. */
} kiln_loop;

/* Takes a fresh decoding, and copies a prompt for each of its rows. None is empty; short ones are
 * padded on the left. */
kiln_loop kiln_loop_start(const kiln_generation *generation, kiln_decoding decoding,
                          const kiln_tokens *prompts);

/* Adds a token to each row that is not over: its best, or `imposed[row]` unless that is NULL. A NaN
 * among the logits is KILN_ERR_RUNTIME. */
kiln_status kiln_loop_step(kiln_loop *loop, const int64_t *imposed, kiln_error *err);

/* Steps until every row is over. `meter` may be NULL. */
kiln_status kiln_loop_finish(kiln_loop *loop, kiln_meter *meter, kiln_error *err);

/* What the last step chose from, before any rule. */
const float *kiln_loop_logits(const kiln_loop *loop, size_t row);

void kiln_loop_free(kiln_loop *loop);

#endif
