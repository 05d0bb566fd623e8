/* What is known of the original language model. */
#ifndef KILN_VERIFY_LANGUAGE_STATE_H
#define KILN_VERIFY_LANGUAGE_STATE_H

#include "verify/generation/loop.h"
#include "verify/judge/statistics.h"
#include "verify/language/language.h"
#include "verify/spool.h"

/* Tokens that both models are fed alike, each on its own cache. */
typedef struct {
    const int64_t *tokens; /* [batch, length], padded on the left. */
    size_t batch, length;
    size_t prompt_length; /* The tokens after these are fed one at a time. */
    size_t first_scored;
    bool shares_cache; /* The candidate's past and present are one buffer. */
    size_t record;     /* Of the original's digests. */
} kiln_passage;

typedef struct {
    const char *name;
    KILN_VECTOR(kiln_passage) passages;
} kiln_language_probe;

typedef struct {
    kiln_tokens tokens;
    size_t prompt_length;
    kiln_passage passage;
} kiln_language_text;

typedef struct {
    kiln_moments kl; /* By passage: the sum, over the number of tokens. */
    double same_best, log_loss, next_count;
    KILN_VECTOR(double) each;
} kiln_language_tally;

struct kiln_language {
    kiln_arena *arena;
    kiln_generation generation;
    const kiln_decoder_ports *ports;
    kiln_samples *samples, *tuning_texts;
    double budget, risk;
    kiln_meter *meter;

    kiln_language_text *texts; /* By sample. */
    size_t shared_length;      /* Of the start that all prompts have, such as a chat template's. */
    KILN_VECTOR(kiln_language_probe) probes;

    kiln_spool *digests;
    size_t record_count, vocabulary;
    kiln_moments blind; /* Of answering each token with the distribution of the one before. */
    const char *doubt;
    kiln_report_generation latest; /* Of the last score. */
};

/* texts.c */

/* `*are_prompts` is false if a sample has several rows, or a cache with something in it. */
kiln_status kiln_language_read_prompts(kiln_language *language, bool *are_prompts, kiln_error *err);

/* Lengthens the short ones by sampling from the original. */
kiln_status kiln_language_continue_prompts(kiln_language *language, kiln_session *original,
                                           kiln_error *err);

/* Adds up to `rules->max_tokens` to each of `texts`, whose tokens are in `arena`: fewer where the
 * model's context ends. Without `random`, each is the best. */
kiln_status kiln_language_continue(const kiln_language *language, kiln_session *session,
                                   const kiln_generation *rules, kiln_random *random,
                                   kiln_tokens *texts, size_t count, kiln_arena *arena,
                                   kiln_error *err);

/* passages.c */

/* Gives the passage its record. What the original cannot run is KILN_ERR_RUNTIME. */
kiln_status kiln_passage_record(kiln_language *language, kiln_session *original,
                                kiln_passage *passage, kiln_error *err);

/* Free the tally's `each`. */
kiln_status kiln_passage_tally(const kiln_language *language, kiln_session *session,
                               const kiln_passage *passage, kiln_language_tally *tally,
                               kiln_error *err);

/* probes.c */

/* Those that the original cannot run are left out. */
kiln_status kiln_language_derive_probes(kiln_language *language, kiln_session *original,
                                        kiln_error *err);

/* The held-out texts end to end, round and round, in `arena`. */
const int64_t *kiln_language_long_text(const kiln_language *language, size_t length,
                                       kiln_arena *arena);

#endif
