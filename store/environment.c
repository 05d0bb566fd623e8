#include "store/environment.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/files.h"
#include "store/pages.h"

kiln_status kiln_environment_fail(const kiln_environment *e, const char *verb, int code,
                                  kiln_error *err)
{
    if (code == MDB_PAGE_NOTFOUND || code == MDB_CORRUPTED)
        return kiln_fail(err, KILN_ERR_STORE, "%s is damaged: %s; restore a backup", e->path,
                         code == MDB_CORRUPTED ? "a page is overwritten" : "it is cut short");
    /* LMDB reports a write that a full disk cut short as EIO. */
    bool full = code == ENOSPC || code == EDQUOT || code == EFBIG || code == MDB_MAP_FULL;
    return kiln_fail(err,
                     full       ? KILN_ERR_FULL
                     : code > 0 ? KILN_ERR_IO
                                : KILN_ERR_STORE,
                     "cannot %s %s: %s%s", verb, e->path, mdb_strerror(code),
                     code == EIO                              ? " (is the disk full?)"
                     : code == MDB_MAP_FULL || code == ENOMEM ? " (is 'ulimit -v' too low?)"
                                                              : "");
}

static MDB_val to_val(kiln_bytes bytes)
{
    return (MDB_val){bytes.size_bytes, (void *)bytes.data};
}

static int map_file(kiln_environment *e, size_t map_bytes)
{
    unsigned flags = MDB_NOSUBDIR | MDB_NOTLS | (e->mode == KILN_STORE_TEMPORARY ? MDB_NOSYNC : 0) |
                     (e->mode == KILN_STORE_READ_ONLY ? MDB_RDONLY | MDB_NOLOCK : 0);
    int code = mdb_env_create(&e->env);
    if (code)
        return code;
    mdb_env_set_maxdbs(e->env, KILN_MAX_TABLES);
    mdb_env_set_mapsize(e->env, map_bytes);
    if ((code = mdb_env_open(e->env, e->path, flags, 0600))) {
        mdb_env_close(e->env);
        e->env = NULL;
    }
    return code;
}

static int open_tables(kiln_environment *e)
{
    MDB_txn *txn;
    bool read_only = e->mode == KILN_STORE_READ_ONLY;
    int code = mdb_txn_begin(e->env, NULL, read_only ? MDB_RDONLY : 0, &txn);
    if (code)
        return code;
    for (int i = 0; !code && e->table_names[i]; i++)
        code = mdb_dbi_open(txn, e->table_names[i], read_only ? 0 : MDB_CREATE, &e->tables[i]);
    if (!code)
        return mdb_txn_commit(txn);
    mdb_txn_abort(txn);
    return code;
}

/* A map costs only address space, so it starts so large that it never has to grow. But under
 * 'ulimit -v' most of that must be left for the rest of the process. */
static size_t choose_map_bytes(int fd)
{
    size_t map_bytes = (size_t)8 << 40;
    struct rlimit space;
    struct stat file;
    if (getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur / 8 < map_bytes &&
        fstat(fd, &file) == 0)
        map_bytes = KILN_MIN((size_t)file.st_size + space.rlim_cur / 8, space.rlim_cur / 2);
    return KILN_ROUND_UP(map_bytes, (size_t)1 << 20);
}

static void close_map(kiln_environment *e)
{
    if (e->snapshot)
        mdb_txn_abort(e->snapshot);
    if (e->env)
        mdb_env_close(e->env);
    if (e->lock_table_fd >= 0) /* Only now: closing it drops LMDB's own locks on that file. */
        close(e->lock_table_fd);
    e->snapshot = NULL;
    e->env = NULL;
    e->lock_table_fd = -1;
}

static bool has_outside_reader(const kiln_environment *e)
{
    struct flock whole = {.l_type = F_WRLCK};
    return e->mode != KILN_STORE_READ_ONLY && fcntl(e->fd, F_OFD_GETLK, &whole) == 0 &&
           whole.l_type != F_UNLCK;
}

/* A reader that was there before this writer may be at any commit. LMDB takes snapshots only of the
 * newest, so this dates ours back to the first, in its slot of the lock file. */
static int keep_oldest_snapshot(kiln_environment *e)
{
    enum { FIRST_SLOT = 128, SLOT_BYTES = 64 };
    int code = mdb_txn_begin(e->env, NULL, MDB_RDONLY, &e->snapshot);
    if (code)
        return code;
    char *path = kiln_format("%s-lock", e->path);
    int fd = e->lock_table_fd = open(path, O_RDWR | O_CLOEXEC);
    free(path);
    struct {
        uint64_t commit;
        pid_t pid;
    } slot;
    for (off_t at = FIRST_SLOT; pread(fd, &slot, sizeof slot, at) == sizeof slot; at += SLOT_BYTES)
        if (slot.commit == mdb_txn_id(e->snapshot) && slot.pid == getpid())
            return pwrite(fd, &(uint64_t){0}, sizeof slot.commit, at) < 0 ? errno : 0;
    return MDB_BAD_RSLOT;
}

static int open_map(kiln_environment *e)
{
    int code = ENOMEM; /* Some processors and sanitizers have less address space. */
    for (size_t map_bytes = choose_map_bytes(e->fd); code == ENOMEM && map_bytes >> 20;
         map_bytes /= 4)
        code = map_file(e, map_bytes);
    if (!code && has_outside_reader(e))
        code = keep_oldest_snapshot(e);
    if (code || (code = open_tables(e)))
        close_map(e);
    return code;
}

static bool lock_file(const kiln_environment *e, int command, short kind)
{
    struct flock whole = {.l_type = kind};
    int code;
    while ((code = fcntl(e->fd, command, &whole)) != 0 && errno == EINTR)
        continue;
    return code == 0;
}

bool kiln_environment_keep_readers_out(kiln_environment *e)
{
    return lock_file(e, F_OFD_SETLK, F_WRLCK) || (errno != EAGAIN && errno != EACCES);
}

void kiln_environment_let_readers_in(kiln_environment *e)
{
    lock_file(e, F_OFD_SETLK, F_UNLCK);
}

static int open_file(kiln_environment *e)
{
    bool read_only = e->mode == KILN_STORE_READ_ONLY;
    e->fd = open(e->path, O_CLOEXEC | O_NONBLOCK | (read_only ? O_RDONLY : O_RDWR | O_CREAT), 0600);
    if (e->fd < 0)
        return errno;
    if (read_only) /* Where there are no locks, as on some network disks, there is no writer. */
        lock_file(e, F_OFD_SETLKW, F_RDLCK);
    bool is_new = !read_only && lseek(e->fd, 0, SEEK_END) == 0;
    return is_new ? 0 : kiln_pages_check(e->fd);
}

kiln_status kiln_environment_open(kiln_environment *e, const char *folder, const char *name,
                                  const char *const *tables, kiln_store_mode mode, kiln_error *err)
{
    *e = (kiln_environment){.path = kiln_format("%s/%s", folder, name),
                            .table_names = tables,
                            .mode = mode,
                            .lock_table_fd = -1,
                            .readers_lock = PTHREAD_RWLOCK_INITIALIZER,
                            .writer_lock = PTHREAD_MUTEX_INITIALIZER};
    int code = open_file(e);
    if (!code)
        code = open_map(e);
    return code ? kiln_environment_fail(e, "open", code, err) : KILN_OK;
}

void kiln_environment_close(kiln_environment *e)
{
    if (e->writer)
        mdb_txn_abort(e->writer);
    if (e->is_writing)
        pthread_mutex_unlock(&e->writer_lock);
    close_map(e);
    if (e->fd >= 0)
        close(e->fd);
    free(e->path);
    *e = (kiln_environment){.fd = -1, .lock_table_fd = -1};
}

/* After a failed write of its meta page LMDB refuses everything, and a full map must grow. */
static int reopen(kiln_environment *e)
{
    pthread_rwlock_wrlock(&e->readers_lock);
    close_map(e);
    int code = open_map(e);
    pthread_rwlock_unlock(&e->readers_lock);
    return code;
}

/* A reader that comes during a commit is safe too: LMDB keeps the commit before the oldest
 * snapshot. */
static int follow_outside_readers(kiln_environment *e)
{
    if (has_outside_reader(e))
        return e->snapshot ? 0 : mdb_txn_begin(e->env, NULL, MDB_RDONLY, &e->snapshot);
    if (e->snapshot)
        mdb_txn_abort(e->snapshot);
    e->snapshot = NULL;
    return 0;
}

static bool begin_writing(kiln_environment *e)
{
    if (!e->is_writing) {
        pthread_mutex_lock(&e->writer_lock);
        e->is_writing = true;
        if ((e->env || !(e->failure = reopen(e))) && !(e->failure = follow_outside_readers(e)))
            e->failure = mdb_txn_begin(e->env, NULL, 0, &e->writer);
    }
    return !e->failure;
}

int kiln_environment_begin_reading(kiln_environment *e, MDB_txn **reader)
{
    pthread_rwlock_rdlock(&e->readers_lock);
    int code = e->env ? mdb_txn_begin(e->env, NULL, MDB_RDONLY, reader) : MDB_PANIC;
    if (code)
        pthread_rwlock_unlock(&e->readers_lock);
    return code;
}

void kiln_environment_end_reading(kiln_environment *e, MDB_txn *reader)
{
    mdb_txn_abort(reader);
    pthread_rwlock_unlock(&e->readers_lock);
}

static bool has_panicked(kiln_environment *e)
{
    MDB_txn *reader;
    int code = kiln_environment_begin_reading(e, &reader);
    if (!code)
        kiln_environment_end_reading(e, reader);
    return code == MDB_PANIC;
}

void kiln_environment_put(kiln_environment *e, int table, kiln_bytes key, kiln_bytes value)
{
    MDB_val k = to_val(key), v = to_val(value);
    if (begin_writing(e))
        e->failure = mdb_put(e->writer, e->tables[table], &k, &v, 0);
}

void kiln_environment_delete(kiln_environment *e, int table, kiln_bytes key)
{
    MDB_val k = to_val(key);
    if (begin_writing(e)) {
        int code = mdb_del(e->writer, e->tables[table], &k, NULL);
        e->failure = code == MDB_NOTFOUND ? 0 : code;
    }
}

kiln_status kiln_environment_commit(kiln_environment *e, kiln_error *err)
{
    int code = e->failure;
    if (e->writer && code)
        mdb_txn_abort(e->writer);
    else if (e->writer)
        code = mdb_txn_commit(e->writer);
    e->writer = NULL;
    e->failure = 0;
    if (code == MDB_MAP_FULL || (code && has_panicked(e)))
        reopen(e);
    if (e->is_writing)
        pthread_mutex_unlock(&e->writer_lock);
    e->is_writing = false;
    return code ? kiln_environment_fail(e, "write to", code, err) : KILN_OK;
}

/* Unmaps a large value's pages, so that serving a model does not make the process as large. */
static void release_pages(MDB_val value)
{
    size_t page_bytes = (size_t)getpagesize();
    size_t lead_bytes = -(uintptr_t)value.mv_data % page_bytes;
    if (value.mv_size >= 16 * page_bytes)
        madvise((char *)value.mv_data + lead_bytes,
                (value.mv_size - lead_bytes) / page_bytes * page_bytes, MADV_DONTNEED);
}

kiln_status kiln_environment_scan(kiln_environment *e, int table, kiln_bytes first, bool writing,
                                  kiln_entry_visitor visit, void *context, kiln_error *err)
{
    MDB_txn *reader = NULL;
    MDB_cursor *cursor = NULL;
    bool use_writer = writing && e->writer && !e->failure;
    int code = use_writer ? 0 : kiln_environment_begin_reading(e, &reader);
    if (!code)
        code = mdb_cursor_open(use_writer ? e->writer : reader, e->tables[table], &cursor);

    MDB_val key = to_val(first), value;
    MDB_cursor_op step = first.size_bytes ? MDB_SET_RANGE : MDB_FIRST;
    for (bool more = true; more && !code && !(code = mdb_cursor_get(cursor, &key, &value, step));) {
        more = visit(context, (kiln_bytes){key.mv_data, key.mv_size},
                     (kiln_bytes){value.mv_data, value.mv_size});
        if (reader) /* A writer's values may be heap memory. */
            release_pages(value);
        step = MDB_NEXT;
    }
    if (cursor)
        mdb_cursor_close(cursor);
    if (reader)
        kiln_environment_end_reading(e, reader);
    return code && code != MDB_NOTFOUND ? kiln_environment_fail(e, "read", code, err) : KILN_OK;
}

typedef struct {
    kiln_bytes key;
    kiln_buffer *value;
    bool found;
} lookup;

static bool copy_if_wanted(void *context, kiln_bytes key, kiln_bytes value)
{
    lookup *wanted = context;
    wanted->found = key.size_bytes == wanted->key.size_bytes &&
                    memcmp(key.data, wanted->key.data, key.size_bytes) == 0;
    if (wanted->found)
        kiln_buffer_append(wanted->value, value.data, value.size_bytes);
    return false;
}

bool kiln_environment_get(kiln_environment *e, int table, kiln_bytes key, bool writing,
                          kiln_buffer *value)
{
    lookup wanted = {key, value, false};
    kiln_error unreadable;
    kiln_environment_scan(e, table, key, writing, copy_if_wanted, &wanted, &unreadable);
    return wanted.found;
}

kiln_status kiln_environment_copy(kiln_environment *e, const char *folder, kiln_error *err)
{
    char *path = kiln_format("%s/%s", folder, kiln_path_name(e->path));
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    free(path);
    int code = fd < 0 ? errno : mdb_env_copyfd2(e->env, fd, MDB_CP_COMPACT);
    if (!code && fsync(fd) != 0)
        code = errno;
    if (fd >= 0)
        close(fd);
    return code ? kiln_environment_fail(e, "copy", code, err) : KILN_OK;
}
