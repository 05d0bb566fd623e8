/* Runs a child process under limits on time and memory. It dies with the calling thread. */
#ifndef KILN_WORKERS_PROCESS_H
#define KILN_WORKERS_PROCESS_H

#include "common/error.h"
#include "common/memory.h"
#include "protocol/latch.h"

enum { KILN_DEFAULT_TIMEOUT_S = 6 * 3600, KILN_PROCESS_EVENTS_FD = 3 };

typedef enum { KILN_PROCESS_OUTPUT, KILN_PROCESS_EVENTS } kiln_process_stream;

typedef struct {
    const char *name; /* For errors: "the job". */

    /* The program, looked for on the PATH. With NULL, the call returns in the child too, as fork
     * does; that is only for a process with one thread. */
    char *const *argv;

    /* These three are for a program. Its stdout and stderr are the output, and descriptor 3 the
     * events. It ignores SIGTERM, and whatever it starts is killed when it ends. */
    const char *directory; /* Or NULL. */
    void (*take_line)(void *context, kiln_process_stream stream, char *line);
    void *context;

    uint64_t memory_bytes; /* Resident in it and its descendants, less mapped files. 0 for any. */
    uint64_t timeout_s;    /* 0 for none. */
    const kiln_latch *stop, *other_stop; /* Either kills it. May be NULL. */
} kiln_process;

typedef struct {
    bool is_child;
    bool cannot_execute;
    int exit_status, signal; /* The signal is 0 if it exited. */
} kiln_process_end;

/* KILN_OK if it ended by itself, however badly. KILN_ERR_LIMIT or KILN_ERR_CANCELLED if it was
 * killed. */
kiln_status kiln_process_run(const kiln_process *process, kiln_process_end *end, kiln_error *err);

#endif
