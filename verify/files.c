#include "verify/files.h"

#include <sys/stat.h>

#include "common/files.h"
#include "passes/onnx.h"

static kiln_status add_file(const char *path, kiln_sha256 *all, kiln_digest *digest,
                            uint64_t *size_bytes, kiln_error *err)
{
    struct stat info;
    KILN_TRY(kiln_sha256_file(path, digest, err));
    kiln_sha256_update(all, digest, sizeof *digest);
    *size_bytes += stat(path, &info) == 0 ? (uint64_t)info.st_size : 0;
    return KILN_OK;
}

kiln_status kiln_model_measure_files(const char *path, kiln_digest *digest, uint64_t *size_bytes,
                                     kiln_error *err)
{
    char *folder = kiln_path_parent(path);
    kiln_paths files = {0};
    kiln_sha256 *all = kiln_sha256_create();
    *size_bytes = 0;
    kiln_status status = kiln_model_list_external_files(path, &files, err);
    if (status == KILN_OK)
        status = add_file(path, all, digest, size_bytes, err);
    KILN_EACH (file, files) {
        char *external = kiln_format("%s/%s", folder, *file);
        if (status == KILN_OK)
            status = add_file(external, all, digest, size_bytes, err);
        free(external);
        free(*file);
    }
    if (files.count)
        *digest = kiln_sha256_finish(all);
    kiln_sha256_destroy(all);
    free(files.items);
    free(folder);
    return status;
}
