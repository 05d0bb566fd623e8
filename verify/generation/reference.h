/* What the original encoder and decoder write for each sample, and what that says of the word error
 * that a candidate will have. docs/internals/generation.md gives the method. */
#ifndef KILN_VERIFY_GENERATION_REFERENCE_H
#define KILN_VERIFY_GENERATION_REFERENCE_H

#include "verify/generation/transcript.h"
#include "verify/samples.h"
#include "verify/spool.h"

typedef struct {
    const char *name;
    kiln_feed inputs;
    kiln_transcript *transcripts; /* One for each row. */
} kiln_text_probe;

/* Start it with the first five fields. */
typedef struct {
    kiln_generator generator; /* Without sessions. */
    kiln_samples *samples;    /* The encoder's. */
    double budget;
    size_t attempts; /* How many candidates may meet the held-out samples. */
    bool is_exact;   /* Nothing will be lowered, so no word is expected to change. */

    kiln_arena *arena;
    kiln_transcript *transcripts; /* By sample. */
    kiln_spool *contexts;         /* Of the tuning samples. */
    KILN_VECTOR(kiln_text_probe) probes;

    /* Without those on which the original is stuck, and so has no text to agree with. */
    kiln_sample_set tuning, held_out;
    size_t stuck_count;

    /* From the tuning samples. */
    const kiln_transcript *typical; /* Of median length. */
    double near_lead;
    double error_per_shift; /* The word error that a mean shift of one logit brings. */
    double burst;           /* The edits that one changed token brings, weighted by themselves. */

    double held_out_words;
    double blind_error; /* Of answering each held-out sample with the next one's text. */
    const char *doubt;  /* Why passing would prove nothing, as a clause; or NULL. */
} kiln_text_reference;

/* Runs `original`'s sessions. What they cannot do is KILN_ERR_INPUT. `progress` gets the share that
 * is done. Free the reference, even after a failure. */
kiln_status kiln_text_reference_run(kiln_text_reference *reference, const kiln_generator *original,
                                    const char *scratch, void (*progress)(void *, double),
                                    void *context, kiln_error *err);
void kiln_text_reference_free(kiln_text_reference *reference);

/* Encodes a sample. Free the context, even after a failure. */
kiln_status kiln_text_reference_encode(const kiln_text_reference *reference, kiln_session *encoder,
                                       size_t sample, kiln_feed *context, kiln_error *err);

/* The decoder's teacher-forced inputs, for each tuning sample. */
kiln_status kiln_text_reference_decoder_samples(const kiln_text_reference *reference,
                                                const char *scratch, kiln_samples **samples,
                                                kiln_error *err);

/* The chance that one attempt's bound is too low. */
double kiln_text_risk(const kiln_text_reference *reference);

/* The word error that these shifts are expected to bring; infinite after a NaN. */
double kiln_text_expected_error(const kiln_text_reference *reference,
                                const kiln_logit_shifts *shifts);

/* The bound that the held-out samples are likely to give, if `error` is the true rate. */
double kiln_text_forecast(const kiln_text_reference *reference, double error);

/* The most error whose forecast is within the budget. */
double kiln_text_allowed_error(const kiln_text_reference *reference);

/* About how many samples in all would prove that error within the budget; 0 if none would. */
size_t kiln_text_samples_needed(const kiln_text_reference *reference, double error);

/* probes.c: derives the probes from the held-out samples. Those that `original` refuses are left
 * out. */
kiln_status kiln_text_probes_derive(kiln_text_reference *reference, const kiln_generator *original,
                                    kiln_error *err);

#endif
