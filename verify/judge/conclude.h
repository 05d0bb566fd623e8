/* From the scores of a file's runs on the held-out samples to its verdict. */
#ifndef KILN_VERIFY_JUDGE_CONCLUDE_H
#define KILN_VERIFY_JUDGE_CONCLUDE_H

#include "report/verification.h"
#include "verify/judge.h"

typedef struct {
    const char *name;   /* As in the report. */
    const char *phrase; /* Such as "on stock ONNX Runtime". */
    kiln_score score;
} kiln_scored_run;

/* Sets the verdict, its reason, the error and the outputs, and adds advice. There is at least one
 * run. The outputs may borrow from the judge, and must not from the scores. */
void kiln_judge_conclude(const kiln_judge *judge, const kiln_scored_run *runs, size_t count,
                         kiln_verification *result);

#endif
