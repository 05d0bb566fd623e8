/* What a runtime implements to give sessions. A new one is a file, an executor, and that executor's
 * row in verify/session.c. Each function is as verify/session.h describes it. */
#ifndef KILN_VERIFY_BACKEND_H
#define KILN_VERIFY_BACKEND_H

#include "verify/session.h"

typedef struct {
    kiln_status (*open)(const char *path, kiln_executor executor, const kiln_machine *machine,
                        kiln_session **session, kiln_error *err);
    kiln_status (*run)(kiln_session *session, const kiln_feed *feed, kiln_error *err);
    kiln_status (*read_output)(kiln_session *session, size_t index, const kiln_output **output,
                               kiln_error *err);
    char *(*describe_placement)(const kiln_session *session); /* May be NULL. */
    void (*destroy)(kiln_session *session);
} kiln_backend;

/* The first member of a backend's own session. The backend fills it in, and frees the names. */
struct kiln_session {
    const kiln_backend *backend;
    size_t output_count;
    char **output_names;

    /* Only with one of Kiln's providers. */
    uint64_t kernel_calls;
    kiln_map claims; /* By a fused node's first output: its `unsigned` calls in each run. */
};

extern const kiln_backend kiln_ort_backend, kiln_openvino_backend;

#endif
