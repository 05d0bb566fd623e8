#include "store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/files.h"
#include "store/environment.h"
#include "store/folder.h"

#define FORMAT_PREFIX "kiln-store "

enum { BALLAST_BYTES = 4 << 20 };

/* `*format` is 0 if there is no format file. */
static kiln_status read_format(const kiln_store *store, long *format, kiln_error *err)
{
    *format = 0;
    int fd = openat(store->lock, KILN_STORE_FORMAT_FILE, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return errno == ENOENT ? KILN_OK
                               : kiln_fail_errno(err, KILN_ERR_IO, "cannot read %s", store->folder);
    char text[32] = "";
    if (read(fd, text, sizeof text - 1) > 0 && !strncmp(text, FORMAT_PREFIX, strlen(FORMAT_PREFIX)))
        *format = strtol(text + strlen(FORMAT_PREFIX), NULL, 10);
    close(fd);
    if (*format <= 0)
        return kiln_fail(err, KILN_ERR_STORE, "%s/" KILN_STORE_FORMAT_FILE " is not Kiln's",
                         store->folder);
    if (*format > KILN_STORE_FORMAT)
        return kiln_fail(err, KILN_ERR_STORE,
                         "%s is a store of format %ld, and this Kiln knows format %d; upgrade Kiln",
                         store->folder, *format, KILN_STORE_FORMAT);
    return KILN_OK;
}

static kiln_status write_format(const char *folder, long format, kiln_error *err)
{
    char *path = kiln_format("%s/" KILN_STORE_FORMAT_FILE, folder);
    kiln_buffer text = {0};
    kiln_buffer_printf(&text, FORMAT_PREFIX "%ld\n", format);
    kiln_status status = kiln_file_write(path, kiln_buffer_bytes(&text), err);
    struct stat owner; /* Root may be writing it for the store's user. */
    if (status == KILN_OK && stat(folder, &owner) == 0 &&
        (geteuid() != 0 || lchown(path, owner.st_uid, owner.st_gid) == 0))
        chmod(path, 0600);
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

bool kiln_store_take_ballast(kiln_store *store)
{
    struct statfs disk;
    if (faccessat(store->lock, KILN_STORE_BALLAST_FILE, F_OK, 0) == 0)
        return true;
    if (fstatfs(store->lock, &disk) == 0 && disk.f_blocks &&
        disk.f_bavail * (uint64_t)disk.f_bsize < 4 * (uint64_t)BALLAST_BYTES)
        return false;
    int fd = openat(store->lock, KILN_STORE_BALLAST_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    bool is_taken = posix_fallocate(fd, 0, BALLAST_BYTES) == 0;
    if (!is_taken)
        kiln_store_drop_ballast(store);
    close(fd);
    return is_taken;
}

bool kiln_store_drop_ballast(kiln_store *store)
{
    return unlinkat(store->lock, KILN_STORE_BALLAST_FILE, 0) == 0;
}

static kiln_status open_folder(kiln_store *store, kiln_store_mode mode, kiln_error *err)
{
    const char *folder = store->folder;
    if (mode != KILN_STORE_READ_ONLY)
        KILN_TRY(kiln_store_folder_create(folder, err));
    if ((store->lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot open the store %s", folder);
    if (mode == KILN_STORE_DURABLE)
        KILN_TRY(kiln_store_folder_check_local(folder, store->lock, err));
    if (mode != KILN_STORE_READ_ONLY && flock(store->lock, LOCK_EX | LOCK_NB) != 0)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "another broker is using the store %s", folder);
    KILN_TRY(read_format(store, &store->format, err));
    return kiln_store_folder_check_whole(folder, store->format, err);
}

/* The broker of an older format would not keep a snapshot for this reader. */
static kiln_status check_readable(const kiln_store *store, kiln_error *err)
{
    if (!store->format)
        return kiln_fail(err, KILN_ERR_INPUT, "%s is not a Kiln store", store->folder);
    if (store->format < KILN_STORE_FORMAT && flock(store->lock, LOCK_SH | LOCK_NB) != 0 &&
        errno == EWOULDBLOCK)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE,
                         "an older Kiln is serving %s; stop it, or use its 'kiln' for this",
                         store->folder);
    return KILN_OK;
}

static kiln_status open_parts(kiln_store *store, kiln_store_mode mode, uint64_t quota_bytes,
                              kiln_error *err)
{
    const char *folder = store->folder;
    KILN_TRY(open_folder(store, mode, err));
    KILN_TRY(mode == KILN_STORE_READ_ONLY ? check_readable(store, err)
                                          : kiln_store_folder_make_private(folder, err));
    bool is_new = !store->format;
    if (is_new) {
        store->format = KILN_STORE_FORMAT;
        KILN_TRY(kiln_store_folder_begin_creating(folder, err));
    }
    KILN_TRY(kiln_records_open(folder, mode, &store->records, err));
    KILN_TRY(kiln_blobs_open(folder, mode, quota_bytes, &store->blobs, err));
    if (mode != KILN_STORE_DURABLE)
        return KILN_OK;

    if (is_new) {
        KILN_TRY(kiln_store_folder_sync(folder, err)); /* LMDB does not. */
        KILN_TRY(write_format(folder, KILN_STORE_FORMAT, err));
    }
    KILN_TRY(kiln_store_folder_end_creating(folder, err));
    kiln_store_take_ballast(store);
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

bool kiln_store_keep_readers_out(kiln_store *store)
{
    if (kiln_environment_keep_readers_out(kiln_records_environment(store->records)) &&
        kiln_environment_keep_readers_out(kiln_blobs_environment(store->blobs)))
        return true;
    kiln_store_let_readers_in(store);
    return false;
}

void kiln_store_let_readers_in(kiln_store *store)
{
    kiln_environment_let_readers_in(kiln_blobs_environment(store->blobs));
    kiln_environment_let_readers_in(kiln_records_environment(store->records));
}

/* The queue keeps its room, so that it can be written when something else fills the disk. */
kiln_status kiln_store_erase_deleted(kiln_store *store, kiln_error *err)
{
    KILN_TRY(kiln_environment_erase_deleted(kiln_blobs_environment(store->blobs), true, err));
    return kiln_environment_erase_deleted(kiln_records_environment(store->records), false, err);
}
