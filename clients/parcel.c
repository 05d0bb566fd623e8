#include <dirent.h>
#include <string.h>
#include <sys/stat.h>

#include "clients/jobs.h"
#include "common/files.h"
#include "protocol/transfer.h"

enum { MAX_SAMPLE_DEPTH = 4 };

#define DATA_SET_PREFIX "test_data_set_"

void kiln_parcel_free(kiln_parcel *parcel)
{
    KILN_EACH (path, parcel->local_paths)
        free(*path);
    free(parcel->local_paths.items);
    json_decref(parcel->spec);
    *parcel = (kiln_parcel){0};
}

/* Adds a file as FOLDER/NAME. With `role`, the spec's field of that name points at it. */
static kiln_status add_file(kiln_parcel *parcel, const char *local_path, const char *folder,
                            const char *name, const char *role, kiln_error *err)
{
    if (parcel->local_paths.count == KILN_MAX_FILES)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "a job can have %d files; put more samples in each .npz, or the weights "
                         "in one file",
                         KILN_MAX_FILES);
    char *path = kiln_format("%s/%s", folder, name);
    json_t *file;
    kiln_status status = kiln_file_describe(local_path, path, &file, err);
    free(path);
    KILN_TRY(status);
    if (role)
        json_object_set(parcel->spec, role, json_object_get(file, "path"));
    json_array_append_new(json_object_get(parcel->spec, "files"), file);
    KILN_PUSH(parcel->local_paths, kiln_strdup(local_path));
    return KILN_OK;
}

static char *default_name(const char *path)
{
    char *parent = kiln_path_parent(path), *folder = realpath(parent, NULL);
    if (folder && strcmp(kiln_path_name(folder), "onnx") == 0)
        *strrchr(folder, '/') = '\0';
    const char *name = kiln_path_name(path), *dot = strrchr(name, '.');
    size_t length = dot && dot > name ? (size_t)(dot - name) : strlen(name);
    if (strcmp(name, "model.onnx") == 0 && folder && *kiln_path_name(folder))
        length = strlen(name = kiln_path_name(folder));

    length = KILN_MIN(length, KILN_MAX_NAME_BYTES);
    while (length > 1 && (name[length] & 0xC0) == 0x80) /* Not within a character. */
        length--;
    char *result = kiln_format("%.*s", (int)length, name);
    free(parent);
    free(folder);
    return result;
}

kiln_status kiln_parcel_add_model(kiln_parcel *parcel, const char *path, const char *name,
                                  kiln_error *err)
{
    char *fallback = default_name(path);
    parcel->spec =
        json_pack("{so s[]}", "name", kiln_printable_string(name ? name : fallback), "files");
    free(fallback);
    return add_file(parcel, path, "model", kiln_path_name(path), "model", err);
}

kiln_status kiln_parcel_add_external_file(kiln_parcel *parcel, const char *path, kiln_error *err)
{
    if (!kiln_path_stays_inside(path))
        return kiln_fail(err, KILN_ERR_INPUT, "'%s' is outside the model's folder", path);
    char *folder = kiln_path_parent(parcel->local_paths.items[0]);
    char *local_path = kiln_format("%s/%s", folder, path);
    kiln_status status = add_file(parcel, local_path, "model", path, NULL, err);
    free(local_path);
    free(folder);
    return status;
}

static bool is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static int is_data_set(const struct dirent *entry)
{
    return strncmp(entry->d_name, DATA_SET_PREFIX, strlen(DATA_SET_PREFIX)) == 0;
}

static kiln_status add_folder(kiln_parcel *parcel, const char *local_folder, const char *folder,
                              int depth, kiln_error *err)
{
    /* ONNX's test_data_set_N folders lie beside the model, which is no sample. */
    struct dirent **entries = NULL;
    int count = scandir(local_folder, &entries, is_data_set, alphasort);
    if (count == 0) {
        free(entries);
        count = scandir(local_folder, &entries, is_visible, alphasort);
    }
    if (count < 0)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot read the folder %s", local_folder);

    kiln_status status = KILN_OK;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        char *local_path = kiln_format("%s/%s", local_folder, name);
        char *path = kiln_format("%s/%s", folder, name);
        if (status == KILN_OK && !is_folder(local_path))
            status = add_file(parcel, local_path, folder, name, NULL, err);
        else if (status == KILN_OK && depth < MAX_SAMPLE_DEPTH)
            status = add_folder(parcel, local_path, path, depth + 1, err);
        free(local_path);
        free(path);
        free(entries[i]);
    }
    free(entries);
    return status;
}

kiln_status kiln_parcel_add_samples(kiln_parcel *parcel, const char *path, kiln_error *err)
{
    if (!is_folder(path))
        return add_file(parcel, path, "samples", kiln_path_name(path), "samples", err);
    size_t count_before = parcel->local_paths.count;
    KILN_TRY(add_folder(parcel, path, "samples", 0, err));
    if (parcel->local_paths.count == count_before)
        return kiln_fail(err, KILN_ERR_INPUT, "the folder %s holds no samples", path);
    json_object_set_new(parcel->spec, "samples", json_string("samples"));
    return KILN_OK;
}

kiln_status kiln_parcel_add_recipe(kiln_parcel *parcel, const char *path, kiln_error *err)
{
    return add_file(parcel, path, "recipe", kiln_path_name(path), "recipe", err);
}

bool kiln_parcel_holds(const kiln_parcel *parcel, const char *path)
{
    struct stat wanted, held;
    if (stat(path, &wanted) != 0)
        return false;
    KILN_EACH (local_path, parcel->local_paths)
        if (stat(*local_path, &held) == 0 && held.st_dev == wanted.st_dev &&
            held.st_ino == wanted.st_ino)
            return true;
    return false;
}
