/* What verifying and timing one file finds. */
#ifndef KILN_REPORT_VERIFICATION_H
#define KILN_REPORT_VERIFICATION_H

#include "common/arena.h"
#include "report/generation.h"
#include "report/outputs.h"

/* From worst to best. */
typedef enum { KILN_REJECTED, KILN_UNPROVEN, KILN_VERIFIED } kiln_verdict;

extern const char *const kiln_verdict_names[];

typedef KILN_VECTOR(const char *) kiln_sentences;

typedef struct {
    const char *name, *reason;
    bool passed;
    double error;

    bool uses_provider; /* Only then do the rest apply. */
    uint64_t kernel_calls, expected_kernel_calls;
} kiln_report_run;

typedef struct {
    const char *name;
    const char *run, *reason; /* Of the run with the most error. */
    bool passed;
    double error;
} kiln_report_probe;

typedef struct {
    size_t run_count; /* Zero if it was not timed. */

    /* The median, over the rounds, of the baseline's time divided by this one's, and its 95%
     * confidence interval. A drift in the machine's speed cancels out of it. */
    double speedup, speedup_low, speedup_high;

    double median_ms; /* The baseline's median divided by `speedup`, so that the three agree. */
    double p95_ms;
    bool noisy;
} kiln_latency;

typedef struct {
    kiln_arena *arena; /* Borrowed. It holds the text and the vectors. */
    kiln_verdict verdict;
    const char *reason; /* A sentence. */
    const char *covers; /* The inputs that the verdict speaks for, as a sentence; or NULL. */
    double error;       /* NaN if nothing was run. */
    kiln_sentences advice;

    KILN_VECTOR(kiln_report_output) outputs;
    KILN_VECTOR(kiln_report_run) runs;
    KILN_VECTOR(kiln_report_probe) probes;
    const char *placement; /* Of a GPU's fused run, as JSON; or NULL. */
    kiln_report_generation generation;

    kiln_latency fp32, converted;
    kiln_latency stock;     /* The result without Kiln's provider. */
    kiln_latency over_fp16; /* On a GPU: the result again, with fused fp16 as the baseline. */
} kiln_verification;

/* A rejection, since nothing was verified. */
kiln_verification kiln_verification_start(kiln_arena *arena);

/* Sets the verdict and its reason, whatever they were. The arguments may quote the old reason. */
void kiln_verification_decide(kiln_verification *verification, kiln_verdict verdict,
                              const char *format, ...) KILN_PRINTF(3);

/* Adds what the user should know or try, as a sentence. */
void kiln_verification_advise(kiln_verification *verification, const char *format, ...)
    KILN_PRINTF(2);

#endif
