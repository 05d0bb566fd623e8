#include "clients/output_rule.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/folder_output.h"
#include "clients/receipts.h"
#include "common/files.h"

const char *const kiln_output_labels[KILN_OUTPUT_COUNT] = {"model", "recipe", "tuning", "page",
                                                           "report"};

bool kiln_path_is_taken(const char *path)
{
    struct stat info;
    return path && lstat(path, &info) == 0;
}

bool kiln_path_is_link(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISLNK(info.st_mode);
}

/* Empty unless it is a regular file that can be read. */
static kiln_digest_hex hash_of(const char *path)
{
    struct stat info;
    kiln_digest digest;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode) ||
        kiln_sha256_file(path, &digest, &(kiln_error){0}) != KILN_OK)
        return (kiln_digest_hex){""};
    return kiln_digest_to_hex(&digest);
}

bool kiln_file_has_hash(const char *path, const char *hash)
{
    return *hash && strcmp(hash_of(path).text, hash) == 0;
}

const json_t *kiln_output_file(const json_t *view, kiln_output_part part)
{
    static const char *const names[KILN_OUTPUT_COUNT] = {[KILN_OUTPUT_MODEL] = KILN_OUTCOME_MODEL,
                                                         [KILN_OUTPUT_RECIPE] = KILN_OUTCOME_RECIPE,
                                                         [KILN_OUTPUT_REPORT] =
                                                             KILN_OUTCOME_REPORT};
    return names[part] ? kiln_files_find(json_object_get(view, "outcome"), names[part]) : NULL;
}

char *kiln_output_weights_path(const kiln_outputs *outputs, const json_t *file)
{
    static const char *const not_weights[] = {KILN_OUTCOME_MODEL, KILN_OUTCOME_REPORT,
                                              KILN_OUTCOME_RECIPE, KILN_OUTCOME_TRANSCRIPTS, NULL};
    const char *model = outputs->paths[KILN_OUTPUT_MODEL];
    const char *name = kiln_path_name(kiln_field_text(file, "path"));
    if (!model || kiln_companion_path(file) || kiln_name_index(not_weights, name) >= 0)
        return NULL;
    return kiln_format("%.*s%s", (int)(kiln_path_name(model) - model), model, name);
}

bool kiln_paths_name_one_file(const char *a, const char *b)
{
    char *a_folder = kiln_path_parent(a), *b_folder = kiln_path_parent(b);
    bool is_same =
        kiln_paths_are_one_file(a, b) || (strcmp(kiln_path_name(a), kiln_path_name(b)) == 0 &&
                                          kiln_paths_are_one_file(a_folder, b_folder));
    free(a_folder);
    free(b_folder);
    return is_same;
}

static kiln_status check_writable(const char *path, const kiln_parcel *inputs, kiln_error *err)
{
    struct stat info;
    if (!*kiln_path_name(path) || (stat(path, &info) == 0 && !S_ISREG(info.st_mode)))
        return kiln_fail(err, KILN_ERR_USAGE, "cannot write '%s': name a regular file", path);
    if (inputs && kiln_parcel_holds(inputs, path))
        return kiln_fail(err, KILN_ERR_USAGE, "%s is an input of the job; write somewhere else",
                         path);

    char *folder = kiln_path_parent(path);
    kiln_status status = access(folder, W_OK | X_OK) == 0
                             ? KILN_OK
                             : kiln_fail_errno(err, KILN_ERR_USAGE, "cannot write in %s", folder);
    free(folder);
    return status;
}

/* `owner` is a spec or an outcome. */
static kiln_status check_one_file(const kiln_outputs *outputs, const json_t *owner, kiln_error *err)
{
    const char *path = outputs->paths[KILN_OUTPUT_MODEL];
    if (!path || strcmp(kiln_main_file_name(owner), KILN_OUTCOME_MODEL) == 0)
        return KILN_OK;
    return kiln_fail(err, KILN_ERR_USAGE,
                     "the model is an encoder and a decoder, so %s cannot hold it; name a folder, "
                     "with a slash at its end",
                     path);
}

static kiln_status check_paths(const kiln_outputs *outputs, kiln_error *err)
{
    for (int i = 0; i < KILN_OUTPUT_COUNT; i++) {
        const char *path = outputs->paths[i];
        if (path)
            KILN_TRY(check_writable(path, outputs->inputs, err));
        for (int j = 0; path && j < i; j++)
            if (outputs->paths[j] && kiln_paths_name_one_file(path, outputs->paths[j]))
                return kiln_fail(err, KILN_ERR_USAGE, "the %s and the %s both name %s",
                                 kiln_output_labels[j], kiln_output_labels[i], path);
    }
    return KILN_OK;
}

kiln_status kiln_refuse_foreign(const char *path, kiln_error *err)
{
    return kiln_fail(err, KILN_ERR_USAGE,
                     "%s exists, and is not known as Kiln's own result for this model; move it, "
                     "or write somewhere else with -o",
                     path);
}

static bool holds_text(const char *path, const char *text)
{
    kiln_bytes content;
    if (kiln_path_is_link(path) || kiln_file_map(path, &content, &(kiln_error){0}) != KILN_OK)
        return false;
    bool is_found = memmem(content.data, content.size_bytes, text, strlen(text));
    kiln_file_unmap(&content);
    return is_found;
}

static kiln_status check_signature(const char *path, const char *signature, kiln_error *err)
{
    return !kiln_path_is_taken(path) || holds_text(path, signature)
               ? KILN_OK
               : kiln_refuse_foreign(path, err);
}

/* Stands in for a receipt, which another machine or user may hold. A report under a name of the
 * user's may have served for several models, so it must name the source as well. */
static bool earlier_report_names(const kiln_outputs *outputs, const char *key, const char *hash)
{
    const char *path = outputs->paths[KILN_OUTPUT_REPORT], *source = outputs->origin.source_hash;
    json_t *report = path ? json_load_file(path, 0, NULL) : NULL;
    const json_t *hashes = json_object_get(report, "hashes");
    bool names_it = strcmp(kiln_field_text(hashes, key), hash) == 0 &&
                    (outputs->is_default[KILN_OUTPUT_REPORT] ||
                     (source && strcmp(kiln_field_text(hashes, "source"), source) == 0));
    json_decref(report);
    return names_it;
}

typedef enum {
    REPLACEABLE,
    OTHER_MODELS,
    UNACCOUNTED, /* It has Kiln's ops, but nothing says from which model, or that it is unedited. */
    FOREIGN,
} standing;

/* Of what lies under the name of the model or of the recipe. */
static standing find_standing(const kiln_outputs *outputs, kiln_output_part part)
{
    const char *path = outputs->paths[part];
    if (!kiln_path_is_taken(path) || !outputs->is_default[part])
        return REPLACEABLE;
    kiln_digest_hex hash = hash_of(path);
    if (kiln_path_is_link(path) || !*hash.text)
        return FOREIGN;
    kiln_receipt receipt = kiln_receipt_look_up(hash.text, &outputs->origin);
    if (receipt != KILN_RECEIPT_NONE)
        return receipt == KILN_RECEIPT_SAME_MODEL ? REPLACEABLE : OTHER_MODELS;
    if (earlier_report_names(outputs, part == KILN_OUTPUT_MODEL ? "result" : "recipe", hash.text))
        return REPLACEABLE;
    return part == KILN_OUTPUT_MODEL && holds_text(path, "ai.kiln") ? UNACCOUNTED : FOREIGN;
}

bool kiln_outputs_must_keep_model(const kiln_outputs *outputs, const json_t *view)
{
    return find_standing(outputs, KILN_OUTPUT_MODEL) == UNACCOUNTED &&
           !kiln_file_has_hash(outputs->paths[KILN_OUTPUT_MODEL],
                               kiln_field_text(kiln_output_file(view, KILN_OUTPUT_MODEL), "hash"));
}

static kiln_status check_default(const kiln_outputs *outputs, kiln_output_part part,
                                 kiln_error *err)
{
    const char *path = outputs->paths[part];
    if (!path || !outputs->is_default[part])
        return KILN_OK;
    if (part > KILN_OUTPUT_RECIPE)
        return check_signature(path,
                               part == KILN_OUTPUT_HTML ? "<title>Kiln" : "\"verdict\":", err);
    standing found = find_standing(outputs, part);
    if (found == OTHER_MODELS)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "%s is the result of another model of that name; move it, or write "
                         "somewhere else with -o",
                         path);
    return found == FOREIGN ? kiln_refuse_foreign(path, err) : KILN_OK;
}

/* Other outputs may lie in a folder that is yet to be made. */
static kiln_status check_with_folder(const kiln_outputs *outputs, kiln_error *err)
{
    const char *folder = outputs->paths[KILN_OUTPUT_MODEL];
    KILN_TRY(kiln_folder_output_check(outputs, NULL, NULL, err));
    kiln_outputs rest = kiln_outputs_beside_folder(outputs);
    size_t length = strlen(folder);
    for (int i = 0; i < KILN_OUTPUT_COUNT && !kiln_path_is_folder(folder); i++)
        if (rest.paths[i] && strncmp(rest.paths[i], folder, length) == 0 && rest.paths[i][length] &&
            !strchr(rest.paths[i] + length, '/'))
            rest.paths[i] = NULL;
    return kiln_outputs_check(&rest, err);
}

kiln_status kiln_outputs_check(const kiln_outputs *outputs, kiln_error *err)
{
    if (kiln_outputs_have_folder(outputs))
        return check_with_folder(outputs, err);
    KILN_TRY(check_one_file(outputs, outputs->inputs ? outputs->inputs->spec : NULL, err));
    KILN_TRY(check_paths(outputs, err));
    for (kiln_output_part part = 0; part < KILN_OUTPUT_COUNT; part++)
        KILN_TRY(check_default(outputs, part, err));
    return KILN_OK;
}

kiln_status kiln_outputs_check_extra(const char *path, const char *signature,
                                     const kiln_parcel *inputs, kiln_error *err)
{
    if (kiln_parcel_holds(inputs, path))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "%s is both an input and a result; write somewhere else", path);
    return check_signature(path, signature, err);
}

kiln_status kiln_outputs_check_not_submitted(const char *path, kiln_connection *connection,
                                             const json_t *view, kiln_error *err)
{
    kiln_digest_hex hash = hash_of(path);
    if (!*hash.text)
        return KILN_OK;
    json_t *reply;
    KILN_TRY(
        kiln_call(connection, "job",
                  json_pack("{ss ss}", "job", kiln_field_text(view, "job"), "input", hash.text),
                  &reply, err));
    bool is_input = kiln_field_flag(reply, "is_input");
    json_decref(reply);
    return is_input ? kiln_fail(err, KILN_ERR_USAGE,
                                "%s is an input of the job, or a copy of one; write somewhere else",
                                path)
                    : KILN_OK;
}

/* The worker chose this name, and the model holds it. */
static kiln_status check_weights(const kiln_outputs *outputs, const char *path, const json_t *file,
                                 kiln_error *err)
{
    if (!*kiln_path_name(path) || *kiln_path_name(path) == '.')
        return kiln_fail(err, KILN_ERR_PROTOCOL, "the job's results include a hidden file, '%s'",
                         kiln_field_text(file, "path"));
    bool is_in_use =
        kiln_path_is_taken(path) && !kiln_file_has_hash(path, kiln_field_text(file, "hash"));
    for (int i = 0; i < KILN_OUTPUT_COUNT; i++)
        is_in_use |= outputs->paths[i] && kiln_paths_name_one_file(path, outputs->paths[i]);
    return is_in_use ? kiln_fail(err, KILN_ERR_USAGE,
                                 "the model comes with a file that would replace %s; write it to "
                                 "another folder",
                                 path)
                     : KILN_OK;
}

kiln_status kiln_outputs_check_job(const kiln_outputs *outputs, kiln_connection *connection,
                                   const json_t *view, kiln_error *err)
{
    KILN_TRY(check_one_file(outputs, json_object_get(view, "outcome"), err));
    KILN_TRY(check_paths(outputs, err));
    for (kiln_output_part part = 0; part < KILN_OUTPUT_COUNT; part++) {
        const char *path = outputs->paths[part];
        bool may_be_refused =
            kiln_path_is_taken(path) && (outputs->is_default[part] || !outputs->inputs);
        if (!may_be_refused ||
            kiln_file_has_hash(path, kiln_field_text(kiln_output_file(view, part), "hash")))
            continue;
        if (!outputs->inputs)
            KILN_TRY(kiln_outputs_check_not_submitted(path, connection, view, err));
        KILN_TRY(check_default(outputs, part, err));
    }

    size_t index;
    json_t *file;
    json_array_foreach (json_object_get(json_object_get(view, "outcome"), "files"), index, file) {
        char *path = kiln_output_weights_path(outputs, file);
        kiln_status status = path ? check_weights(outputs, path, file, err) : KILN_OK;
        free(path);
        KILN_TRY(status);
    }
    return KILN_OK;
}

static char *aside_path(const char *path, int number)
{
    return number == 1 ? kiln_format("%s.previous", path)
                       : kiln_format("%s.previous-%d", path, number);
}

/* Files that belong together get the same number. */
int kiln_free_aside_number(char *const *paths, size_t count)
{
    for (int number = 1;; number++) {
        bool is_free = true;
        for (size_t i = 0; i < count; i++) {
            char *aside = paths[i] ? aside_path(paths[i], number) : NULL;
            is_free &= !kiln_path_is_taken(aside);
            free(aside);
        }
        if (is_free)
            return number;
    }
}

kiln_status kiln_file_set_aside(const char *path, int number, char **aside, kiln_error *err)
{
    *aside = aside_path(path, number);
    if (rename(path, *aside) == 0)
        return KILN_OK;
    kiln_fail_errno(err, KILN_ERR_IO, "cannot rename %s to %s", path, *aside);
    free(*aside);
    *aside = NULL;
    return err->status;
}

kiln_status kiln_outputs_set_aside(const kiln_outputs *outputs, char **model, kiln_error *err)
{
    char *const *paths = outputs->paths;
    *model = NULL;
    if (!kiln_path_is_taken(paths[KILN_OUTPUT_MODEL]) &&
        !kiln_path_is_taken(paths[KILN_OUTPUT_RECIPE]))
        return KILN_OK;
    int number = kiln_free_aside_number(paths, KILN_OUTPUT_COUNT);
    for (kiln_output_part part = 0; part < KILN_OUTPUT_COUNT; part++) {
        if (part == KILN_OUTPUT_TUNING || !kiln_path_is_taken(paths[part]))
            continue;
        char *aside;
        KILN_TRY(kiln_file_set_aside(paths[part], number, &aside, err));
        if (part == KILN_OUTPUT_MODEL)
            *model = aside;
        else
            free(aside);
    }
    return KILN_OK;
}

kiln_status kiln_outputs_withdraw(const kiln_outputs *outputs, char **model, kiln_error *err)
{
    *model = NULL;
    if (kiln_outputs_have_folder(outputs))
        return kiln_folder_output_withdraw(outputs, model, err);

    /* The recipe may be the user's by now, and the model still Kiln's. */
    kiln_outputs own = *outputs;
    for (kiln_output_part part = 0; part < KILN_OUTPUT_COUNT; part++) {
        const char *path = outputs->paths[part];
        if (path && (check_writable(path, outputs->inputs, err) != KILN_OK ||
                     check_default(outputs, part, err) != KILN_OK))
            own.paths[part] = NULL;
    }
    return own.paths[KILN_OUTPUT_MODEL] ? kiln_outputs_set_aside(&own, model, err) : KILN_OK;
}
