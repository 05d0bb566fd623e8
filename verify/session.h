/* A model opened on some runtime. verify/backend.h is what a runtime implements. */
#ifndef KILN_VERIFY_SESSION_H
#define KILN_VERIFY_SESSION_H

#include "common/target.h"
#include "passes/graph.h"
#include "passes/repair/repair.h"

typedef enum {
    KILN_EXECUTOR_REFERENCE, /* The stock runtime with its optimiser off. */
    KILN_EXECUTOR_STOCK,     /* The stock runtime, as a user would open it. */
    KILN_EXECUTOR_PROVIDER,  /* Kiln's provider for the machine's device. */
    KILN_EXECUTOR_OPENVINO,
} kiln_executor;

/* Where sessions run. Zeroed, it is the CPU with a thread for each core. */
typedef struct {
    kiln_device device; /* Never ANY. */
    kiln_target target; /* Set by kiln_machine_aim. */
    int device_index;
    int threads;
    const char *tuning_path; /* The GPU's choices: read if it exists, and added to. May be NULL. */
    int autotune;
    const char *profile_path; /* For the times of the GPU's kernels. May be NULL. */
} kiln_machine;

/* Named tensors for one run. The arena owns it all. */
typedef struct {
    kiln_arena *arena;
    size_t count;
    const char **names;
    kiln_tensor *tensors;
    kiln_map places; /* Empty, or each name's first place in `names`, which must then not change. */

    /* NULL, or by output: where ONNX Runtime is to write it, or NULL for memory of its own. */
    const kiln_tensor **bound;
} kiln_feed;

/* What one output gave: a tensor, or the tensors inside a sequence, map or optional, in order. A
 * tensor of strings becomes one of their 64-bit fingerprints, and one of a type that Kiln does not
 * know becomes its bytes. */
typedef KILN_VECTOR(kiln_tensor) kiln_output;

typedef struct kiln_session kiln_session;

/* A model that the runtime refuses is KILN_ERR_RUNTIME, with the runtime's message. */
kiln_status kiln_session_open(const char *path, kiln_executor executor, const kiln_machine *machine,
                              kiln_session **session, kiln_error *err);

/* Opens a sketch of `model`. The model that was read must outlive the session; a clone need not. */
kiln_status kiln_session_open_model(const kiln_model *model, kiln_executor executor,
                                    const kiln_machine *machine, kiln_session **session,
                                    kiln_error *err);
void kiln_session_destroy(kiln_session *session);

size_t kiln_session_output_count(const kiln_session *session);
const char *kiln_session_output_name(const kiln_session *session, size_t index);

kiln_status kiln_session_run(kiln_session *session, const kiln_feed *feed, kiln_error *err);

/* An output of the last run. It is borrowed until the next, and may point into the feed. */
kiln_status kiln_session_output(kiln_session *session, size_t index, const kiln_output **output,
                                kiln_error *err);

/* All the last run's outputs, each one's tensors under its name. They are borrowed likewise. Free
 * the record, even after a failure. */
kiln_status kiln_session_record(kiln_session *session, kiln_feed *record, kiln_error *err);

/* How many times the provider has run a fused op for this session. */
uint64_t kiln_session_kernel_calls(const kiln_session *session);

/* Did the provider consider the fused node with this first output? `*calls` then gets its kernel
 * calls in each run: none if it was declined, or if another node's kernel covers it. */
bool kiln_session_find_claim(const kiln_session *session, const char *output, unsigned *calls);

/* Straight after a run: kiln_provider_last_run, if the session's provider has it, or NULL. */
char *kiln_session_placement(const kiln_session *session);

/* A feed with room for `count` tensors. */
kiln_feed kiln_feed_create(size_t count);
void kiln_feed_free(kiln_feed *feed);

/* Fills in `places`, for a feed that may have thousands of tensors. */
void kiln_feed_index(kiln_feed *feed);

/* The first tensor of that name, or NULL. */
const kiln_tensor *kiln_feed_find(const kiln_feed *feed, const char *name);

/* The evaluator that kiln_repair needs. */
kiln_evaluator kiln_evaluate_constants;

const char *kiln_runtime_version(void);

#endif
