/* Runs the Python front end, clients/python/kiln_hf, whose command.py is the other end. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/signals.h"
#include "clients/cli/sources.h"
#include "common/arena.h"
#include "common/files.h"
#include "workers/process.h"

#define SCHEME "hf://"
#define PULL_REQUEST "@refs/pr/"

enum { EXIT_UNEQUIPPED = 4 };

bool kiln_hub_names(const char *source)
{
    return strncmp(source, SCHEME, strlen(SCHEME)) == 0;
}

static bool names_a_repository(const char *address)
{
    const char *rest = address + strcspn(address, "/");
    rest += *rest ? 1 + strcspn(rest + 1, "/@") : 0;
    if (strncmp(rest, PULL_REQUEST, strlen(PULL_REQUEST)) == 0)
        rest += strlen(PULL_REQUEST);
    rest += strcspn(rest, "/");
    return !rest[strspn(rest, "/")];
}

bool kiln_checkpoint_names(const char *source)
{
    if (kiln_hub_names(source))
        return names_a_repository(source + strlen(SCHEME));
    char *config = kiln_format("%s/config.json", source);
    bool is_checkpoint = access(config, F_OK) == 0 && !kiln_paddle_names(source);
    free(config);
    return is_checkpoint;
}

typedef struct {
    bool is_quiet;
    kiln_error error;
} listener;

/* What the libraries print is dropped: it may quote an address with its password. */
static void take_line(void *context, kiln_process_stream stream, char *line)
{
    listener *l = context;
    if (stream != KILN_PROCESS_EVENTS)
        return;
    const char *kind = strsep(&line, " ");
    if (line && strcmp(kind, "say") == 0 && !l->is_quiet)
        kiln_command_tell("%s", line);
    if (line && strcmp(kind, "error") == 0) {
        long status = strtol(line, &line, 10);
        kiln_fail(&l->error,
                  status > KILN_OK && status <= KILN_ERR_INTERNAL ? (kiln_status)status
                                                                  : KILN_ERR_INTERNAL,
                  "%s", line + (*line == ' '));
    }
}

static kiln_status run(char *const *argv, bool is_quiet, bool *is_unequipped, kiln_error *err)
{
    kiln_latch interrupt = kiln_signals_catch(0).stop;
    listener l = {.is_quiet = is_quiet};
    kiln_process python = {.name = "the Python front end",
                           .argv = argv,
                           .take_line = take_line,
                           .context = &l,
                           .stop = &interrupt};
    kiln_process_end end;
    *is_unequipped = false;
    KILN_TRY(kiln_process_run(&python, &end, err));
    *is_unequipped = end.cannot_execute || end.exit_status == EXIT_UNEQUIPPED;
    if (end.cannot_execute)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "hub names, checkpoints and raw samples need Python, and %s cannot be "
                         "run; pip install 'WHEEL[hf]' with the file from `make wheel`, and put "
                         "that Python on the PATH or in KILN_PYTHON",
                         argv[0]);
    if (l.error.status != KILN_OK)
        return (*err = l.error).status;
    return end.exit_status == 0
               ? KILN_OK
               : kiln_fail(err, KILN_ERR_INTERNAL, "%s %s ended with status %d%s", argv[0], argv[1],
                           end.exit_status, end.signal ? "; it may have run out of memory" : "");
}

static char *beside_program(kiln_arena *arena, const char *path)
{
    char *program = realpath("/proc/self/exe", NULL);
    char *bin = kiln_path_parent(program ? program : ".");
    char *joined = kiln_arena_format(arena, "%s/../%s", bin, path);
    free(bin);
    free(program);
    return joined;
}

/* A build has a link to the Python that it was made with, for when the user's lacks a package. */
static kiln_status run_some_python(kiln_arena *arena, char **argv, bool is_quiet, kiln_error *err)
{
    char *chosen = getenv("KILN_PYTHON"), *own = beside_program(arena, "libexec/kiln-python");
    bool is_chosen = chosen && *chosen, is_unequipped;
    argv[0] = is_chosen ? chosen : "python3";
    kiln_status status = run(argv, is_quiet, &is_unequipped, err);
    if (is_chosen || !is_unequipped || access(own, X_OK) != 0)
        return status;
    argv[0] = own;
    return run(argv, is_quiet, &is_unequipped, err);
}

static kiln_status prepare(kiln_arena *arena, const kiln_arguments *arguments, const char *source,
                           const char *prompt, const char *folder, json_t **prepared,
                           kiln_error *err)
{
    static const char *const flags[] = {"samples", "task",      "columns", "preprocessor",
                                        "metric",  "max-error", "target"};
    char *argv[KILN_COUNT(flags) + 8] = {NULL, beside_program(arena, "share/kiln/front_end.py"),
                                         kiln_arena_format(arena, "--source=%s", source),
                                         kiln_arena_format(arena, "--scratch=%s", folder)};
    size_t count = 4;
    for (size_t i = 0; i < KILN_COUNT(flags); i++)
        if (kiln_argument(arguments, flags[i]))
            argv[count++] =
                kiln_arena_format(arena, "--%s=%s", flags[i], kiln_argument(arguments, flags[i]));
    if (kiln_argument(arguments, "trust-remote-code"))
        argv[count++] = "--trust-remote-code";
    if (kiln_argument(arguments, "recipe"))
        argv[count++] = "--metric="; /* A recipe has its own measure and budget. */
    if (prompt)
        argv[count++] = kiln_arena_format(arena, "--prompt=%s", prompt);
    KILN_TRY(run_some_python(arena, argv, kiln_argument(arguments, "quiet"), err));

    json_error_t fault;
    *prepared = json_load_file(kiln_arena_format(arena, "%s/prepared.json", folder), 0, &fault);
    return *prepared ? KILN_OK
                     : kiln_fail(err, KILN_ERR_INTERNAL, "cannot read the front end's result: %s",
                                 fault.text);
}

kiln_status kiln_front_end_tokenize(const kiln_arguments *arguments, const char *source,
                                    const char *prompt, const char *folder, json_t **prepared,
                                    kiln_error *err)
{
    kiln_arena *arena = kiln_arena_create();
    kiln_status status = prepare(arena, arguments, source, prompt, folder, prepared, err);
    kiln_arena_destroy(arena);
    return status;
}

kiln_status kiln_front_end_prepare(const kiln_arguments *arguments, const char *source,
                                   const char *folder, json_t **prepared, kiln_error *err)
{
    return kiln_front_end_tokenize(arguments, source, NULL, folder, prepared, err);
}
