/* Files to and from the broker's store. A file is described by {"path", "hash", "size"}, where the
 * path is its place within a job. */
#ifndef KILN_PROTOCOL_TRANSFER_H
#define KILN_PROTOCOL_TRANSFER_H

#include "protocol/connection.h"

/* Hashes `local_path`, and describes it as `path`. */
kiln_status kiln_file_describe(const char *local_path, const char *path, json_t **file,
                               kiln_error *err);

/* Sends what the store lacks of it. */
kiln_status kiln_upload(kiln_connection *connection, const json_t *file, const char *local_path,
                        kiln_error *err);

/* Has the store hash its copies of a spec's or an outcome's files, and drop any that is damaged, so
 * that it is uploaded again. Files over 2 GiB are left to be found out by a download. */
kiln_status kiln_check_stored(kiln_connection *connection, const json_t *owner, kiln_error *err);

/* These check the hash, and have the store drop a damaged copy. The file appears whole or not at
 * all, and a scratch file is not synced; the buffer is appended to. */
kiln_status kiln_download(kiln_connection *connection, const json_t *file, const char *local_path,
                          kiln_error *err);
kiln_status kiln_download_scratch(kiln_connection *connection, const json_t *file,
                                  const char *local_path, kiln_error *err);
kiln_status kiln_download_bytes(kiln_connection *connection, const json_t *file,
                                kiln_buffer *content, kiln_error *err);

#endif
