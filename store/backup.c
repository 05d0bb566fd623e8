/* A backup is made under another name, and renamed when it is whole. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/arena.h"
#include "common/files.h"
#include "store/folder.h"
#include "store/store.h"

static kiln_status check_empty(const char *path, kiln_error *err)
{
    DIR *folder = opendir(path);
    if (!folder)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot put a backup in %s", path);
    static const char *const harmless[] = {".", "..", "lost+found", KILN_STORE_PARTIAL_BACKUP};
    size_t others = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        others++;
        for (size_t i = 0; i < KILN_COUNT(harmless); i++)
            others -= strcmp(entry->d_name, harmless[i]) == 0;
    }
    closedir(folder);
    return others ? kiln_fail(err, KILN_ERR_INPUT, "%s is not empty; a backup needs a new folder",
                              path)
                  : KILN_OK;
}

static bool take_lock(const char *folder, int *lock)
{
    *lock = open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return *lock < 0 || flock(*lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

/* It replaces what a killed backup left. */
static kiln_status create_partial(const char *partial, int *lock, kiln_error *err)
{
    if (!take_lock(partial, lock))
        return kiln_fail(err, KILN_ERR_INPUT, "another backup is writing %s", partial);
    if (*lock >= 0) {
        kiln_folder_remove(partial);
        close(*lock);
        *lock = -1;
    }
    if (mkdir(partial, 0700) != 0 || !take_lock(partial, lock))
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot create the folder %s", partial);
    return KILN_OK;
}

static kiln_status copy_format(const char *from, const char *to, kiln_error *err)
{
    kiln_bytes text;
    KILN_TRY(kiln_file_map(from, &text, err));
    kiln_status status = kiln_file_write(to, text, err);
    kiln_file_unmap(&text);
    return status;
}

/* Blobs are committed before the records that name them, and no clean-up runs while the store is
 * open for reading. So the later copy covers the earlier. */
static kiln_status fill(kiln_store *store, kiln_arena *arena, const char *partial, kiln_error *err)
{
    KILN_TRY(kiln_records_copy(store->records, partial, err));
    KILN_TRY(kiln_blobs_copy(store->blobs, partial, err));
    KILN_TRY(copy_format(kiln_arena_format(arena, "%s/" KILN_STORE_FORMAT_FILE, store->folder),
                         kiln_arena_format(arena, "%s/" KILN_STORE_FORMAT_FILE, partial), err));
    return kiln_store_folder_sync(partial, err);
}

/* A folder that exists may be a mount point, so it gets the files one by one. */
static kiln_status move_files(kiln_arena *arena, const char *partial, const char *folder,
                              kiln_error *err)
{
    static const char *const names[] = {KILN_STORE_RECORDS_FILE, KILN_STORE_BLOBS_FILE,
                                        KILN_STORE_FORMAT_FILE};
    kiln_status status = KILN_OK;
    for (size_t i = 0; status == KILN_OK && i < KILN_COUNT(names); i++)
        status = rename(kiln_arena_format(arena, "%s/%s", partial, names[i]),
                        kiln_arena_format(arena, "%s/%s", folder, names[i])) == 0
                     ? kiln_store_folder_sync(folder, err)
                     : kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", folder);
    for (size_t i = KILN_COUNT(names); status != KILN_OK && i-- > 0;)
        unlink(kiln_arena_format(arena, "%s/%s", folder, names[i]));
    return status;
}

static kiln_status back_up(kiln_store *store, kiln_arena *arena, const char *folder,
                           const char *parent, kiln_error *err)
{
    bool exists = access(folder, F_OK) == 0;
    KILN_TRY(exists ? check_empty(folder, err) : kiln_folder_create(parent, 0777, err));
    const char *partial = exists ? kiln_arena_format(arena, "%s/" KILN_STORE_PARTIAL_BACKUP, folder)
                                 : kiln_arena_format(arena, "%s/.%s" KILN_STORE_PARTIAL_BACKUP,
                                                     parent, kiln_path_name(folder));
    int lock;
    kiln_status status = create_partial(partial, &lock, err);
    if (status == KILN_OK) {
        status = fill(store, arena, partial, err);
        if (status == KILN_OK)
            status = exists ? move_files(arena, partial, folder, err)
                     : rename(partial, folder) == 0
                         ? kiln_store_folder_sync(parent, err)
                         : kiln_fail_errno(err, KILN_ERR_IO, "cannot write %s", folder);
        kiln_folder_remove(partial);
    }
    kiln_error shared; /* Some file systems have no modes, or give every file to one user. */
    if (status == KILN_OK)
        kiln_store_folder_make_private(folder, &shared);
    if (lock >= 0)
        close(lock);
    return status;
}

kiln_status kiln_store_backup(kiln_store *store, const char *folder, kiln_error *err)
{
    kiln_arena *arena = kiln_arena_create();
    char *path = kiln_arena_strdup(arena, folder);
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/';)
        path[--end] = '\0';
    char *parent = kiln_path_parent(path);
    kiln_status status = back_up(store, arena, path, parent, err);
    free(parent);
    kiln_arena_destroy(arena);
    return status;
}
