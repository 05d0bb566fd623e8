#include "verify/files.h"

#include <sys/stat.h>

#include "common/files.h"
#include "passes/onnx.h"
#include "passes/repair/widen.h"

static kiln_status add_file(const char *path, kiln_sha256 *all, kiln_model_file *file,
                            kiln_error *err)
{
    struct stat info;
    KILN_TRY(kiln_sha256_file(path, &file->digest, err));
    kiln_sha256_update(all, &file->digest, sizeof file->digest);
    file->size_bytes += stat(path, &info) == 0 ? (uint64_t)info.st_size : 0;
    return KILN_OK;
}

kiln_status kiln_model_file_open(const char *path, const char *scratch, kiln_model_file *file,
                                 kiln_error *err)
{
    *file = (kiln_model_file){.path = path};
    KILN_TRY(kiln_folder_create_temporary(scratch, &file->scratch, err));
    KILN_TRY(kiln_model_read(path, file->scratch, &file->model, err));
    kiln_model_release_pages(file->model);
    return KILN_OK;
}

static kiln_status widen(kiln_model_file *file, kiln_dtype dtype, kiln_error *err)
{
    bool is_widened;
    KILN_TRY(kiln_model_widen(file->model, dtype, &is_widened, err));
    if (is_widened)
        file->widened_from = dtype;
    return KILN_OK;
}

kiln_status kiln_model_file_make_runnable(kiln_model_file *file, kiln_error *err)
{
    bool is_restamped;
    KILN_TRY(kiln_model_restamp(file->model, &is_restamped, err));
    KILN_TRY(widen(file, KILN_BFLOAT16, err));
    if (file->widened_from)
        kiln_model_note(file->model, "repair", NULL,
                        "ONNX Runtime has no arithmetic in bf16, so the reference computes in fp32 "
                        "on the same weights, and rounds only its outputs");
    else if (!is_restamped)
        return KILN_OK;
    char *sketch;
    KILN_TRY(kiln_model_write_sketch(file->model, &sketch, err));
    file->path = kiln_arena_strdup(file->model->arena, sketch);
    free(sketch);
    return KILN_OK;
}

kiln_status kiln_model_file_widen(kiln_model_file *file, kiln_error *err)
{
    return widen(file, KILN_FLOAT16, err);
}

void kiln_model_file_close(kiln_model_file *file)
{
    kiln_model_destroy(file->model);
    if (file->scratch)
        kiln_folder_remove(file->scratch);
    free(file->scratch);
    *file = (kiln_model_file){0};
}

kiln_status kiln_model_file_measure(kiln_model_file *file, kiln_error *err)
{
    const char *path = file->path;
    char *folder = kiln_path_parent(path);
    kiln_paths files = {0};
    kiln_sha256 *all = kiln_sha256_create();
    file->size_bytes = 0;
    kiln_status status = kiln_model_list_external_files(path, &files, err);
    if (status == KILN_OK)
        status = add_file(path, all, file, err);
    KILN_EACH (name, files) {
        char *external = kiln_format("%s/%s", folder, *name);
        if (status == KILN_OK)
            status = add_file(external, all, file, err);
        free(external);
        free(*name);
    }
    if (files.count)
        file->digest = kiln_sha256_finish(all);
    kiln_sha256_destroy(all);
    free(files.items);
    free(folder);
    return status;
}
