/* A store: a folder with a format version, the queue's records and the blobs. */
#ifndef KILN_STORE_STORE_H
#define KILN_STORE_STORE_H

#include "store/blobs.h"
#include "store/records.h"

enum { KILN_STORE_FORMAT = 2 };

typedef struct {
    char *folder;
    kiln_records *records;
    kiln_blobs *blobs;
    long format; /* As its FORMAT file has it. Raising an older one is the broker's work. */
    int lock;
} kiln_store;

/* Creates the store if need be, unless it is for reading. One writer has it at a time: another gets
 * KILN_ERR_UNAVAILABLE. A newer format, a damaged store, or a writer on a network file system is
 * refused untouched. A writer makes the store private; a reader writes nothing in it. */
kiln_status kiln_store_open(const char *folder, kiln_store_mode mode, uint64_t quota_bytes,
                            kiln_store **store, kiln_error *err);
void kiln_store_destroy(kiln_store *store);

/* Writes the FORMAT file, if it says otherwise. */
kiln_status kiln_store_set_format(kiln_store *store, long format, kiln_error *err);

/* A file of a few MiB is kept in the store to be given up when something else fills the disk, so
 * that the queue can still be written. Returns whether there was one to give up. */
bool kiln_store_drop_ballast(kiln_store *store);

/* Creates that file if it is missing and the disk has ample room. Returns whether it is there. */
bool kiln_store_take_ballast(kiln_store *store);

/* Makes other processes wait to read the store. False if one is reading it. */
bool kiln_store_keep_readers_out(kiln_store *store);
void kiln_store_let_readers_in(kiln_store *store);

/* Overwrites the records and blobs that have been deleted. Readers must be kept out. Any thread may
 * call it, between its writes. */
kiln_status kiln_store_erase_deleted(kiln_store *store, kiln_error *err);

/* Copies the store, compacted, into a folder that must be new or empty, whole or not at all. */
kiln_status kiln_store_backup(kiln_store *store, const char *folder, kiln_error *err);

#endif
