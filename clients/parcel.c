#include <string.h>
#include <sys/stat.h>

#include "clients/jobs.h"
#include "common/files.h"
#include "common/sample_files.h"
#include "protocol/transfer.h"

void kiln_parcel_free(kiln_parcel *parcel)
{
    KILN_EACH (path, parcel->local_paths)
        free(*path);
    free(parcel->local_paths.items);
    free(parcel->spared.items);
    json_decref(parcel->spec);
    *parcel = (kiln_parcel){0};
}

/* Adds a file as FOLDER/NAME. With `role`, the spec's field of that name points at it. */
static kiln_status add_file(kiln_parcel *parcel, const char *local_path, const char *folder,
                            const char *name, const char *role, kiln_error *err)
{
    if (parcel->local_paths.count == KILN_MAX_FILES)
        return kiln_fail(
            err, KILN_ERR_LIMIT,
            "a job is limited to %d files; put more samples in each .npz, or the weights "
            "in one file",
            KILN_MAX_FILES);
    char *path = kiln_format("%s%s%s", folder, kiln_path_has_suffix(folder, "/") ? "" : "/", name);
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

/* Cuts a real path back to the folder that names a model.onnx in it, and returns that name. */
static const char *folder_name(char *folder)
{
    if (strcmp(kiln_path_name(folder), "onnx") == 0)
        *strrchr(folder, '/') = '\0';

    /* A Hugging Face cache has models--OWNER--REPOSITORY/snapshots/COMMIT. */
    char *cached = strstr(folder, "/models--"),
         *end = cached ? strstr(cached, "/snapshots/") : NULL;
    char *repository = end ? strstr(cached + strlen("/models--"), "--") : NULL;
    if (!repository || repository > end || strchr(end + strlen("/snapshots/"), '/'))
        return kiln_path_name(folder);
    *end = '\0';
    return repository + 2;
}

static char *default_name(const char *path)
{
    char *parent = kiln_path_parent(path), *folder = realpath(parent, NULL);
    const char *outer = folder ? folder_name(folder) : "";
    const char *name = kiln_path_name(path), *dot = strrchr(name, '.');
    size_t length = dot && dot > name ? (size_t)(dot - name) : strlen(name);
    if (strcmp(name, "model.onnx") == 0 && *outer)
        length = strlen(name = outer);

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

kiln_status kiln_parcel_add_encoder(kiln_parcel *parcel, const char *path, kiln_error *err)
{
    return add_file(parcel, path, "model", kiln_path_name(path), "encoder", err);
}

kiln_status kiln_parcel_add_generation(kiln_parcel *parcel, const char *path, kiln_error *err)
{
    return add_file(parcel, path, "generation", kiln_path_name(path), "generation", err);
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

/* The size is checked first, since hashing reads the whole file. */
static kiln_status add_sample_file(kiln_parcel *parcel, const char *local_path, const char *folder,
                                   const char *role, uint64_t *total_bytes, kiln_error *err)
{
    struct stat info;
    *total_bytes += stat(local_path, &info) == 0 ? (uint64_t)info.st_size : 0;
    if (*total_bytes > KILN_MAX_SAMPLE_BYTES)
        return kiln_fail(err, KILN_ERR_LIMIT,
                         "the samples are past the limit of 64 GiB; a few hundred are enough");
    return add_file(parcel, local_path, folder, kiln_path_name(local_path), role, err);
}

static kiln_status add_sample_folder(kiln_parcel *parcel, const char *folder, kiln_arena *arena,
                                     kiln_error *err)
{
    kiln_sample_files files;
    uint64_t total_bytes = 0;
    KILN_TRY(kiln_sample_files_list(folder, arena, &files, err));
    KILN_EACH (name, files.names) {
        const char *path = kiln_arena_format(arena, "%s/%s", folder, *name), *input;
        if (!files.are_data_sets) {
            KILN_TRY(add_sample_file(parcel, path, "samples", NULL, &total_bytes, err));
            continue;
        }
        const char *place =
            strcmp(*name, ".") ? kiln_arena_format(arena, "samples/%s", *name) : "samples";
        if (!kiln_data_set_input(path, 0, arena))
            return kiln_fail(err, KILN_ERR_INPUT, "%s has no input_0.pb; mend or remove it", path);
        for (size_t i = 0; (input = kiln_data_set_input(path, i, arena)); i++)
            KILN_TRY(add_sample_file(parcel, input, place, NULL, &total_bytes, err));
    }
    json_object_set_new(parcel->spec, "samples", json_string("samples"));
    return KILN_OK;
}

kiln_status kiln_parcel_add_samples(kiln_parcel *parcel, const char *path, kiln_error *err)
{
    if (!kiln_path_is_folder(path))
        return add_sample_file(parcel, path, "samples", "samples", &(uint64_t){0}, err);
    kiln_arena *arena = kiln_arena_create();
    kiln_status status = add_sample_folder(parcel, path, arena, err);
    kiln_arena_destroy(arena);
    return status;
}

kiln_status kiln_parcel_add_recipe(kiln_parcel *parcel, const char *path, kiln_error *err)
{
    return add_file(parcel, path, "recipe", kiln_path_name(path), "recipe", err);
}

kiln_status kiln_parcel_add_companion(kiln_parcel *parcel, const char *path, const char *place,
                                      kiln_error *err)
{
    return add_file(parcel, path, KILN_COMPANIONS, place, NULL, err);
}

kiln_status kiln_parcel_add_about(kiln_parcel *parcel, const char *path, kiln_error *err)
{
    return add_file(parcel, path, "about", kiln_path_name(path), "about", err);
}

static bool identify(const char *path, kiln_file_id *id)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return false;
    *id = (kiln_file_id){info.st_dev, info.st_ino};
    return true;
}

static bool are_equal(kiln_file_id a, kiln_file_id b)
{
    return a.device == b.device && a.inode == b.inode;
}

void kiln_parcel_spare(kiln_parcel *parcel, const char *path)
{
    kiln_file_id id;
    if (identify(path, &id))
        KILN_PUSH(parcel->spared, id);
}

void kiln_parcel_spare_samples(kiln_parcel *parcel, const char *path)
{
    kiln_arena *arena = kiln_arena_create();
    kiln_sample_files files = {0};
    if (kiln_sample_files_list(path, arena, &files, &(kiln_error){0}) != KILN_OK)
        kiln_parcel_spare(parcel, path);
    KILN_EACH (name, files.names) {
        const char *member = kiln_arena_format(arena, "%s/%s", path, *name), *input;
        kiln_parcel_spare(parcel, member);
        for (size_t i = 0; (input = kiln_data_set_input(member, i, arena)); i++)
            kiln_parcel_spare(parcel, input);
    }
    kiln_arena_destroy(arena);
}

bool kiln_paths_are_one_file(const char *a, const char *b)
{
    kiln_file_id left, right;
    return identify(a, &left) && identify(b, &right) && are_equal(left, right);
}

bool kiln_parcel_holds(const kiln_parcel *parcel, const char *path)
{
    kiln_file_id wanted, held;
    if (!identify(path, &wanted))
        return false;
    KILN_EACH (local_path, parcel->local_paths)
        if (identify(*local_path, &held) && are_equal(held, wanted))
            return true;
    KILN_EACH (spared, parcel->spared)
        if (are_equal(*spared, wanted))
            return true;
    return false;
}

kiln_digest_hex kiln_parcel_source_hash(const kiln_parcel *parcel)
{
    kiln_sha256 *all = kiln_sha256_create();
    kiln_digest digest = {0};
    size_t count = 0, index;
    json_t *file;
    json_array_foreach (json_object_get(parcel->spec, "files"), index, file) {
        if (strncmp(kiln_field_text(file, "path"), "model/", strlen("model/")) != 0)
            continue;
        digest = kiln_file_digest(file);
        kiln_sha256_update(all, &digest, sizeof digest);
        count++;
    }
    if (count > 1)
        digest = kiln_sha256_finish(all);
    kiln_sha256_destroy(all);
    return kiln_digest_to_hex(&digest);
}
