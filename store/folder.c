#include "store/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/files.h"

#define CREATING_FILE "creating"

/* LMDB relies on shared memory and locks, which these do not keep coherent between machines. */
static const struct {
    uint32_t magic;
    const char *name;
} shared_file_systems[] = {
    {0x6969, "NFS"},        {0x517B, "SMB"},      {0xFF534D42, "SMB"},      {0xFE534D42, "SMB"},
    {0x0BD00BD0, "Lustre"}, {0x47504653, "GPFS"}, {0x00C36400, "CephFS"},   {0x19830326, "BeeGFS"},
    {0x5346414F, "AFS"},    {0x6B414653, "AFS"},  {0x20030528, "OrangeFS"}, {0xAAD7AAEA, "PanFS"},
};

static const char *const databases[] = {KILN_STORE_RECORDS_FILE, KILN_STORE_BLOBS_FILE};

static const char *const own_names[] = {
    KILN_STORE_RECORDS_FILE, KILN_STORE_RECORDS_FILE "-lock",
    KILN_STORE_BLOBS_FILE,   KILN_STORE_BLOBS_FILE "-lock",
    KILN_STORE_FORMAT_FILE,  KILN_STORE_BALLAST_FILE,
    CREATING_FILE,           "run",
};

kiln_status kiln_store_folder_check_local(const char *folder, int fd, kiln_error *err)
{
    struct statfs info = {0};
    fstatfs(fd, &info);
    for (size_t i = 0; i < KILN_COUNT(shared_file_systems); i++)
        if ((uint32_t)info.f_type == shared_file_systems[i].magic)
            return kiln_fail(err, KILN_ERR_INPUT,
                             "%s is on a network file system (%s); a store needs a local disk",
                             folder, shared_file_systems[i].name);
    return KILN_OK;
}

kiln_status kiln_store_folder_create(const char *folder, kiln_error *err)
{
    char *path = kiln_strdup(folder);
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/';)
        path[--end] = '\0';
    char *parent = kiln_path_parent(path);
    kiln_status status = kiln_folder_create(parent, 0777, err);
    if (status == KILN_OK)
        status = kiln_folder_create(path, 0700, err);
    free(parent);
    free(path);
    return status;
}

static bool is_own_name(const char *name)
{
    for (size_t i = 0; i < KILN_COUNT(own_names); i++)
        if (strcmp(name, own_names[i]) == 0)
            return true;
    return false;
}

/* Root may look after anyone's store, and may own the volume that a store is put on. */
static bool is_strangers(const struct stat *info)
{
    return geteuid() != 0 && info->st_uid != 0 && info->st_uid != geteuid();
}

static kiln_status close_to_others(int folder, const char *path, const char *name, kiln_error *err)
{
    struct stat info;
    if (fstatat(folder, name, &info, 0) != 0)
        return KILN_OK;
    if (is_strangers(&info))
        return kiln_fail(err, KILN_ERR_INPUT, "%s/%s belongs to another user", path, name);
    if (info.st_mode & 077 && fchmodat(folder, name, info.st_mode & 07700, 0) != 0)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot make %s/%s private", path, name);
    return KILN_OK;
}

kiln_status kiln_store_folder_make_private(const char *path, kiln_error *err)
{
    DIR *folder = opendir(path);
    if (!folder)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot open the store %s", path);
    struct stat info = {0};
    fstat(dirfd(folder), &info);
    kiln_status status = KILN_OK;
    if (is_strangers(&info))
        status = kiln_fail(err, KILN_ERR_INPUT, "the store %s belongs to another user", path);

    bool holds_more = false;
    for (struct dirent *entry; status == KILN_OK && (entry = readdir(folder));) {
        if (is_own_name(entry->d_name))
            status = close_to_others(dirfd(folder), path, entry->d_name, err);
        else
            holds_more |= entry->d_name[0] != '.' && strcmp(entry->d_name, "lost+found") != 0;
    }
    /* If it is root's, this fails, and the files' own modes do the work. */
    if (status == KILN_OK && !holds_more && info.st_mode & 077 && !(info.st_mode & S_ISVTX))
        fchmod(dirfd(folder), info.st_mode & 07700);
    closedir(folder);
    return status;
}

/* -1 if it is not there. */
static off_t size_of(const char *folder, const char *name)
{
    struct stat info;
    char *path = kiln_format("%s/%s", folder, name);
    off_t size_bytes = stat(path, &info) == 0 ? info.st_size : -1;
    free(path);
    return size_bytes;
}

kiln_status kiln_store_folder_check_whole(const char *folder, bool is_stamped, kiln_error *err)
{
    bool is_being_made = size_of(folder, CREATING_FILE) >= 0;
    for (size_t i = 0; i < KILN_COUNT(databases); i++) {
        off_t size_bytes = size_of(folder, databases[i]);
        if (is_stamped && size_bytes <= 0)
            return kiln_fail(err, KILN_ERR_STORE, "%s is damaged: its %s is %s; restore a backup",
                             folder, databases[i], size_bytes ? "missing" : "empty");
        if (!is_stamped && !is_being_made &&
            (size_bytes >= 0 || size_of(folder, KILN_STORE_PARTIAL_BACKUP) >= 0))
            return kiln_fail(err, KILN_ERR_STORE,
                             "%s is an incomplete backup or copy of a store: it has "
                             "no " KILN_STORE_FORMAT_FILE " file",
                             folder);
    }
    return KILN_OK;
}

static void remove_file(const char *folder, const char *name)
{
    char *path = kiln_format("%s/%s", folder, name);
    unlink(path);
    free(path);
}

kiln_status kiln_store_folder_begin_creating(const char *folder, kiln_error *err)
{
    for (size_t i = 0; i < KILN_COUNT(databases); i++)
        remove_file(folder, databases[i]); /* Of an earlier try, which acknowledged nothing. */
    char *path = kiln_format("%s/" CREATING_FILE, folder);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    free(path);
    if (fd < 0)
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot create a store in %s", folder);
    close(fd);
    return KILN_OK;
}

/* The marker goes only once the format file is sure to last: without that, it would let a store be
 * started over. */
kiln_status kiln_store_folder_end_creating(const char *folder, kiln_error *err)
{
    if (size_of(folder, CREATING_FILE) < 0)
        return KILN_OK;
    KILN_TRY(kiln_store_folder_sync(folder, err));
    remove_file(folder, CREATING_FILE);
    return KILN_OK;
}

kiln_status kiln_store_folder_sync(const char *folder, kiln_error *err)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) /* Leave to write in a folder is not leave to list it. */
        return KILN_OK;
    kiln_status status = fsync(fd) == 0 || errno == EINVAL
                             ? KILN_OK
                             : kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", folder);
    close(fd);
    return status;
}
