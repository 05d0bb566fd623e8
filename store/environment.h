/* What the records and the blobs share: an LMDB environment with one lazily begun writer.
 *
 * A process that only reads does without LMDB's lock file, which needs write access and knows
 * readers by their process ids, so that two containers collide. It holds a shared lock on the data
 * file instead, and while anyone does, the writer keeps a snapshot on their behalf. */
#ifndef KILN_STORE_ENVIRONMENT_H
#define KILN_STORE_ENVIRONMENT_H

#include <lmdb.h>
#include <pthread.h>

#include "common/buffer.h"
#include "store/mode.h"

enum { KILN_MAX_TABLES = 8 };

typedef struct kiln_environment {
    char *path;
    const char *const *table_names;
    kiln_store_mode mode;
    int fd, lock_table_fd;
    MDB_env *env; /* NULL if it had to be opened again, and that failed. */
    MDB_dbi tables[KILN_MAX_TABLES];
    pthread_rwlock_t readers_lock; /* Shared by this process's readers. */

    pthread_mutex_t writer_lock; /* Held from the first write to the commit. */
    bool is_writing;
    MDB_txn *writer, *snapshot;
    int failure; /* The first error since the last commit. */
} kiln_environment;

/* `tables` ends with NULL, and is kept. A damaged file is KILN_ERR_STORE. Close the environment
 * even if this fails. */
kiln_status kiln_environment_open(kiln_environment *e, const char *folder, const char *name,
                                  const char *const *tables, kiln_store_mode mode, kiln_error *err);
void kiln_environment_close(kiln_environment *e);

/* A write that fails makes the next commit fail, and that drops every write since the last one. */
void kiln_environment_put(kiln_environment *e, int table, kiln_bytes key, kiln_bytes value);
void kiln_environment_delete(kiln_environment *e, int table, kiln_bytes key);
kiln_status kiln_environment_commit(kiln_environment *e, kiln_error *err);

/* Visits the entries in key order from `first`, until `visit` returns false. With `writing`, for
 * the writer's thread only, it sees what is not yet committed. `visit` must not write. */
kiln_status kiln_environment_scan(kiln_environment *e, int table, kiln_bytes first, bool writing,
                                  kiln_entry_visitor visit, void *context, kiln_error *err);

/* Appends the value of `key`, and says whether there is one. */
bool kiln_environment_get(kiln_environment *e, int table, kiln_bytes key, bool writing,
                          kiln_buffer *value);

/* Writes a compacted snapshot, under the same name, into `folder`. */
kiln_status kiln_environment_copy(kiln_environment *e, const char *folder, kiln_error *err);

/* Keeps readers in other processes waiting until they are let in again. False if one is reading. */
bool kiln_environment_keep_readers_out(kiln_environment *e);
void kiln_environment_let_readers_in(kiln_environment *e);

/* Overwrites all that was deleted before the call, with other processes' readers kept out. Any
 * thread that is not writing may call it; the writer waits only for moments. With `gives_back`, the
 * file system gets the room. */
kiln_status kiln_environment_erase_deleted(kiln_environment *e, bool gives_back, kiln_error *err);

/* For the files that implement this header. Codes are LMDB's. */
int kiln_environment_begin_reading(kiln_environment *e, MDB_txn **reader);
void kiln_environment_end_reading(kiln_environment *e, MDB_txn *reader);
kiln_status kiln_environment_fail(const kiln_environment *e, const char *verb, int code,
                                  kiln_error *err);

#endif
