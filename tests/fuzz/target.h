/* What each NAME_fuzz.c defines. libfuzzer.c drives it with new inputs, and replay.c with old. */
#ifndef KILN_TESTS_FUZZ_TARGET_H
#define KILN_TESTS_FUZZ_TARGET_H

#include "common/buffer.h"
#include "common/random.h"
#include "support/test.h"

/* Gives `input` to the product, and says whether it was accepted. A broken promise is an assertion.
 * `test_error` holds the reason for a refusal. */
kiln_status fuzz_try(kiln_bytes input);

/* Appends a changed `input` that is still well formed, which random bytes seldom are. Appends
 * nothing if it cannot. */
typedef void fuzz_mutator(kiln_bytes input, kiln_random *random, kiln_buffer *changed);

fuzz_mutator fuzz_mutate_json, fuzz_mutate_onnx;

/* NULL for none. */
extern fuzz_mutator *const fuzz_mutate;

/* A size or an index of the kind that checks miss. */
int64_t fuzz_awkward_integer(kiln_random *random);

#endif
