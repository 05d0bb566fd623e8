/* Verifies and times a stored file. Jobs and `kiln verify` both come through here. */
#ifndef KILN_VERIFY_VERIFIER_H
#define KILN_VERIFY_VERIFIER_H

#include "report/verification.h"
#include "verify/files.h"
#include "verify/judge.h"
#include "verify/probes.h"

/* What a file is held against. All of it is borrowed. */
typedef struct {
    kiln_judge *judge;
    kiln_samples *samples;
    kiln_probes *probes; /* Derived from the held-out samples. May be NULL. */
    const kiln_machine *machine;
    const char *scratch;

    const kiln_model_file *original;
    const kiln_model *baseline; /* If not NULL, it is timed in the original's place. */
} kiln_verifier;

typedef struct {
    const char *path;

    /* Timing goes on until it is clear on which side of this the speed-up lies. With 0 nothing
     * depends on the timing, and a failure of it is only advice. */
    double speedup_in_question;

    const kiln_model *fp16; /* If not NULL, the file is timed beside this model too. */

    /* Is asked before a file that was not rejected is timed. NULL says yes. */
    bool (*wants_timing)(void *context, const kiln_verification *result);
    void *context;
} kiln_verify_request;

/* Loads the file afresh for each run that applies, one session at a time. A file that does not
 * load, or whose inputs or outputs differ from the original's, is rejected. An error means that
 * there is no verdict: the device failed, or the provider did not run the nodes that it took.
 *
 * `result` comes from kiln_verification_start, and borrows from the judge. */
kiln_status kiln_verify(const kiln_verifier *verifier, const kiln_verify_request *request,
                        kiln_verification *result, kiln_error *err);

#endif
