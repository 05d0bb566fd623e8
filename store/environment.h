/* What the records and the blobs share: an LMDB environment with one lazily begun writer. */
#ifndef KILN_STORE_ENVIRONMENT_H
#define KILN_STORE_ENVIRONMENT_H

#include <lmdb.h>

#include "common/buffer.h"
#include "store/mode.h"

enum { KILN_MAX_TABLES = 8 };

typedef struct {
    char *path;
    MDB_env *env;
    MDB_dbi tables[KILN_MAX_TABLES];
    MDB_txn *writer;
    int failure; /* The first error since the last commit. */
} kiln_environment;

/* `tables` ends with NULL. Close the environment even if this fails. */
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

#endif
