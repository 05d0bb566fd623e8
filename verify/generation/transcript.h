/* What an encoder and its decoder write, and how another pair's logits differ along the way. */
#ifndef KILN_VERIFY_GENERATION_TRANSCRIPT_H
#define KILN_VERIFY_GENERATION_TRANSCRIPT_H

#include "verify/generation/loop.h"
#include "verify/generation/word_error.h"

enum { KILN_RIVALS = 8 };

typedef struct {
    const kiln_generation *generation;
    const kiln_decoder_ports *ports;
    kiln_session *encoder, *decoder;
} kiln_generator;

/* The best tokens of one step that the rules allow, best first, with their logits. */
typedef struct {
    size_t count;
    int64_t tokens[KILN_RIVALS];
    float logits[KILN_RIVALS];
    float lead;
} kiln_step;

typedef struct {
    KILN_VECTOR(kiln_step) steps; /* The first token of each is the text's. */
} kiln_transcript;

/* A loop for each row of the context. */
kiln_loop kiln_generator_start(const kiln_generator *generator, const kiln_feed *context);

/* Decodes in full, into a transcript for each row of the context. They are in `arena`. */
kiln_status kiln_transcribe(const kiln_generator *generator, const kiln_feed *context,
                            kiln_arena *arena, kiln_transcript *transcripts, kiln_error *err);

/* Follows `transcript` up to that step, takes the second best token there, and decodes the rest. */
kiln_status kiln_transcribe_detour(const kiln_generator *generator, const kiln_feed *context,
                                   const kiln_transcript *transcript, size_t step,
                                   kiln_arena *arena, kiln_transcript *detour, kiln_error *err);

/* Does it go round a few tokens until the limit ends it? */
bool kiln_transcript_is_stuck(const kiln_generation *generation, const kiln_transcript *transcript);

/* What the decoder is fed on its way: the prompt, and all tokens but the last. Free the items. */
kiln_tokens kiln_transcript_inputs(const kiln_generation *generation,
                                   const kiln_transcript *transcript);

void kiln_transcript_spell(const kiln_generation *generation, const kiln_transcript *transcript,
                           kiln_buffer *text);

kiln_word_errors kiln_transcripts_compare(const kiln_generation *generation,
                                          const kiln_transcript *want, const kiln_transcript *got);

/* How far a candidate's logits are from a transcript's, when it is fed that transcript's tokens.
 * Start it with the first field. */
typedef struct {
    double near_lead; /* Steps with no more lead than this are near. */

    double near_count, near_sum; /* Of the sizes of the shifts in their lead. */
    double count, squares;       /* Of all steps: the mean square shift between two rivals. */
} kiln_logit_shifts;

/* In one run, without the cache. */
kiln_status kiln_force_at_once(const kiln_generator *generator, const kiln_feed *context,
                               const kiln_transcript *transcript, kiln_logit_shifts *shifts,
                               kiln_error *err);

/* Through the cache, for `most_steps` at most, with a transcript for each row of the context.
 * `shifts` may be NULL. */
kiln_status kiln_force_by_steps(const kiln_generator *generator, const kiln_feed *context,
                                const kiln_transcript *transcripts, size_t most_steps,
                                kiln_logit_shifts *shifts, kiln_error *err);

#endif
