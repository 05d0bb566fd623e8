/* Files named by their SHA-256, kept in chunks of one size so that freed pages fit any other.
 * Any thread may read what has been committed. */
#ifndef KILN_STORE_BLOBS_H
#define KILN_STORE_BLOBS_H

#include "common/buffer.h"
#include "common/sha256.h"
#include "store/mode.h"

enum { KILN_BLOB_CHUNK_BYTES = 1 << 20 };

typedef struct {
    kiln_digest digest;
    uint64_t size_bytes;
    uint64_t received_bytes; /* Equal to the size only once the hash has been checked. */
} kiln_blob;

typedef KILN_VECTOR(kiln_blob) kiln_blob_list;
typedef struct kiln_blobs kiln_blobs;

/* A quota of 0 is none. */
kiln_status kiln_blobs_open(const char *folder, kiln_store_mode mode, uint64_t quota_bytes,
                            kiln_blobs **blobs, kiln_error *err);
void kiln_blobs_destroy(kiln_blobs *blobs);

/* Threads that write take turns: each holds this from its first write to its commit. */
void kiln_blobs_lock(kiln_blobs *blobs);
void kiln_blobs_unlock(kiln_blobs *blobs);

/* Takes `chunk` if it starts where the upload stands, and ignores it otherwise. Either way it sets
 * `blob->received_bytes`, so an empty chunk asks where to resume. Content that does not hash to its
 * name is dropped, with KILN_ERR_PROTOCOL. */
kiln_status kiln_blobs_append(kiln_blobs *blobs, kiln_blob *blob, uint64_t offset, kiln_bytes chunk,
                              kiln_error *err);

/* Returns how many bytes it had. */
uint64_t kiln_blobs_remove(kiln_blobs *blobs, const kiln_digest *digest);

/* Hashes a whole blob, and removes it if it is damaged, so that it can be uploaded again. Says
 * whether it did. */
bool kiln_blobs_remove_if_damaged(kiln_blobs *blobs, const kiln_digest *digest);
kiln_status kiln_blobs_commit(kiln_blobs *blobs, kiln_error *err);

/* Is the whole blob there, at this size? */
bool kiln_blobs_has(kiln_blobs *blobs, const kiln_digest *digest, uint64_t size_bytes);

/* Appends the chunk that starts at `offset`. */
kiln_status kiln_blobs_read(kiln_blobs *blobs, const kiln_digest *digest, uint64_t offset,
                            kiln_buffer *chunk, kiln_error *err);

/* Lists whole and partial blobs. Free the items. */
kiln_status kiln_blobs_list(kiln_blobs *blobs, kiln_blob_list *list, kiln_error *err);
uint64_t kiln_blobs_used_bytes(const kiln_blobs *blobs);

/* Reads all that was received, and hashes it if it is whole. Damage is KILN_ERR_STORE. */
kiln_status kiln_blobs_verify(kiln_blobs *blobs, const kiln_blob *blob, kiln_error *err);

kiln_status kiln_blobs_copy(kiln_blobs *blobs, const char *folder, kiln_error *err);

struct kiln_environment *kiln_blobs_environment(kiln_blobs *blobs);

#endif
