#include "workers/process.h"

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

enum { STREAM_COUNT = 2, CHECK_EVERY_MS = 50, LINE_BYTES = 4096, CANNOT_EXECUTE = 127 };

typedef struct {
    int fd; /* -1 once it has ended. */
    char text[LINE_BYTES];
    size_t size_bytes;
} stream;

typedef struct {
    const kiln_process *process;
    pid_t pid;
    stream streams[STREAM_COUNT];
} supervision;

/* The wheel is built for glibc 2.28, which has no closefrom. */
static void close_from(int first)
{
#if __GLIBC_PREREQ(2, 34)
    closefrom(first);
#else
    for (int fd = first, end = KILN_MIN(getdtablesize(), 1 << 16); fd < end; fd++)
        close(fd);
#endif
}

/* Between fork and exec in a threaded process, only system calls are safe. */
static _Noreturn void execute(const kiln_process *process, int output, int events)
{
    setpgid(0, 0);
    signal(SIGTERM, SIG_IGN); /* Schedulers signal every process; the parent decides. */
    signal(SIGPIPE, SIG_DFL);
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    dup2(events, KILN_PROCESS_EVENTS_FD);
    close_from(KILN_PROCESS_EVENTS_FD + 1);
    if (!process->directory || chdir(process->directory) == 0)
        execvp(process->argv[0], process->argv);
    _exit(CANNOT_EXECUTE);
}

static void take_line(const supervision *s, kiln_process_stream which, char *line)
{
    if (s->process->take_line)
        s->process->take_line(s->process->context, which, line);
}

static void read_stream(supervision *s, kiln_process_stream which)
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

typedef struct {
    char text[1024];
} numbers;

static numbers read_about(long pid, const char *name)
{
    char path[96];
    numbers content = {""};
    snprintf(path, sizeof path, "/proc/%ld/task/%ld/%s", pid, pid, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return content;
    ssize_t got = read(fd, content.text, sizeof content.text - 1);
    close(fd);
    return got > 0 ? content : (numbers){""};
}

/* Mapped files are left out: the kernel can drop their pages, and a model's weights are mapped. */
static uint64_t resident_bytes(long pid)
{
    enum { MAPPED, RESIDENT, FILE_BACKED, FIELDS };
    uint64_t pages[FIELDS];
    numbers sizes = read_about(pid, "statm"), children = read_about(pid, "children");
    char *at = sizes.text;
    for (int i = 0; i < FIELDS; i++)
        pages[i] = strtoull(at, &at, 10);
    uint64_t bytes = (pages[RESIDENT] - pages[FILE_BACKED]) * (uint64_t)getpagesize();

    at = children.text;
    for (long child; (child = strtol(at, &at, 10)) > 0 && *at == ' ';)
        bytes += resident_bytes(child);
    return bytes;
}

static kiln_status check_limits(const supervision *s, uint64_t elapsed_ms, kiln_error *err)
{
    const kiln_process *p = s->process;
    if (p->timeout_s && elapsed_ms / 1000 >= p->timeout_s)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "%s ran past its limit of %" PRIu64 " s; raise it with --timeout", p->name,
                         p->timeout_s);
    if (p->memory_bytes && resident_bytes(s->pid) > p->memory_bytes)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "%s went past its limit of %" PRIu64
                         " MiB of memory; raise it with --memory",
                         p->name, p->memory_bytes >> 20);
    return KILN_OK;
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
    const kiln_process *p = s->process;
    uint64_t began_ms = kiln_monotonic_ms(), checked_ms = began_ms;
    for (;;) {
        struct pollfd items[] = {{s->streams[0].fd, POLLIN, 0},
                                 {s->streams[1].fd, POLLIN, 0},
                                 {p->stop ? p->stop->fd : -1, POLLIN, 0},
                                 {p->other_stop ? p->other_stop->fd : -1, POLLIN, 0}};
        bool is_gone = has_exited(s->pid), is_leaving = items[0].fd < 0 && items[1].fd < 0;
        int pause_ms = is_gone ? 0 : is_leaving ? 1 : CHECK_EVERY_MS;
        if (poll(items, KILN_COUNT(items), pause_ms) == 0 && is_gone)
            return KILN_OK;
        if (items[2].revents || items[3].revents)
            return kiln_fail(err, KILN_ERR_CANCELLED, "%s was stopped", p->name);
        for (int which = 0; which < STREAM_COUNT; which++)
            if (items[which].revents)
                read_stream(s, (kiln_process_stream)which);

        uint64_t now_ms = kiln_monotonic_ms();
        if (now_ms - checked_ms >= CHECK_EVERY_MS) {
            checked_ms = now_ms;
            KILN_TRY(check_limits(s, now_ms - began_ms, err));
        }
    }
}

static kiln_status supervise(supervision *s, kiln_process_end *end, kiln_error *err)
{
    kiln_status status = watch(s, err);
    kill(s->pid, SIGKILL);
    if (s->process->argv)
        kill(-s->pid, SIGKILL);
    int how = 0;
    while (waitpid(s->pid, &how, 0) < 0)
        if (errno != EINTR)
            return kiln_fail_errno(err, KILN_ERR_IO, "cannot tell how %s ended", s->process->name);
    end->signal = WIFSIGNALED(how) ? WTERMSIG(how) : 0;
    end->exit_status = end->signal ? 128 + end->signal : WEXITSTATUS(how);
    end->cannot_execute = s->process->argv && end->exit_status == CANNOT_EXECUTE;
    return status;
}

kiln_status kiln_process_run(const kiln_process *process, kiln_process_end *end, kiln_error *err)
{
    /* A child that runs no program writes nothing to these; they close when it ends. */
    int pipes[STREAM_COUNT][2] = {{-1, -1}, {-1, -1}};
    supervision s = {.process = process, .pid = -1};
    pid_t parent = getpid();
    *end = (kiln_process_end){0};
    signal(SIGCHLD, SIG_DFL); /* If it was inherited as ignored, the exit status would be lost. */
    if (pipe2(pipes[0], O_CLOEXEC) == 0 && pipe2(pipes[1], O_CLOEXEC) == 0)
        s.pid = fork();
    if (s.pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent)
            raise(SIGKILL);
        if (process->argv)
            execute(process, pipes[KILN_PROCESS_OUTPUT][1], pipes[KILN_PROCESS_EVENTS][1]);
        end->is_child = true;
        return KILN_OK;
    }

    kiln_status status = KILN_OK;
    if (s.pid < 0)
        status = kiln_fail_errno(err, KILN_ERR_IO, "cannot start a process for %s", process->name);
    for (int which = 0; which < STREAM_COUNT; which++) {
        s.streams[which].fd = pipes[which][0];
        if (pipes[which][1] >= 0)
            close(pipes[which][1]);
    }
    if (status == KILN_OK)
        status = supervise(&s, end, err);
    for (int which = 0; which < STREAM_COUNT; which++)
        if (s.streams[which].fd >= 0)
            close(s.streams[which].fd);
    return status;
}
