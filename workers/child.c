#include "workers/child.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "workers/process.h"

typedef struct {
    const kiln_child *child;
    kiln_error reported;
    char last_output[256];
    bool runs_reference; /* In that stage, the stock runtime has the user's file as it came. */
} hearing;

static void take_line(void *context, kiln_process_stream stream, char *line)
{
    hearing *h = context;
    char *rest;
    if (stream == KILN_PROCESS_OUTPUT) {
        kiln_heartbeat_log(h->child->heartbeat, line);
        snprintf(h->last_output, sizeof h->last_output, "%.255s", line);
    } else if (strncmp(line, "progress ", 9) == 0) {
        double fraction = strtod(line + 9, &rest);
        const char *stage = rest + strspn(rest, " ");
        h->runs_reference = strcmp(stage, "reference") == 0;
        kiln_heartbeat_set_progress(h->child->heartbeat, stage, fraction);
    } else if (strncmp(line, "step ", 5) == 0) {
        double left_s = strtod(line + 5, &rest);
        kiln_heartbeat_set_step(h->child->heartbeat, rest + strspn(rest, " "), left_s);
    } else if (strncmp(line, "error ", 6) == 0) {
        long status = strtol(line + 6, &rest, 10);
        status = status > KILN_OK && status != KILN_ERR_CANCELLED ? status : KILN_ERR_INTERNAL;
        kiln_fail(&h->reported, (kiln_status)status, "%s", rest + strspn(rest, " "));
    }
}

kiln_status kiln_child_blame_model(const char *model, int signal_number, kiln_error *err)
{
    if (signal_number != SIGFPE && signal_number != SIGSEGV)
        return KILN_OK;
    return kiln_fail(err, KILN_ERR_INPUT,
                     "running %s on ONNX Runtime crashed (%s); look for a node with impossible "
                     "shapes or attributes, or an integer division by zero",
                     model, strsignal(signal_number));
}

static kiln_status explain_end(const hearing *h, const kiln_process_end *end, kiln_error *err)
{
    const char *last = h->last_output, *lead = *last ? "; its last output was: " : "";
    if (h->runs_reference)
        KILN_TRY(kiln_child_blame_model("the original model", end->signal, err));
    if (end->signal == SIGABRT && (strstr(last, KILN_OUT_OF_MEMORY) || strstr(last, "bad_alloc")))
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "the job asks for more memory than its machine can give%s%s", lead, last);
    if (end->signal)
        return kiln_fail(err, KILN_ERR_RUNTIME, "the job's process died of signal %d (%s)%s%s",
                         end->signal, strsignal(end->signal), lead, last);
    if (h->reported.status != KILN_OK)
        return kiln_fail(err, h->reported.status, "%s", h->reported.message);
    if (end->cannot_execute)
        return kiln_fail(err, KILN_ERR_RUNTIME, "cannot run %s%s%s", h->child->argv[0], lead, last);
    if (end->exit_status != 0)
        return kiln_fail(err, KILN_ERR_RUNTIME, "the job's process exited with %d%s%s",
                         end->exit_status, lead, last);
    return KILN_OK;
}

kiln_status kiln_child_run(const kiln_child *child, kiln_error *err)
{
    hearing h = {.child = child};
    kiln_latch revoked = kiln_heartbeat_revoked(child->heartbeat);
    kiln_process process = {.name = "the job",
                            .argv = child->argv,
                            .directory = child->directory,
                            .take_line = take_line,
                            .context = &h,
                            .memory_bytes = child->memory_bytes,
                            .timeout_s = child->timeout_s,
                            .stop = &child->stop,
                            .other_stop = &revoked};
    kiln_process_end end;
    KILN_TRY(kiln_process_run(&process, &end, err));
    return explain_end(&h, &end, err);
}
