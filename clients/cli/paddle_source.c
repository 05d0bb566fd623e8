/* Translates Paddle inference models with Paddle's own converter. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clients/cli/sources.h"
#include "common/arena.h"
#include "common/files.h"

#define WEIGHTS_SUFFIX ".pdiparams"

enum { QUOTED_BYTES = 400 };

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

static kiln_status run_logged(char *const *argv, const char *log_path, bool *succeeded, kiln_error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log_path, O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    pid_t pid;
    int code = posix_spawnp(&pid, argv[0], &actions, NULL, argv, environ), wait_status = -1;
    posix_spawn_file_actions_destroy(&actions);
    if (code != 0)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "a Paddle model needs paddle2onnx on the PATH (%s); get it with "
                         "'pip install paddle2onnx paddlepaddle'",
                         strerror(code));
    while (waitpid(pid, &wait_status, 0) < 0 && errno == EINTR)
        continue;
    *succeeded = wait_status == 0;
    return KILN_OK;
}

static kiln_status quote_failure(const char *source, const char *log_path, kiln_error *err)
{
    kiln_bytes log;
    KILN_TRY(kiln_file_map(log_path, &log, err));
    size_t length = KILN_MIN(log.size_bytes, QUOTED_BYTES);
    kiln_fail(err, KILN_ERR_INPUT, "paddle2onnx cannot translate %s; it ends with: %.*s", source,
              (int)length, (const char *)log.data + log.size_bytes - length);
    kiln_file_unmap(&log);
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
    char *log_path = kiln_arena_format(arena, "%s/paddle2onnx.log", folder);
    char *argv[] = {"paddle2onnx",
                    kiln_arena_format(arena, "--model_dir=%s", model.folder),
                    kiln_arena_format(arena, "--model_filename=%s", model.program),
                    kiln_arena_format(arena, "--params_filename=%s", model.weights),
                    kiln_arena_format(arena, "--save_file=%s", output),
                    "--opset_version=19",
                    "--optimize_tool=None", /* Its default installs packages. */
                    NULL};
    bool succeeded = false;
    KILN_TRY(run_logged(argv, log_path, &succeeded, err));
    if (!succeeded || access(output, F_OK) != 0)
        return quote_failure(source, log_path, err);
    *path = kiln_strdup(output);
    return KILN_OK;
}

kiln_status kiln_paddle_translate(const char *source, const char *folder, char **path, kiln_error *err)
{
    kiln_arena *arena = kiln_arena_create();
    kiln_status status = translate(arena, source, folder, path, err);
    kiln_arena_destroy(arena);
    return status;
}
