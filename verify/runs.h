/* The runs of a stored file on the held-out samples and the probes. */
#ifndef KILN_VERIFY_RUNS_H
#define KILN_VERIFY_RUNS_H

#include "verify/verifier.h"

/* kiln_verify, without the timing. */
kiln_status kiln_verify_runs(const kiln_verifier *verifier, const char *path,
                             kiln_verification *result, kiln_error *err);

#endif
