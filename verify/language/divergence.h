/* KL(original ‖ candidate) of next-token distributions, without keeping the original's logits.
 *
 * A digest holds every token of probability 1 / KILN_DIGEST_TOKENS or more, the mass of the rest,
 * and a sample of that rest in proportion to probability. The first two give their part of the
 * divergence exactly. The sample estimates, without bias, what differs within the rest. A
 * vocabulary of no more than KILN_DIGEST_TOKENS is kept whole. */
#ifndef KILN_VERIFY_LANGUAGE_DIVERGENCE_H
#define KILN_VERIFY_LANGUAGE_DIVERGENCE_H

#include <stdbool.h>

#include "common/buffer.h"
#include "common/random.h"

enum { KILN_DIGEST_TOKENS = 2048 };

typedef struct {
    double kl; /* In nats. Infinite if the candidate's logits are not usable. */
    bool has_same_best;
    double log_loss; /* The original's log-probability of the next token, less the candidate's. */
} kiln_divergence;

/* Appends a digest. `next` is the token that follows, or negative for none. False, with nothing
 * appended, if the logits hold NaN or give no distribution. */
bool kiln_digest_logits(const float *logits, size_t width, int64_t next, kiln_random *random,
                        kiln_buffer *digests);

/* Compares with the digest at `*digest`, which was made at the same width, and moves past it. */
kiln_divergence kiln_diverge(const char **digest, const float *logits, size_t width);

#endif
