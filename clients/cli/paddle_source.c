/* Translates Paddle inference models with Paddle's own converter. */
#include <dirent.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/signals.h"
#include "clients/cli/sources.h"
#include "common/arena.h"
#include "common/files.h"
#include "workers/process.h"

#define WEIGHTS_SUFFIX ".pdiparams"

enum { LOG_BYTES = 1 << 20, QUOTED_BYTES = 400 };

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

static void keep_line(void *context, kiln_process_stream stream, char *line)
{
    kiln_buffer *log = context;
    if (stream == KILN_PROCESS_OUTPUT && log->size_bytes < LOG_BYTES)
        kiln_buffer_printf(log, "%s\n", line);
}

/* The converter writes a large model's weights into its current directory, so that is `folder`. */
static kiln_status run_logged(kiln_arena *arena, char *const *argv, const char *folder,
                              const char **log, bool *succeeded, kiln_error *err)
{
    kiln_buffer output = {0};
    kiln_latch interrupt = kiln_signals_catch(0).stop;
    kiln_process converter = {.name = "paddle2onnx",
                              .argv = argv,
                              .directory = folder,
                              .take_line = keep_line,
                              .context = &output,
                              .stop = &interrupt};
    kiln_process_end end;
    kiln_status status = kiln_process_run(&converter, &end, err);
    *log = kiln_arena_strdup(arena, kiln_buffer_text(&output));
    kiln_buffer_free(&output);
    *succeeded = end.exit_status == 0;
    if (status == KILN_OK && end.cannot_execute)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "a Paddle model needs paddle2onnx on the PATH; get it with "
                         "'pip install paddle2onnx paddlepaddle packaging'");
    return status;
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
    char *argv[] = {find_converter(arena),
                    kiln_arena_format(arena, "--model_dir=%s", model.folder),
                    kiln_arena_format(arena, "--model_filename=%s", model.program),
                    kiln_arena_format(arena, "--params_filename=%s", model.weights),
                    kiln_arena_format(arena, "--save_file=%s", output),
                    "--opset_version=19",
                    "--optimize_tool=None", /* Its optimisers may install packages. */
                    NULL};
    const char *log;
    bool succeeded = false;
    KILN_TRY(run_logged(arena, argv, folder, &log, &succeeded, err));
    if (!succeeded && strstr(log, "unrecognized arguments: --optimize_tool")) {
        argv[KILN_COUNT(argv) - 2] = NULL; /* Version 1 has no optimisers. */
        KILN_TRY(run_logged(arena, argv, folder, &log, &succeeded, err));
    }
    if (!succeeded || access(output, F_OK) != 0)
        return quote_failure(source, log, err);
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
