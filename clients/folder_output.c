#include "clients/folder_output.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/output_rule.h"
#include "clients/receipts.h"
#include "common/arena.h"
#include "common/files.h"
#include "protocol/transfer.h"

typedef struct {
    const kiln_outputs *outputs;
    const char *path; /* It ends with a slash. */
    kiln_arena *arena;
    json_t *report;  /* The earlier result's, or NULL. */
    json_t *earlier; /* Its files' hashes, by their paths in the folder. */
    json_t *wanted;  /* The new files, likewise; null for one that is not made yet. */
    const char *model, *earlier_model; /* Their main files' names. */
} folder;

bool kiln_outputs_have_folder(const kiln_outputs *outputs)
{
    const char *path = outputs->paths[KILN_OUTPUT_MODEL];
    return path && kiln_path_has_suffix(path, "/");
}

void kiln_outputs_expect_folder(kiln_outputs *outputs)
{
    char *path = outputs->paths[KILN_OUTPUT_MODEL];
    if (!path || !*path || kiln_outputs_have_folder(outputs))
        return;
    size_t length = strlen(path);
    if (outputs->is_default[KILN_OUTPUT_MODEL])
        length -= strlen(".onnx");
    else if (kiln_path_has_suffix(path, ".onnx"))
        return;
    outputs->paths[KILN_OUTPUT_MODEL] = kiln_format("%.*s/", (int)length, path);
    free(path);
}

/* Neither need exist yet. */
static bool lies_at(const char *path, const char *folder_path, const char *name)
{
    char *inner = kiln_format("%s%s", folder_path, name);
    bool is_same = path && (strcmp(path, inner) == 0 || kiln_paths_name_one_file(path, inner));
    free(inner);
    return is_same;
}

kiln_outputs kiln_outputs_beside_folder(const kiln_outputs *outputs)
{
    const char *path = outputs->paths[KILN_OUTPUT_MODEL];
    kiln_outputs rest = *outputs;
    rest.paths[KILN_OUTPUT_MODEL] = NULL;
    if (lies_at(rest.paths[KILN_OUTPUT_REPORT], path, KILN_OUTCOME_REPORT))
        rest.paths[KILN_OUTPUT_REPORT] = NULL;
    return rest;
}

static char *inside(const folder *f, const char *name)
{
    return kiln_arena_format(f->arena, "%s%s", f->path, name);
}

static bool is_regular(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISREG(info.st_mode);
}

static void read_earlier(folder *f)
{
    const char *path = inside(f, KILN_OUTCOME_REPORT), *name;
    json_t *report = is_regular(path) ? json_load_file(path, 0, NULL) : NULL, *hash;
    if (!json_object_get(report, "verdict") || !json_object_get(report, "schema")) {
        json_decref(report);
        return;
    }
    f->report = report;
    json_object_foreach (json_object_get(report, "files"), name, hash)
        if (kiln_folder_path_is_safe(name))
            json_object_set(f->earlier, name, hash);
    f->earlier_model = kiln_main_file_name(report);
    for (const char *const *file = kiln_model_file_names; *file; file++)
        if (*kiln_report_model_hash(report, *file))
            json_object_set_new(f->earlier, *file,
                                json_string(kiln_report_model_hash(report, *file)));
    json_object_set_new(f->earlier, KILN_OUTCOME_REPORT, json_string(""));
}

static void expect_files(folder *f)
{
    size_t index;
    json_t *file, *spec = f->outputs->inputs ? f->outputs->inputs->spec : NULL;
    json_object_set_new(f->wanted, KILN_OUTCOME_REPORT, json_null());
    json_array_foreach (json_object_get(spec, "files"), index, file)
        if (kiln_companion_path(file))
            json_object_set(f->wanted, kiln_companion_path(file), file);
    f->model = kiln_main_file_name(spec);
    if (*kiln_field_text(spec, "encoder"))
        json_object_set_new(f->wanted, KILN_OUTCOME_ENCODER, json_null());
    if (kiln_files_make_a_folder(spec))
        json_object_set_new(f->wanted, KILN_MODEL_CARD, json_null());
}

static void list_files(folder *f, const json_t *view)
{
    bool has_model = kiln_job_is_fit(view, f->outputs->allows_unproven);
    size_t index;
    json_t *file;
    f->model = kiln_main_file_name(json_object_get(view, "outcome"));
    json_array_foreach (json_object_get(json_object_get(view, "outcome"), "files"), index, file) {
        const char *path = kiln_field_text(file, "path"), *companion = kiln_companion_path(file);
        if (has_model ? strcmp(path, KILN_OUTCOME_RECIPE) != 0 &&
                            strcmp(path, KILN_OUTCOME_TRANSCRIPTS) != 0
                      : strcmp(path, KILN_OUTCOME_REPORT) == 0)
            json_object_set(f->wanted, companion ? companion : path, file);
    }
}

static folder open_folder(const kiln_outputs *outputs, const json_t *view)
{
    folder f = {.outputs = outputs,
                .path = outputs->paths[KILN_OUTPUT_MODEL],
                .arena = kiln_arena_create(),
                .earlier = json_object(),
                .wanted = json_object(),
                .model = KILN_OUTCOME_MODEL,
                .earlier_model = KILN_OUTCOME_MODEL};
    read_earlier(&f);
    if (view)
        list_files(&f, view);
    return f;
}

static kiln_status close_folder(folder *f, kiln_status status)
{
    json_decref(f->wanted);
    json_decref(f->earlier);
    json_decref(f->report);
    kiln_arena_destroy(f->arena);
    return status;
}

static bool is_there(const folder *f, const char *name)
{
    return kiln_file_has_hash(inside(f, name),
                              kiln_field_text(json_object_get(f->wanted, name), "hash"));
}

/* Is a folder on the way to it a link, or no folder? */
static bool is_barred(const folder *f, const char *name)
{
    struct stat info;
    for (const char *slash = name; (slash = strchr(slash, '/')); slash++)
        if (lstat(kiln_arena_format(f->arena, "%s%.*s", f->path, (int)(slash - name), name),
                  &info) == 0 &&
            !S_ISDIR(info.st_mode))
            return true;
    return false;
}

static bool is_unchanged(const folder *f, const char *name)
{
    const char *path = inside(f, name);
    if (!json_object_get(f->earlier, name) || !is_regular(path) || is_barred(f, name))
        return false;
    return strcmp(name, KILN_OUTCOME_REPORT) == 0 ||
           kiln_file_has_hash(path, kiln_field_text(f->earlier, name));
}

static kiln_status check_file(const folder *f, const char *name, kiln_error *err)
{
    const kiln_outputs *outputs = f->outputs;
    const char *path = inside(f, name);
    if (!kiln_folder_path_is_safe(name))
        return kiln_fail(err, KILN_ERR_PROTOCOL, "the job's results include the unsafe path '%s'",
                         name);
    if (outputs->inputs && kiln_parcel_holds(outputs->inputs, path))
        return kiln_fail(err, KILN_ERR_USAGE, "%s is an input of the job; write somewhere else",
                         path);
    kiln_outputs rest = kiln_outputs_beside_folder(outputs);
    for (int i = 0; i < KILN_OUTPUT_COUNT; i++)
        if (lies_at(rest.paths[i], f->path, name))
            return kiln_fail(err, KILN_ERR_USAGE, "the %s and a file of the folder both name %s",
                             kiln_output_labels[i], path);
    if (is_barred(f, name) ||
        (kiln_path_is_taken(path) && !is_there(f, name) && !is_unchanged(f, name)))
        return kiln_refuse_foreign(path, err);
    return KILN_OK;
}

static kiln_status check_writable(const folder *f, kiln_error *err)
{
    char *path = kiln_arena_strdup(f->arena, f->path);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    if (f->outputs->is_default[KILN_OUTPUT_MODEL] && kiln_path_is_link(path))
        return kiln_refuse_foreign(path, err);
    while (!kiln_path_is_taken(path) && strcmp(path, ".") != 0 && strcmp(path, "/") != 0) {
        char *parent = kiln_path_parent(path);
        path = kiln_arena_strdup(f->arena, parent);
        free(parent);
    }
    if (!kiln_path_is_folder(path))
        return kiln_fail(err, KILN_ERR_USAGE, "cannot write in %s: it is not a folder", path);
    return access(path, W_OK | X_OK) == 0
               ? KILN_OK
               : kiln_fail_errno(err, KILN_ERR_USAGE, "cannot write in %s", path);
}

static bool is_of_another_model(const folder *f)
{
    const json_t *hashes = json_object_get(f->report, "hashes");
    const kiln_origin *origin = &f->outputs->origin;
    if (!is_unchanged(f, f->earlier_model) || is_there(f, f->model) ||
        (origin->source_hash &&
         strcmp(origin->source_hash, kiln_field_text(hashes, "source")) == 0))
        return false;
    return kiln_receipt_look_up(kiln_field_text(f->earlier, f->earlier_model), origin) !=
           KILN_RECEIPT_SAME_MODEL;
}

/* The model's name is checked even if none is handed out, since the report would speak of it. */
static kiln_status check(const folder *f, kiln_error *err)
{
    const char *name;
    json_t *file;
    KILN_TRY(check_writable(f, err));
    json_object_foreach (f->wanted, name, file)
        KILN_TRY(check_file(f, name, err));
    if (!json_object_get(f->wanted, f->model))
        KILN_TRY(check_file(f, f->model, err));
    if (f->outputs->is_default[KILN_OUTPUT_MODEL] && is_of_another_model(f))
        return kiln_fail(err, KILN_ERR_USAGE,
                         "%s is the result of another model of that name; move it, or write "
                         "somewhere else with -o",
                         f->path);
    return KILN_OK;
}

kiln_status kiln_folder_output_check(const kiln_outputs *outputs, kiln_connection *connection,
                                     const json_t *view, kiln_error *err)
{
    folder f = open_folder(outputs, view);
    if (!view)
        expect_files(&f);
    kiln_status status = check(&f, err);
    if (status == KILN_OK && view && !outputs->inputs && !is_there(&f, f.model))
        status = kiln_outputs_check_not_submitted(inside(&f, f.model), connection, view, err);
    return close_folder(&f, status);
}

/* Without a new model, the earlier report goes with the earlier model. */
static bool is_leaving(const folder *f, const char *name, bool loses_model)
{
    const kiln_parcel *inputs = f->outputs->inputs;
    const char *path = inside(f, name);
    return (loses_model || !json_object_get(f->wanted, name)) && is_unchanged(f, name) &&
           !(inputs && kiln_parcel_holds(inputs, path));
}

static kiln_status set_aside(const folder *f, char **model, kiln_error *err)
{
    bool loses_model = !json_object_get(f->wanted, f->model) && is_unchanged(f, f->earlier_model);
    KILN_VECTOR(char *) paths = {0};
    const char *name;
    json_t *hash;
    json_object_foreach (f->earlier, name, hash)
        if (is_leaving(f, name, loses_model))
            KILN_ARENA_PUSH(f->arena, paths, inside(f, name));

    int number = kiln_free_aside_number(paths.items, paths.count);
    KILN_EACH (path, paths) {
        char *aside;
        KILN_TRY(kiln_file_set_aside(*path, number, &aside, err));
        if (strcmp(*path, inside(f, f->earlier_model)) == 0)
            *model = aside;
        else
            free(aside);
    }
    return KILN_OK;
}

static char *staged_path(const folder *f, const char *stage, const char *name)
{
    kiln_digest digest = kiln_sha256_bytes(name, strlen(name));
    return kiln_arena_format(f->arena, "%s/%s", stage, kiln_digest_to_hex(&digest).text);
}

static kiln_status move_in(const folder *f, const char *stage, const char *name, kiln_error *err)
{
    const char *staged = staged_path(f, stage, name), *path = inside(f, name);
    if (!kiln_path_is_taken(staged))
        return KILN_OK;
    char *parent = kiln_path_parent(path);
    kiln_status status = kiln_folder_create(parent, 0777, err);
    free(parent);
    if (status == KILN_OK && rename(staged, path) != 0)
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", path);
    return status;
}

/* All is fetched before anything is replaced. The model comes after what it needs, and the report
 * last, so that a command which was killed in between can be run again. */
static kiln_status save(const folder *f, kiln_connection *connection, const char *stage,
                        char **model, kiln_error *err)
{
    const char *name;
    json_t *file;
    json_object_foreach (f->wanted, name, file)
        if (!is_there(f, name))
            KILN_TRY(kiln_download(connection, file, staged_path(f, stage, name), err));
    KILN_TRY(set_aside(f, model, err));
    json_object_foreach (f->wanted, name, file)
        if (strcmp(name, f->model) != 0 && strcmp(name, KILN_OUTCOME_REPORT) != 0)
            KILN_TRY(move_in(f, stage, name, err));
    KILN_TRY(move_in(f, stage, f->model, err));
    return move_in(f, stage, KILN_OUTCOME_REPORT, err);
}

kiln_status kiln_folder_output_save(const kiln_outputs *outputs, kiln_connection *connection,
                                    const json_t *view, char **model, kiln_error *err)
{
    folder f = open_folder(outputs, view);
    const json_t *result = json_object_get(f.wanted, f.model);
    if (result && outputs->keeps_receipts)
        kiln_receipt_write(kiln_field_text(result, "hash"), &outputs->origin,
                           kiln_field_text(view, "job"));
    char *stage = NULL;
    kiln_status status = kiln_folder_create_temporary(f.path, &stage, err);
    if (status == KILN_OK)
        status = save(&f, connection, stage, model, err);
    kiln_folder_remove(stage);
    free(stage);
    return close_folder(&f, status);
}

bool kiln_folder_output_is_saved(const kiln_outputs *outputs, const json_t *view)
{
    folder f = open_folder(outputs, view);
    bool is_saved = true;
    const char *name;
    json_t *file;
    json_object_foreach (f.wanted, name, file)
        is_saved = is_saved && is_there(&f, name);
    close_folder(&f, KILN_OK);
    return is_saved;
}

kiln_status kiln_folder_output_withdraw(const kiln_outputs *outputs, char **model, kiln_error *err)
{
    folder f = open_folder(outputs, NULL);
    bool is_own = is_unchanged(&f, f.earlier_model) && check(&f, err) == KILN_OK;
    return close_folder(&f, is_own ? set_aside(&f, model, err) : KILN_OK);
}
