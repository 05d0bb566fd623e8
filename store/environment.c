#include "store/environment.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/files.h"

static kiln_status fail(const kiln_environment *e, const char *verb, int code, kiln_error *err)
{
    /* LMDB reports a write that a full disk cut short as EIO. */
    bool full = code == ENOSPC || code == EDQUOT || code == EFBIG || code == MDB_MAP_FULL;
    return kiln_fail(err,
                     full       ? KILN_ERR_FULL
                     : code > 0 ? KILN_ERR_IO
                                : KILN_ERR_STORE,
                     "cannot %s %s: %s%s", verb, e->path, mdb_strerror(code),
                     code == EIO ? " (is the disk full?)" : "");
}

static MDB_val to_val(kiln_bytes bytes)
{
    return (MDB_val){bytes.size_bytes, (void *)bytes.data};
}

static int open_file(kiln_environment *e, unsigned flags, size_t map_bytes)
{
    int code = mdb_env_create(&e->env);
    if (code)
        return code;
    mdb_env_set_maxdbs(e->env, KILN_MAX_TABLES);
    mdb_env_set_mapsize(e->env, map_bytes);
    if ((code = mdb_env_open(e->env, e->path, flags, 0666))) {
        mdb_env_close(e->env);
        e->env = NULL;
    }
    return code;
}

static int open_tables(kiln_environment *e, const char *const *tables, bool read_only)
{
    MDB_txn *txn;
    int code = mdb_txn_begin(e->env, NULL, read_only ? MDB_RDONLY : 0, &txn);
    if (code)
        return code;
    for (int i = 0; !code && tables[i]; i++)
        code = mdb_dbi_open(txn, tables[i], read_only ? 0 : MDB_CREATE, &e->tables[i]);
    if (!code)
        return mdb_txn_commit(txn);
    mdb_txn_abort(txn);
    return code;
}

kiln_status kiln_environment_open(kiln_environment *e, const char *folder, const char *name,
                                  const char *const *tables, kiln_store_mode mode, kiln_error *err)
{
    *e = (kiln_environment){.path = kiln_format("%s/%s", folder, name)};
    unsigned flags = MDB_NOSUBDIR | MDB_NOTLS | (mode == KILN_STORE_TEMPORARY ? MDB_NOSYNC : 0) |
                     (mode == KILN_STORE_READ_ONLY ? MDB_RDONLY : 0);

    /* A map costs only address space, so it starts so large that it never has to grow. */
    int code = ENOMEM;
    for (size_t map_bytes = (size_t)8 << 40; code == ENOMEM && map_bytes >> 26; map_bytes /= 4)
        code = open_file(e, flags, map_bytes);
    if (!code)
        code = open_tables(e, tables, mode == KILN_STORE_READ_ONLY);
    return code ? fail(e, "open", code, err) : KILN_OK;
}

void kiln_environment_close(kiln_environment *e)
{
    if (e->writer)
        mdb_txn_abort(e->writer);
    if (e->env)
        mdb_env_close(e->env);
    free(e->path);
    *e = (kiln_environment){0};
}

static bool begin_writing(kiln_environment *e)
{
    if (!e->writer && !e->failure) {
        int dead_readers; /* A killed `store check` would otherwise block page reuse for good. */
        mdb_reader_check(e->env, &dead_readers);
        e->failure = mdb_txn_begin(e->env, NULL, 0, &e->writer);
    }
    return !e->failure;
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
    return code ? fail(e, "write to", code, err) : KILN_OK;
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
    int code = use_writer ? 0 : mdb_txn_begin(e->env, NULL, MDB_RDONLY, &reader);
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
        mdb_txn_abort(reader);
    return code && code != MDB_NOTFOUND ? fail(e, "read", code, err) : KILN_OK;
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
    int code = mdb_env_copy2(e->env, path, MDB_CP_COMPACT);
    free(path);
    return code ? fail(e, "copy", code, err) : KILN_OK;
}
