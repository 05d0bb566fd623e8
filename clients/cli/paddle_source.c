/* Translates Paddle inference models with Paddle's own converter. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clients/cli/signals.h"
#include "clients/cli/sources.h"
#include "common/arena.h"
#include "common/files.h"

#define WEIGHTS_SUFFIX ".pdiparams"
#define LOG_NAME "paddle2onnx.log"

enum { READ_BYTES = 1 << 20, QUOTED_BYTES = 400, CHECK_EVERY_MS = 20, CANNOT_EXECUTE = 127 };

typedef struct {
    char *folder, *stem, *program, *weights; /* The last three are names within the first. */
} paddle_model;

static bool exists(kiln_arena *arena, const char *folder, const char *name)
{
    return access(kiln_arena_format(arena, "%s/%s", folder, name), F_OK) == 0;
}

static bool has_pair(kiln_arena *arena, const char *file, const char *suffix, paddle_model *model)
{
    if (!kiln_path_has_suffix(file, suffix))
        return false;
    model->stem = kiln_arena_format(arena, "%.*s", (int)(strlen(file) - strlen(suffix)), file);
    model->program = kiln_arena_strdup(arena, file);
    model->weights = kiln_arena_format(arena, "%s" WEIGHTS_SUFFIX, model->stem);
    return exists(arena, model->folder, model->weights);
}

static bool is_program(kiln_arena *arena, const char *file, paddle_model *model)
{
    return has_pair(arena, file, ".json", model) || has_pair(arena, file, ".pdmodel", model);
}

static bool find_model(kiln_arena *arena, const char *source, paddle_model *model)
{
    struct dirent **entries;
    int count = scandir(source, &entries, NULL, alphasort);
    if (count < 0) {
        const char *name = kiln_path_name(source);
        model->folder = kiln_arena_format(arena, "%.*s.", (int)(name - source), source);
        return is_program(arena, name, model);
    }
    bool found = false;
    model->folder = kiln_arena_strdup(arena, source);
    for (int i = 0; i < count; i++) {
        found = found || is_program(arena, entries[i]->d_name, model);
        free(entries[i]);
    }
    free(entries);
    return found;
}

bool kiln_paddle_names(const char *source)
{
    kiln_arena *arena = kiln_arena_create();
    paddle_model model;
    bool found = find_model(arena, source, &model);
    kiln_arena_destroy(arena);
    return found;
}

void kiln_paddle_spare_files(const char *source, kiln_parcel *parcel)
{
    kiln_arena *arena = kiln_arena_create();
    paddle_model model;
    if (find_model(arena, source, &model)) {
        kiln_parcel_spare(parcel, kiln_arena_format(arena, "%s/%s", model.folder, model.program));
        kiln_parcel_spare(parcel, kiln_arena_format(arena, "%s/%s", model.folder, model.weights));
    }
    kiln_arena_destroy(arena);
}

/* The PATH may be relative to a directory that the converter will not run in. "" if it is not
 * found. */
static char *find_converter(kiln_arena *arena)
{
    char *folders = kiln_arena_strdup(arena, getenv("PATH") ? getenv("PATH") : "");
    for (const char *folder; (folder = strsep(&folders, ":"));) {
        char *real = realpath(*folder ? folder : ".", NULL);
        char *path = real ? kiln_arena_format(arena, "%s/paddle2onnx", real) : "";
        free(real);
        if (access(path, X_OK) == 0 && !kiln_path_is_folder(path))
            return path;
    }
    return "";
}

/* Between fork and exec in a threaded process, only system calls are safe. The converter
 * writes a large model's weights into its current directory, so that is the model's folder. */
static _Noreturn void become_converter(char *const *argv, const char *folder, pid_t parent)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int log =
        chdir(folder) == 0 ? open(LOG_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : -1;
    if (getppid() != parent || dup2(log, STDOUT_FILENO) < 0 || dup2(log, STDERR_FILENO) < 0)
        _exit(EXIT_FAILURE);
    execv(argv[0], argv);
    _exit(CANNOT_EXECUTE);
}

static kiln_status run_logged(char *const *argv, const char *folder, bool *succeeded,
                              kiln_error *err)
{
    kiln_latch interrupt = kiln_signals_catch(0).stop;
    pid_t parent = getpid(), pid = fork();
    if (pid < 0)
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot start paddle2onnx");
    if (pid == 0)
        become_converter(argv, folder, parent);

    int wait_status = -1;
    while (waitpid(pid, &wait_status, WNOHANG) == 0)
        if (kiln_latch_wait(interrupt, CHECK_EVERY_MS))
            kill(pid, SIGKILL);
    if (kiln_latch_is_raised(interrupt))
        return kiln_fail(err, KILN_ERR_CANCELLED, "interrupted");
    if (WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == CANNOT_EXECUTE)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "a Paddle model needs paddle2onnx on the PATH; get it with "
                         "'pip install paddle2onnx paddlepaddle packaging'");
    *succeeded = wait_status == 0;
    return KILN_OK;
}

static const char *read_log(kiln_arena *arena, const char *log_path)
{
    kiln_bytes log;
    kiln_error unreadable;
    if (kiln_file_map(log_path, &log, &unreadable) != KILN_OK)
        return "";
    const char *text = kiln_arena_format(arena, "%.*s", (int)KILN_MIN(log.size_bytes, READ_BYTES),
                                         (const char *)log.data);
    kiln_file_unmap(&log);
    return text;
}

/* The converter ends a refusal with a crash report, so its first error says more than its end. */
static kiln_status quote_failure(const char *source, const char *log, kiln_error *err)
{
    const char *quote = strstr(log, "[ERROR]");
    size_t length = KILN_MIN(quote ? strcspn(quote, "\n") : strlen(log), QUOTED_BYTES);
    kiln_fail(err, KILN_ERR_INPUT, "paddle2onnx cannot translate %s%s; it says: %.*s", source,
              strstr(log, "Only support e4m3")
                  ? " (an int8 model needs pip install 'paddle2onnx<2')"
                  : "",
              (int)length, quote ? quote : log + strlen(log) - length);
    for (char *newline = err->message; (newline = strchr(newline, '\n'));)
        *newline = ' ';
    return err->status;
}

static kiln_status translate(kiln_arena *arena, const char *source, const char *folder, char **path,
                             kiln_error *err)
{
    paddle_model model = {0};
    char *model_folder = find_model(arena, source, &model) ? realpath(model.folder, NULL) : NULL;
    if (!model_folder)
        return kiln_fail(err, KILN_ERR_INPUT, "%s is not a Paddle inference model", source);
    model.folder = kiln_arena_strdup(arena, model_folder);
    free(model_folder);

    /* The output's name becomes the job's, and these two stems say nothing. */
    bool is_generic = strcmp(model.stem, "model") == 0 || strcmp(model.stem, "inference") == 0;
    char *output = kiln_arena_format(arena, "%s/%s.onnx", folder,
                                     is_generic ? kiln_path_name(model.folder) : model.stem);
    char *log_path = kiln_arena_format(arena, "%s/" LOG_NAME, folder);
    char *argv[] = {find_converter(arena),
                    kiln_arena_format(arena, "--model_dir=%s", model.folder),
                    kiln_arena_format(arena, "--model_filename=%s", model.program),
                    kiln_arena_format(arena, "--params_filename=%s", model.weights),
                    kiln_arena_format(arena, "--save_file=%s", output),
                    "--opset_version=19",
                    "--optimize_tool=None", /* Its optimisers may install packages. */
                    NULL};
    bool succeeded = false;
    KILN_TRY(run_logged(argv, folder, &succeeded, err));
    if (!succeeded &&
        strstr(read_log(arena, log_path), "unrecognized arguments: --optimize_tool")) {
        argv[KILN_COUNT(argv) - 2] = NULL; /* Version 1 has no optimisers. */
        KILN_TRY(run_logged(argv, folder, &succeeded, err));
    }
    if (!succeeded || access(output, F_OK) != 0)
        return quote_failure(source, read_log(arena, log_path), err);
    *path = kiln_strdup(output);
    return KILN_OK;
}

kiln_status kiln_paddle_translate(const char *source, const char *folder, char **path,
                                  kiln_error *err)
{
    kiln_arena *arena = kiln_arena_create();
    kiln_status status = translate(arena, source, folder, path, err);
    kiln_arena_destroy(arena);
    return status;
}
