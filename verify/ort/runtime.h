/* What the files that call ONNX Runtime share. */
#ifndef KILN_VERIFY_ORT_RUNTIME_H
#define KILN_VERIFY_ORT_RUNTIME_H

#include <onnxruntime_c_api.h>

#include "common/buffer.h"
#include "verify/session.h"

/* Set by kiln_runtime_start. The environment lasts as long as the process. */
extern const OrtApi *kiln_runtime;
extern OrtEnv *kiln_runtime_env;

kiln_status kiln_runtime_start(kiln_error *err);

/* Turns the runtime's status into ours, and releases it. */
kiln_status kiln_runtime_check(OrtStatus *status, kiln_error *err);

/* Appends a message of the runtime's, without its source lines and C++ signatures. */
void kiln_runtime_append_cause(kiln_buffer *cause, const char *message);

/* KILN_TRY for a function of the runtime's. It needs `err` in scope. */
#define KILN_RUNTIME_TRY(call) KILN_TRY(kiln_runtime_check(kiln_runtime->call, err))

/* Makes sessions with these options use the machine's provider. */
kiln_status kiln_provider_attach(OrtSessionOptions *options, const kiln_machine *machine,
                                 kiln_error *err);

/* Opens a sketch of `model` on the CPU, with ops of the caller's, which must outlive the session.
 * The optimiser is on, but for the fusions that change what Q/DQ means. */
kiln_status kiln_ort_session_open_instrumented(const kiln_model *model, OrtCustomOpDomain *ops,
                                               const kiln_machine *machine, kiln_session **session,
                                               kiln_error *err);

/* Can a kiln_tensor hold a value of this type? */
bool kiln_type_is_plain(const OrtTypeInfo *type);

/* Decodes an input of verify/encoded.h. Gives NULL for an optional without a value. Release the
 * value, even after a failure. */
kiln_status kiln_decode_input(const OrtTypeInfo *type, kiln_bytes bytes, OrtValue **value,
                              kiln_error *err);

/* Borrows a tensor. One of strings gets no data. */
kiln_status kiln_runtime_view(OrtValue *value, kiln_tensor *tensor, kiln_error *err);

/* Appends the tensors in `value`. They are in `arena`, or borrowed from `value`. */
kiln_status kiln_runtime_flatten(OrtValue *value, kiln_arena *arena, kiln_output *output,
                                 kiln_error *err);

#endif
