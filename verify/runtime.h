/* What the files of this folder that call ONNX Runtime share. */
#ifndef KILN_VERIFY_RUNTIME_H
#define KILN_VERIFY_RUNTIME_H

#include <onnxruntime_c_api.h>

#include "common/buffer.h"
#include "kernels/provider/exports.h"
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

typedef struct {
    char *path;
    __typeof__(kiln_provider_calls) *calls;
    __typeof__(kiln_provider_declines) *declines;
    __typeof__(kiln_provider_probe) *probe;
    __typeof__(kiln_provider_self_check) *self_check;
    __typeof__(kiln_provider_last_run) *last_run; /* NULL for the CPU. */
} kiln_provider_library;

/* Loads a device's provider on first use. It is never unloaded. */
kiln_status kiln_provider_library_load(kiln_device device, const kiln_provider_library **library,
                                       kiln_error *err);

/* Makes sessions with these options use the machine's provider. */
kiln_status kiln_provider_attach(OrtSessionOptions *options, const kiln_machine *machine,
                                 kiln_error *err);

typedef struct {
    kiln_executor executor;
    const kiln_machine *machine;
    bool unoptimised;
    OrtCustomOpDomain *custom_ops; /* Must outlive the session. */
} kiln_session_setup;

/* The general forms of kiln_session_open and kiln_session_open_model. */
kiln_status kiln_session_create(const char *path, const kiln_session_setup *setup,
                                kiln_session **session, kiln_error *err);
kiln_status kiln_session_create_from_model(const kiln_model *model, const kiln_session_setup *setup,
                                           kiln_session **session, kiln_error *err);

/* Borrows a tensor. One of strings gets no data. */
kiln_status kiln_runtime_view(OrtValue *value, kiln_tensor *tensor, kiln_error *err);

/* Appends the tensors in `value`. They are in `arena`, or borrowed from `value`. */
kiln_status kiln_runtime_flatten(OrtValue *value, kiln_arena *arena, kiln_output *output,
                                 kiln_error *err);

#endif
