/* Verifies and times the stored files of an encoder and its decoder, together. */
#ifndef KILN_VERIFY_GENERATION_VERIFIER_H
#define KILN_VERIFY_GENERATION_VERIFIER_H

#include "report/verification.h"
#include "verify/files.h"
#include "verify/generation/reference.h"

enum { KILN_ENCODER, KILN_DECODER, KILN_PART_COUNT };

/* What the files are held against. All of it is borrowed. */
typedef struct {
    const kiln_text_reference *reference;
    const kiln_machine *machine;
    const char *scratch;
    const kiln_model *originals[KILN_PART_COUNT]; /* Repaired, in fp32. */
} kiln_text_verifier;

/* The two texts of a sample with many errors. */
typedef struct {
    size_t sample;
    const char *original, *converted;
} kiln_text_pair;

typedef struct {
    kiln_verification verification; /* Start it with kiln_verification_start. */
    KILN_VECTOR(kiln_text_pair) worst;
} kiln_text_verdict;

/* Decodes every held-out sample in full, in each run that applies. As for kiln_verify, a fault of
 * the files' is a rejection, and an error means that there is no verdict. */
kiln_status kiln_text_verify(const kiln_text_verifier *verifier,
                             const char *const paths[KILN_PART_COUNT], kiln_text_verdict *verdict,
                             kiln_error *err);

/* `speedup_in_question` is as in a kiln_verify_request. */
kiln_status kiln_text_time(const kiln_text_verifier *verifier,
                           const char *const paths[KILN_PART_COUNT], double speedup_in_question,
                           kiln_verification *result, kiln_error *err);

#endif
