#include "common/files.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/clock.h"

kiln_status kiln_file_map(const char *path, kiln_bytes *mapping, kiln_error *err)
{
    *mapping = (kiln_bytes){(const uint8_t *)"", 0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A FIFO would block otherwise. */
    if (fd < 0)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot open %s", path);

    kiln_status status = KILN_OK;
    struct stat info;
    if (fstat(fd, &info) != 0) {
        status = kiln_fail_errno(err, KILN_ERR_IO, "cannot read %s", path);
    } else if (!S_ISREG(info.st_mode)) {
        status = kiln_fail(err, KILN_ERR_INPUT, "%s is %s", path,
                           S_ISDIR(info.st_mode) ? "a folder, not a file" : "not a regular file");
    } else if (info.st_size > 0) {
        void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_SHARED, fd, 0);
        if (data == MAP_FAILED)
            status = kiln_fail_errno(err, KILN_ERR_IO, "cannot map %s", path);
        else
            *mapping = (kiln_bytes){data, (size_t)info.st_size};
    }
    close(fd);
    return status;
}

void kiln_file_unmap(kiln_bytes *mapping)
{
    if (mapping->size_bytes)
        munmap((void *)mapping->data, mapping->size_bytes);
    *mapping = (kiln_bytes){0};
}

bool kiln_write_all(int fd, const void *data, size_t size_bytes)
{
    for (size_t done = 0; done < size_bytes;) {
        ssize_t wrote = write(fd, (const uint8_t *)data + done, size_bytes - done);
        if (wrote < 0 && errno != EINTR)
            return false;
        done += wrote > 0 ? (size_t)wrote : 0;
    }
    return true;
}

struct kiln_new_file {
    char *path, *folder, *temporary;
    int fd;
    bool committed;
};

kiln_status kiln_new_file_create(const char *path, kiln_new_file **file, kiln_error *err)
{
    static atomic_uint serial;
    char *folder = kiln_path_parent(path);
    char *temporary = kiln_format("%s/.kiln-%d-%u-%llx.part", folder, (int)getpid(), serial++,
                                  (unsigned long long)kiln_monotonic_ns());
    int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0) {
        kiln_status status = kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", path);
        free(folder);
        free(temporary);
        *file = NULL;
        return status;
    }
    *file = kiln_alloc(1, sizeof **file);
    **file = (kiln_new_file){kiln_strdup(path), folder, temporary, fd, false};
    return KILN_OK;
}

kiln_status kiln_new_file_append(kiln_new_file *file, const void *data, size_t size_bytes,
                                 kiln_error *err)
{
    if (!kiln_write_all(file->fd, data, size_bytes))
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", file->path);
    return KILN_OK;
}

kiln_status kiln_new_file_commit_scratch(kiln_new_file *file, kiln_error *err)
{
    if (rename(file->temporary, file->path) != 0)
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", file->path);
    file->committed = true;
    return KILN_OK;
}

kiln_status kiln_new_file_commit(kiln_new_file *file, kiln_error *err)
{
    if (fsync(file->fd) != 0)
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", file->path);
    KILN_TRY(kiln_new_file_commit_scratch(file, err));

    /* Some file systems cannot sync a folder. The file is whole either way. */
    int folder = open(file->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return KILN_OK;
}

void kiln_new_file_destroy(kiln_new_file *file)
{
    if (!file)
        return;
    close(file->fd);
    if (!file->committed)
        unlink(file->temporary);
    free(file->path);
    free(file->folder);
    free(file->temporary);
    free(file);
}

kiln_status kiln_file_write(const char *path, kiln_bytes content, kiln_error *err)
{
    kiln_new_file *file;
    KILN_TRY(kiln_new_file_create(path, &file, err));
    kiln_status status = kiln_new_file_append(file, content.data, content.size_bytes, err);
    if (status == KILN_OK)
        status = kiln_new_file_commit(file, err);
    kiln_new_file_destroy(file);
    return status;
}

kiln_status kiln_folder_create(const char *path, unsigned mode, kiln_error *err)
{
    char *prefix = kiln_format("%s/", path);
    kiln_status status = KILN_OK;
    for (char *slash = prefix; status == KILN_OK && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        struct stat info;
        if (mkdir(prefix, mode) != 0 && errno != EEXIST)
            status = kiln_fail_errno(err, KILN_ERR_IO, "cannot create the folder %s", prefix);
        else if (stat(prefix, &info) != 0 || !S_ISDIR(info.st_mode))
            status = kiln_fail(err, KILN_ERR_INPUT, "%s exists and is not a folder", prefix);
        *slash = '/';
    }
    free(prefix);
    return status;
}

kiln_status kiln_folder_create_temporary(const char *parent, char **path, kiln_error *err)
{
    if (!parent)
        parent = getenv("TMPDIR");
    if (!parent || !*parent)
        parent = "/tmp";
    *path = kiln_format("%s/kiln-XXXXXX", parent);
    if (mkdtemp(*path))
        return KILN_OK;
    kiln_status status = kiln_fail_errno(err, KILN_ERR_IO, "cannot create a folder in %s", parent);
    free(*path);
    *path = NULL;
    return status;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    remove(path);
    return 0;
}

void kiln_folder_remove(const char *path)
{
    if (path)
        nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

char *kiln_path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return kiln_strdup(".");
    return kiln_format("%.*s", slash == path ? 1 : (int)(slash - path), path);
}

const char *kiln_path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool kiln_path_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool kiln_path_has_suffix(const char *path, const char *suffix)
{
    size_t length = strlen(path), suffix_length = strlen(suffix);
    return length >= suffix_length && strcasecmp(path + length - suffix_length, suffix) == 0;
}

bool kiln_path_stays_inside(const char *path)
{
    if (!*path || *path == '/')
        return false;
    while (*path) {
        size_t length = strcspn(path, "/");
        if (length == 2 && strncmp(path, "..", 2) == 0)
            return false;
        path += length + (path[length] == '/');
    }
    return true;
}
