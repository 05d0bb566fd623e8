/* From plans to a result: lower, write, verify and time. */
#ifndef KILN_WORKERS_PIPELINE_DELIVER_H
#define KILN_WORKERS_PIPELINE_DELIVER_H

#include "passes/work.h"
#include "workers/pipeline/plan.h"

typedef struct {
    const kiln_settings *settings;
    const kiln_prepared *prepared;
    const kiln_plans *plans;
    const kiln_verifier *verifier;
    const char *folder; /* For the model's files. */
    const char *file_name;
    kiln_progress *progress;
    kiln_arena *arena; /* For the verification. */
} kiln_delivery_input;

/* One plan, written and judged. */
typedef struct {
    size_t plan_index;
    kiln_model *model;
    kiln_plan *applied; /* What lowering really did to each layer. */
    kiln_shares shares;
    char *path, *weights_path;
    kiln_digest digest;
    uint64_t size_bytes;
    kiln_verification verification;
} kiln_converted;

/* Tries the plans in order on the held-out samples, and gives the first with the best verdict. Its
 * files stay in the folder. Free the result, even after a failure. */
kiln_status kiln_deliver_plans(const kiln_delivery_input *input, kiln_converted *result,
                               kiln_error *err);

/* Lowers and writes one plan, into a zeroed result. If ONNX's checker refuses that, its
 * verification says so. The input needs no verifier. */
kiln_status kiln_deliver_file(const kiln_delivery_input *input, size_t plan_index,
                              kiln_converted *result, bool *is_valid, kiln_error *err);

/* Removes the files too, unless `keep_files`. */
void kiln_converted_free(kiln_converted *result, bool keep_files);

#endif
