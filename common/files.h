/* Files and folders. Errors name the path. */
#ifndef KILN_COMMON_FILES_H
#define KILN_COMMON_FILES_H

#include <stdbool.h>

#include "common/error.h"
#include "common/memory.h"

/* Maps a regular file read-only. A missing or special file is KILN_ERR_INPUT. */
kiln_status kiln_file_map(const char *path, kiln_bytes *mapping, kiln_error *err);
void kiln_file_unmap(kiln_bytes *mapping);

/* Writes all the bytes, or returns false with errno set. */
bool kiln_write_all(int fd, const void *data, size_t size_bytes);

/* A file that appears under its name whole or not at all: temporary name, fsync, rename. */
typedef struct kiln_new_file kiln_new_file;

kiln_status kiln_new_file_create(const char *path, kiln_new_file **file, kiln_error *err);
kiln_status kiln_new_file_append(kiln_new_file *file, const void *data, size_t size_bytes,
                                 kiln_error *err);
kiln_status kiln_new_file_commit(kiln_new_file *file, kiln_error *err);

/* Without the fsync, for a file that need not outlast a crash of the machine. */
kiln_status kiln_new_file_commit_scratch(kiln_new_file *file, kiln_error *err);

/* Removes the temporary file unless it was committed. */
void kiln_new_file_destroy(kiln_new_file *file);

/* Creates, appends and commits. */
kiln_status kiln_file_write(const char *path, kiln_bytes content, kiln_error *err);

/* Creates a folder and its missing parents. `mode` applies to those that it creates. */
kiln_status kiln_folder_create(const char *path, unsigned mode, kiln_error *err);

/* Creates a private folder under `parent`, or under $TMPDIR if that is NULL. Free the path. */
kiln_status kiln_folder_create_temporary(const char *parent, char **path, kiln_error *err);

/* Removes a folder and all in it, as far as it can. Links are not followed. NULL is allowed. */
void kiln_folder_remove(const char *path);

/* The folder that holds `path`, or ".". Free the result. */
char *kiln_path_parent(const char *path);

/* The part after the last slash. */
const char *kiln_path_name(const char *path);

bool kiln_path_is_folder(const char *path);
bool kiln_path_has_suffix(const char *path, const char *suffix);

/* Is it a relative path with no ".." in it, so that it stays under any folder it is joined to? */
bool kiln_path_stays_inside(const char *path);

#endif
