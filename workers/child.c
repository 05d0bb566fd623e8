#include "workers/child.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"

enum { OUTPUT, EVENTS, STREAM_COUNT };
enum { CHECK_EVERY_MS = 50, LINE_BYTES = 4096, CANNOT_EXECUTE = 127 };

typedef struct {
    int fd; /* -1 once it has ended. */
    char text[LINE_BYTES];
    size_t size_bytes;
} stream;

typedef struct {
    const kiln_child *child;
    pid_t pid;
    stream streams[STREAM_COUNT];
    kiln_error reported;
    char last_output[256];
    bool runs_reference; /* In that stage, the stock runtime has the user's file as it came. */
} supervision;

/* Between fork and exec in a threaded process, only system calls are safe. */
static _Noreturn void become_child(const kiln_child *child, pid_t parent, int output, int events)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setpgid(0, 0);
    signal(SIGTERM,
           SIG_IGN); /* Schedulers signal every process; the worker decides what follows. */
    signal(SIGPIPE, SIG_DFL);
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    dup2(events, KILN_CHILD_EVENTS_FD);
    closefrom(KILN_CHILD_EVENTS_FD + 1);
    if (getppid() == parent && chdir(child->directory) == 0)
        execv(child->argv[0], child->argv);
    _exit(CANNOT_EXECUTE);
}

static void take_line(supervision *s, int which, char *line)
{
    char *rest;
    if (which == OUTPUT) {
        kiln_heartbeat_log(s->child->heartbeat, line);
        snprintf(s->last_output, sizeof s->last_output, "%.255s", line);
    } else if (strncmp(line, "progress ", 9) == 0) {
        double fraction = strtod(line + 9, &rest);
        const char *stage = rest + strspn(rest, " ");
        s->runs_reference = strcmp(stage, "reference") == 0;
        kiln_heartbeat_set_progress(s->child->heartbeat, stage, fraction);
    } else if (strncmp(line, "error ", 6) == 0) {
        long status = strtol(line + 6, &rest, 10);
        status = status > KILN_OK && status != KILN_ERR_CANCELLED ? status : KILN_ERR_INTERNAL;
        kiln_fail(&s->reported, (kiln_status)status, "%s", rest + strspn(rest, " "));
    }
}

static void read_stream(supervision *s, int which)
{
    stream *in = &s->streams[which];
    ssize_t got = read(in->fd, in->text + in->size_bytes, LINE_BYTES - 1 - in->size_bytes);
    if (got < 0 && errno == EINTR)
        return;
    in->size_bytes += got > 0 ? (size_t)got : 0;

    char *line = in->text, *end = in->text + in->size_bytes;
    for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1) {
        *newline = '\0';
        take_line(s, which, line);
    }
    in->size_bytes = (size_t)(end - line);
    memmove(in->text, line, in->size_bytes);
    if (in->size_bytes == LINE_BYTES - 1 || (got <= 0 && in->size_bytes)) {
        in->text[in->size_bytes] = '\0';
        in->size_bytes = 0;
        take_line(s, which, in->text);
    }
    if (got <= 0) {
        close(in->fd);
        in->fd = -1;
    }
}

/* Mapped files are left out: the kernel can drop their pages, and a model's weights are mapped. */
static uint64_t resident_bytes(pid_t pid)
{
    char path[32], text[128] = "", *at = text;
    snprintf(path, sizeof path, "/proc/%d/statm", (int)pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t got = read(fd, text, sizeof text - 1);
    close(fd);
    enum { MAPPED, RESIDENT, FILE_BACKED, FIELDS };
    uint64_t pages[FIELDS];
    for (int i = 0; i < FIELDS; i++)
        pages[i] = strtoull(at, &at, 10);
    return got > 0 ? (pages[RESIDENT] - pages[FILE_BACKED]) * (uint64_t)getpagesize() : 0;
}

/* Does not reap it, so that its process group can still be named safely. */
static bool has_exited(pid_t pid)
{
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid == pid;
}

/* Returns once the child has exited and its streams are read, or with the reason to kill it. */
static kiln_status watch(supervision *s, kiln_error *err)
{
    const kiln_child *child = s->child;
    uint64_t began_ms = kiln_monotonic_ms(), checked_ms = began_ms;
    for (;;) {
        struct pollfd items[] = {{s->streams[OUTPUT].fd, POLLIN, 0},
                                 {s->streams[EVENTS].fd, POLLIN, 0},
                                 {child->stop.fd, POLLIN, 0},
                                 {kiln_heartbeat_revoked(child->heartbeat).fd, POLLIN, 0}};
        bool is_gone = has_exited(s->pid),
             is_leaving = items[OUTPUT].fd < 0 && items[EVENTS].fd < 0;
        if (poll(items, KILN_COUNT(items),
                 is_gone      ? 0
                 : is_leaving ? 1
                              : CHECK_EVERY_MS) == 0 &&
            is_gone)
            return KILN_OK;
        if (items[2].revents || items[3].revents)
            return kiln_fail(err, KILN_ERR_CANCELLED, "the job was stopped");
        for (int which = 0; which < STREAM_COUNT; which++)
            if (items[which].revents)
                read_stream(s, which);

        uint64_t now_ms = kiln_monotonic_ms();
        if (now_ms - checked_ms < CHECK_EVERY_MS)
            continue;
        checked_ms = now_ms;
        if ((now_ms - began_ms) / 1000 >= child->timeout_s)
            return kiln_fail(err, KILN_ERR_LIMIT,
                             "the job ran past its limit of %" PRIu64 " s; raise it with --timeout",
                             child->timeout_s);
        if (resident_bytes(s->pid) > child->memory_bytes)
            return kiln_fail(err, KILN_ERR_LIMIT,
                             "the job went past its limit of %" PRIu64
                             " MiB of memory; raise it with --memory",
                             child->memory_bytes >> 20);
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

static kiln_status explain_exit(const supervision *s, int wait_status, kiln_error *err)
{
    const char *lead = s->last_output[0] ? "; its last output was: " : "";
    if (WIFSIGNALED(wait_status) && s->runs_reference)
        KILN_TRY(kiln_child_blame_model("the original model", WTERMSIG(wait_status), err));
    if (WIFSIGNALED(wait_status))
        return kiln_fail(err, KILN_ERR_RUNTIME, "the job's process died of signal %d (%s)%s%s",
                         WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)), lead,
                         s->last_output);
    if (s->reported.status != KILN_OK)
        return kiln_fail(err, s->reported.status, "%s", s->reported.message);
    if (WEXITSTATUS(wait_status) == CANNOT_EXECUTE)
        return kiln_fail(err, KILN_ERR_RUNTIME, "cannot run %s%s%s", s->child->argv[0], lead,
                         s->last_output);
    if (WEXITSTATUS(wait_status) != 0)
        return kiln_fail(err, KILN_ERR_RUNTIME, "the job's process exited with %d%s%s",
                         WEXITSTATUS(wait_status), lead, s->last_output);
    return KILN_OK;
}

static kiln_status supervise(supervision *s, kiln_error *err)
{
    kiln_status status = watch(s, err);
    kill(s->pid, SIGKILL);
    kill(-s->pid, SIGKILL); /* Whatever it started. */
    int wait_status = 0;
    while (waitpid(s->pid, &wait_status, 0) < 0)
        if (errno != EINTR)
            return kiln_fail_errno(err, KILN_ERR_IO, "cannot tell how the job's process ended");
    return status == KILN_OK ? explain_exit(s, wait_status, err) : status;
}

kiln_status kiln_child_run(const kiln_child *child, kiln_error *err)
{
    int pipes[STREAM_COUNT][2] = {{-1, -1}, {-1, -1}};
    supervision s = {.child = child, .pid = -1};
    pid_t parent = getpid();
    signal(SIGCHLD, SIG_DFL); /* If it was inherited as ignored, the exit status would be lost. */
    if (pipe2(pipes[OUTPUT], O_CLOEXEC) == 0 && pipe2(pipes[EVENTS], O_CLOEXEC) == 0)
        s.pid = fork();
    if (s.pid == 0)
        become_child(child, parent, pipes[OUTPUT][1], pipes[EVENTS][1]);

    kiln_status status =
        s.pid < 0 ? kiln_fail_errno(err, KILN_ERR_IO, "cannot start the job's process") : KILN_OK;
    for (int which = 0; which < STREAM_COUNT; which++) {
        s.streams[which].fd = pipes[which][0];
        if (pipes[which][1] >= 0)
            close(pipes[which][1]);
    }
    if (status == KILN_OK)
        status = supervise(&s, err);
    for (int which = 0; which < STREAM_COUNT; which++)
        if (s.streams[which].fd >= 0)
            close(s.streams[which].fd);
    return status;
}
