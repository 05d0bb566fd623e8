/* Word error between two texts, and its upper confidence bound over samples.
 * docs/internals/generation.md derives that. */
#ifndef KILN_VERIFY_GENERATION_WORD_ERROR_H
#define KILN_VERIFY_GENERATION_WORD_ERROR_H

#include "common/memory.h"
#include "verify/judge/statistics.h"

typedef struct {
    double edits; /* The fewest words to replace, add or drop. */
    double words; /* Of the wanted text. */
} kiln_word_errors;

/* Spaces part words, and a character of a script that has no spaces is a word. Case and punctuation
 * count. */
kiln_word_errors kiln_word_errors_count(kiln_bytes want, kiln_bytes got);

/* `moments` are of each sample's edits and words. `burst` is how many edits one changed token is
 * known to bring. */
double kiln_word_error_bound(const kiln_moments *moments, double burst, double risk);

/* The bound that so many words are likely to give, if `error` is the true rate. */
double kiln_word_error_forecast(double error, double words, double burst, double risk);

#endif
