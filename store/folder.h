/* A store's folder: where it may lie, who may read it, and whether it is whole. */
#ifndef KILN_STORE_FOLDER_H
#define KILN_STORE_FOLDER_H

#include <stdbool.h>

#include "common/error.h"

#define KILN_STORE_FORMAT_FILE "FORMAT"
#define KILN_STORE_RECORDS_FILE "queue.mdb"
#define KILN_STORE_BLOBS_FILE "blobs.mdb"
#define KILN_STORE_BALLAST_FILE "ballast"
#define KILN_STORE_PARTIAL_BACKUP ".kiln-partial"

/* Refuses a file system that machines share. `fd` is the open folder. */
kiln_status kiln_store_folder_check_local(const char *folder, int fd, kiln_error *err);

/* Creates it for its owner alone, and its missing parents as usual. */
kiln_status kiln_store_folder_create(const char *folder, kiln_error *err);

/* Closes the store's files to other users, and the folder too unless it holds something else.
 * Refuses a folder that another user could have prepared. */
kiln_status kiln_store_folder_make_private(const char *path, kiln_error *err);

/* A store is whole once it has a format file, which is written last. `is_stamped` says whether it
 * has. This refuses one that has lost a database, and what an interrupted copy left. */
kiln_status kiln_store_folder_check_whole(const char *folder, bool is_stamped, kiln_error *err);

/* These go around the making of a new store, so that an interrupted try can be started over. */
kiln_status kiln_store_folder_begin_creating(const char *folder, kiln_error *err);
kiln_status kiln_store_folder_end_creating(const char *folder, kiln_error *err);

/* Syncs the folder's list of names, where the file system can. */
kiln_status kiln_store_folder_sync(const char *folder, kiln_error *err);

#endif
