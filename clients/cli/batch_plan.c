#include "clients/cli/batch_plan.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/cli/order.h"
#include "clients/cli/sources.h"
#include "common/files.h"
#include "common/sample_files.h"
#include "common/text.h"

enum { MANIFEST_VERSION = 1, MAX_DEPTH = 8 };

static void set(kiln_batch_plan *plan, kiln_arguments *model, const char *name, const char *value)
{
    KILN_ARENA_PUSH(plan->arena, model->settings, (kiln_setting){name, value});
}

/* zoo/bert/onnx/model.onnx is called zoo/bert. */
static const char *name_after(kiln_arena *arena, const char *path)
{
    static const char *const endings[] = {"/", ".onnx", "/model", "/onnx"};
    char *name = kiln_arena_strdup(arena, path + (kiln_hub_names(path) ? strlen("hf://") : 0));
    for (size_t i = 0; i < KILN_COUNT(endings); i++)
        if (kiln_path_has_suffix(name, endings[i]) && strlen(name) > strlen(endings[i]))
            name[strlen(name) - strlen(endings[i])] = '\0';
    return name;
}

/* Is it X.npz, say, beside a model X.onnx or a Paddle folder X? */
static bool is_named_after_a_model(kiln_arena *arena, const char *path)
{
    const char *stem = kiln_arena_format(arena, "%.*s", (int)(strrchr(path, '.') - path), path);
    return access(kiln_arena_format(arena, "%s.onnx", stem), F_OK) == 0 ||
           (kiln_path_is_folder(stem) && kiln_paddle_names(stem));
}

/* The folder's one file of samples that is not another model's, or NULL. `folder` is empty or ends
 * in a slash. */
static const char *only_samples_file(kiln_arena *arena, const char *folder)
{
    const char *found = NULL;
    size_t count = 0;
    DIR *listing = opendir(*folder ? folder : ".");
    for (struct dirent *entry; listing && count < 2 && (entry = readdir(listing));) {
        const char *path = kiln_arena_format(arena, "%s%s", folder, entry->d_name);
        if (entry->d_name[0] != '.' && !kiln_path_is_folder(path) && kiln_is_sample_file(path) &&
            !is_named_after_a_model(arena, path)) {
            found = path;
            count++;
        }
    }
    if (listing)
        closedir(listing);
    return count == 1 ? found : NULL;
}

/* A Paddle model may be a folder, and then its samples are inside it or named after it. */
static const char *samples_beside(kiln_arena *arena, const char *model)
{
    struct stat info;
    if (kiln_hub_names(model) || stat(model, &info) != 0)
        return NULL;
    const char *dot = S_ISDIR(info.st_mode) ? NULL : strrchr(kiln_path_name(model), '.');
    int stem = (int)(dot ? (size_t)(dot - model) : strlen(model));
    if (S_ISDIR(info.st_mode))
        model = kiln_arena_format(arena, "%s/", model);
    int folder = (int)(kiln_path_name(model) - model);
    const struct {
        int length;
        const char *ending;
    } places[] = {{stem, ".npz"},
                  {stem, ".npy"},
                  {stem, ".samples"},
                  {folder, "samples.npz"},
                  {folder, "samples"}};
    for (size_t i = 0; i < KILN_COUNT(places); i++) {
        char *path = kiln_arena_format(arena, "%.*s%s", places[i].length, model, places[i].ending);
        if (access(path, F_OK) == 0)
            return path;
    }

    /* Beside ONNX's data sets, a lone .npy is more likely a mean or a table than samples. */
    const char *only = only_samples_file(arena, kiln_arena_format(arena, "%.*s", folder, model));
    bool has_data_sets =
        access(kiln_arena_format(arena, "%.*stest_data_set_0", folder, model), F_OK) == 0;
    return has_data_sets && (!only || kiln_path_has_suffix(only, ".npy"))
               ? kiln_arena_format(arena, "%.*s.", folder, model)
               : only;
}

static kiln_arguments *add_model(kiln_batch_plan *plan, const char *path, const char *name)
{
    kiln_arguments model = {0};
    KILN_ARENA_PUSH(plan->arena, model.operands, path);
    KILN_EACH (setting, plan->common->settings)
        set(plan, &model, setting->name, setting->value);
    set(plan, &model, "name", name_after(plan->arena, name));
    const char *samples =
        kiln_argument(&model, "samples") ? NULL : samples_beside(plan->arena, path);
    if (samples)
        set(plan, &model, "samples", samples);
    KILN_ARENA_PUSH(plan->arena, plan->models, model);
    return &plan->models.items[plan->models.count - 1];
}

typedef struct {
    kiln_batch_plan *plan;
    size_t root_length;
    struct stat skipped;
} folder_scan;

static bool is_skipped(const folder_scan *scan, const struct stat *info)
{
    return info->st_dev == scan->skipped.st_dev && info->st_ino == scan->skipped.st_ino;
}

static kiln_status scan_folder(const folder_scan *scan, const char *folder, int depth,
                               kiln_error *err)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot read the folder %s", folder);
    kiln_status status = KILN_OK;
    for (int i = 0; i < count; i++) {
        char *path = kiln_arena_format(scan->plan->arena, "%s/%s", folder, entries[i]->d_name);
        free(entries[i]);
        struct stat info;
        bool is_folder = stat(path, &info) == 0 && S_ISDIR(info.st_mode);
        if (status != KILN_OK || kiln_path_name(path)[0] == '.' ||
            (is_folder && is_skipped(scan, &info)))
            continue;
        if (is_folder ? kiln_paddle_names(path) : kiln_path_has_suffix(path, ".onnx"))
            add_model(scan->plan, path, path + scan->root_length + 1);
        else if (is_folder && depth < MAX_DEPTH)
            status = scan_folder(scan, path, depth + 1, err);
    }
    free(entries);
    return status;
}

kiln_status kiln_batch_plan_scan(kiln_batch_plan *plan, const char *folder, const char *skipped,
                                 kiln_error *err)
{
    folder_scan scan = {.plan = plan, .root_length = strlen(folder)};
    struct stat root;
    if (stat(skipped, &scan.skipped) == 0 && stat(folder, &root) == 0 && is_skipped(&scan, &root))
        return kiln_fail(err, KILN_ERR_USAGE, "the results need another folder than the models'");
    KILN_TRY(scan_folder(&scan, folder, 0, err));
    return plan->models.count ? KILN_OK
                              : kiln_fail(err, KILN_ERR_INPUT, "%s holds no models", folder);
}

static const char *resolve(kiln_arena *arena, const char *folder, const char *path)
{
    return path[0] == '/' || kiln_hub_names(path) ? kiln_arena_strdup(arena, path)
                                                  : kiln_arena_format(arena, "%s/%s", folder, path);
}

static kiln_status check_key(const char *key, kiln_error *err)
{
    kiln_suggestion suggestion = {.typed = key};
    for (size_t i = 0; kiln_job_option_at(i); i++)
        kiln_suggestion_consider(&suggestion, kiln_job_option_at(i)->name);
    for (const kiln_flag *flag = kiln_order_flags; flag->name; flag++)
        if (flag->value_name)
            kiln_suggestion_consider(&suggestion, flag->name);
    if (suggestion.best && strcmp(suggestion.best, key) == 0)
        return KILN_OK;
    return kiln_fail(err, KILN_ERR_INPUT, "there is no option '%s'%s%s", key,
                     suggestion.best ? "; the nearest is " : "",
                     suggestion.best ? suggestion.best : "");
}

static kiln_status read_entry(kiln_batch_plan *plan, json_t *entry, const char *folder,
                              kiln_error *err)
{
    const char *path = kiln_field_text(entry, "model"), *key;
    if (!*path)
        return kiln_fail(err, KILN_ERR_INPUT, "it needs a \"model\"");
    kiln_arguments *model = add_model(plan, resolve(plan->arena, folder, path),
                                      path[0] == '/' ? kiln_path_name(path) : path);
    json_t *value;
    json_object_foreach (entry, key, value) {
        char *name = kiln_arena_strdup(plan->arena, key);
        for (char *c = name; (c = strchr(c, '_'));)
            *c = '-';
        if (strcmp(name, "model") == 0)
            continue;
        KILN_TRY(check_key(name, err));
        bool is_switch = strcmp(name, "allow-unproven") == 0;
        if (is_switch && json_is_boolean(value)) {
            set(plan, model, name, json_is_true(value) ? "true" : "false");
            continue;
        }
        if (!json_is_string(value) && (is_switch || !json_is_number(value)))
            return kiln_fail(err, KILN_ERR_INPUT, "\"%s\" must be %s", key,
                             is_switch ? "true or false" : "a string or a number");
        const char *text = json_is_string(value)
                               ? kiln_arena_strdup(plan->arena, json_string_value(value))
                               : kiln_arena_format(plan->arena, "%.15g", json_number_value(value));
        bool is_path = strcmp(name, "samples") == 0 || strcmp(name, "recipe") == 0;
        is_path |= strcmp(name, "preprocessor") == 0 &&
                   kiln_path_is_folder(resolve(plan->arena, folder, text));
        set(plan, model, name, is_path ? resolve(plan->arena, folder, text) : text);
    }
    return KILN_OK;
}

static kiln_status read_manifest(kiln_batch_plan *plan, json_t *manifest, const char *folder,
                                 kiln_error *err)
{
    json_t *models = json_object_get(manifest, "models"), *entry;
    json_t *version = json_object_get(manifest, "version");
    if (version && json_number_value(version) != MANIFEST_VERSION)
        return kiln_fail(err, KILN_ERR_INPUT,
                         "this Kiln reads manifests whose \"version\" is the number %d",
                         MANIFEST_VERSION);
    if (!version || !json_array_size(models))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "a manifest is {\"version\": 1, \"models\": [{\"model\": PATH, ...}]}");
    const char *key;
    json_object_foreach (manifest, key, entry)
        if (strcmp(key, "version") != 0 && strcmp(key, "models") != 0)
            return kiln_fail(err, KILN_ERR_INPUT,
                             "a manifest has no \"%s\"; give options "
                             "to each model, or to all as flags",
                             key);
    size_t index;
    json_array_foreach (models, index, entry)
        if (read_entry(plan, entry, folder, err) != KILN_OK)
            return kiln_fail_within(err, "model %zu", index + 1);
    return KILN_OK;
}

kiln_status kiln_batch_plan_parse(kiln_batch_plan *plan, kiln_bytes manifest, const char *folder,
                                  kiln_error *err)
{
    kiln_bytes text;
    KILN_TRY(kiln_text_decode(manifest, &text, err));
    json_error_t fault;
    json_t *json =
        json_loadb((const char *)text.data, text.size_bytes, JSON_REJECT_DUPLICATES, &fault);
    if (!json)
        return kiln_fail(err, KILN_ERR_INPUT, "line %d is not JSON: %s", fault.line, fault.text);
    kiln_status status = read_manifest(plan, json, folder, err);
    json_decref(json);
    return status;
}
