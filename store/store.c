#include "store/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/files.h"

#define FORMAT_FILE "FORMAT"
#define FORMAT_PREFIX "kiln-store "
#define BALLAST_FILE "ballast"

enum { BALLAST_BYTES = 4 << 20 };

/* LMDB relies on shared memory and locks, which these do not keep coherent between machines. */
static bool is_remote(int folder)
{
    struct statfs info;
    if (fstatfs(folder, &info) != 0)
        return false;
    uint32_t kind = (uint32_t)info.f_type;
    return kind == NFS_SUPER_MAGIC || kind == SMB_SUPER_MAGIC || kind == 0xFF534D42 /* CIFS */ ||
           kind == 0xFE534D42 /* SMB2 */;
}

/* `*format` is 0 if there is no format file. */
static kiln_status read_format(const kiln_store *store, long *format, kiln_error *err)
{
    *format = 0;
    int fd = openat(store->lock, FORMAT_FILE, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return errno == ENOENT ? KILN_OK
                               : kiln_fail_errno(err, KILN_ERR_IO, "cannot read %s", store->folder);
    char text[32] = "";
    if (read(fd, text, sizeof text - 1) > 0 && !strncmp(text, FORMAT_PREFIX, strlen(FORMAT_PREFIX)))
        *format = strtol(text + strlen(FORMAT_PREFIX), NULL, 10);
    close(fd);
    if (*format <= 0)
        return kiln_fail(err, KILN_ERR_STORE, "%s/" FORMAT_FILE " is not Kiln's", store->folder);
    if (*format > KILN_STORE_FORMAT)
        return kiln_fail(err, KILN_ERR_STORE,
                         "%s is a store of format %ld, and this Kiln knows format %d; upgrade Kiln",
                         store->folder, *format, KILN_STORE_FORMAT);
    return KILN_OK;
}

static kiln_status write_format(const char *folder, long format, kiln_error *err)
{
    char *path = kiln_format("%s/" FORMAT_FILE, folder);
    kiln_buffer text = {0};
    kiln_buffer_printf(&text, FORMAT_PREFIX "%ld\n", format);
    kiln_status status = kiln_file_write(path, kiln_buffer_bytes(&text), err);
    kiln_buffer_free(&text);
    free(path);
    return status;
}

kiln_status kiln_store_set_format(kiln_store *store, long format, kiln_error *err)
{
    if (format == store->format)
        return KILN_OK;
    store->format = format; /* A write that fails may still have replaced the file. */
    return write_format(store->folder, format, err);
}

void kiln_store_take_ballast(kiln_store *store)
{
    struct statfs disk;
    if (faccessat(store->lock, BALLAST_FILE, F_OK, 0) == 0 ||
        (fstatfs(store->lock, &disk) == 0 && disk.f_blocks &&
         disk.f_bavail * (uint64_t)disk.f_bsize < 4 * (uint64_t)BALLAST_BYTES))
        return;
    int fd = openat(store->lock, BALLAST_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0)
        return;
    if (posix_fallocate(fd, 0, BALLAST_BYTES) != 0)
        unlinkat(store->lock, BALLAST_FILE, 0);
    close(fd);
}

bool kiln_store_drop_ballast(kiln_store *store)
{
    return unlinkat(store->lock, BALLAST_FILE, 0) == 0;
}

static kiln_status open_parts(kiln_store *store, kiln_store_mode mode, uint64_t quota_bytes,
                              kiln_error *err)
{
    const char *folder = store->folder;
    bool writing = mode != KILN_STORE_READ_ONLY;
    if (writing)
        KILN_TRY(kiln_folder_create(folder, 0777, err));
    if ((store->lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot open the store %s", folder);
    if (mode != KILN_STORE_TEMPORARY && is_remote(store->lock))
        return kiln_fail(err, KILN_ERR_INPUT,
                         "%s is on a network file system; a store needs a local disk", folder);
    if (writing && flock(store->lock, LOCK_EX | LOCK_NB) != 0)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "another broker is using the store %s", folder);

    long format;
    KILN_TRY(read_format(store, &format, err));
    if (!format && !writing)
        return kiln_fail(err, KILN_ERR_INPUT, "%s is not a Kiln store", folder);
    if (!format && mode == KILN_STORE_DURABLE)
        KILN_TRY(write_format(folder, KILN_STORE_FORMAT, err));
    store->format = format ? format : KILN_STORE_FORMAT;
    KILN_TRY(kiln_records_open(folder, mode, &store->records, err));
    KILN_TRY(kiln_blobs_open(folder, mode, quota_bytes, &store->blobs, err));
    if (mode == KILN_STORE_DURABLE) {
        kiln_store_take_ballast(store);
        fsync(store->lock); /* LMDB does not sync the folder that it creates its files in. */
    }
    return KILN_OK;
}

kiln_status kiln_store_open(const char *folder, kiln_store_mode mode, uint64_t quota_bytes,
                            kiln_store **store, kiln_error *err)
{
    *store = kiln_alloc(1, sizeof **store);
    **store = (kiln_store){.folder = kiln_strdup(folder), .lock = -1};
    kiln_status status = open_parts(*store, mode, quota_bytes, err);
    if (status != KILN_OK) {
        kiln_store_destroy(*store);
        *store = NULL;
    }
    return status;
}

void kiln_store_destroy(kiln_store *store)
{
    if (!store)
        return;
    kiln_blobs_destroy(store->blobs);
    kiln_records_destroy(store->records);
    if (store->lock >= 0)
        close(store->lock);
    free(store->folder);
    free(store);
}

static bool is_empty_folder(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count <= 2;
}

kiln_status kiln_store_backup(kiln_store *store, const char *folder, kiln_error *err)
{
    KILN_TRY(kiln_folder_create(folder, 0777, err));
    if (!is_empty_folder(folder))
        return kiln_fail(err, KILN_ERR_INPUT, "%s is not empty; a backup needs a new folder",
                         folder);

    /* Blobs are committed before the records that name them, so the later copy covers the earlier.
     * The format file comes last and marks the backup as whole. */
    KILN_TRY(kiln_records_copy(store->records, folder, err));
    KILN_TRY(kiln_blobs_copy(store->blobs, folder, err));
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced = fd >= 0 && syncfs(fd) == 0;
    if (!synced)
        kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", folder);
    if (fd >= 0)
        close(fd);
    return synced ? write_format(folder, store->format, err) : err->status;
}
