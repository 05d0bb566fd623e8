/* The final verification of a stored file, on the held-out samples. */
#ifndef KILN_VERIFY_VERDICT_H
#define KILN_VERIFY_VERDICT_H

#include "verify/judge.h"

/* Zeroed, it is a rejection. */
typedef enum { KILN_REJECTED, KILN_UNPROVEN, KILN_VERIFIED } kiln_verdict;
typedef enum { KILN_RUN_PORTABLE, KILN_RUN_ROUNDED, KILN_RUN_FUSED, KILN_RUN_COUNT } kiln_run_kind;

extern const char *const kiln_verdict_names[];
extern const char *const kiln_run_names[];

typedef struct {
    kiln_verdict verdict;
    char reason[1024];  /* A sentence. */
    kiln_digest digest; /* Of the file that was judged. */

    struct {
        bool was_made;
        kiln_score score;
    } runs[KILN_RUN_COUNT];
    uint64_t kernel_calls, expected_kernel_calls;
    char *placement; /* Of a GPU's fused run, as JSON; or NULL. */
} kiln_verification;

/* Loads `path` afresh for each run that applies, one session at a time. A file that does not load,
 * or whose inputs or outputs differ from the original's, is rejected. An error means that there is
 * no verdict: the device failed, or the provider ran fewer kernels than it must.
 *
 * Release the result with kiln_verification_free, even after a failure. It borrows from the judge.
 */
kiln_status kiln_verify_file(kiln_judge *judge, const char *path, const kiln_machine *machine,
                             kiln_verification *result, kiln_error *err);
void kiln_verification_free(kiln_verification *verification);

#endif
