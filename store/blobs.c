#include "store/blobs.h"

#include <endian.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "store/environment.h"
#include "store/folder.h"

enum { MANIFESTS, CHUNKS };

enum {
    HASHES_KEPT = 64,
    DISK_RESERVE_BYTES = 32 << 20, /* Left to the queue, so that cancel and clean-up go on. */
};

typedef struct {
    kiln_digest digest;
    uint64_t offset; /* Big-endian. */
} chunk_key;

/* The hash of an upload so far. It is only a short cut: the stored chunks can rebuild it. */
typedef struct {
    kiln_digest digest;
    uint64_t hashed_bytes;
    kiln_sha256 *hash;
} running_hash;

struct kiln_blobs {
    kiln_environment environment;
    pthread_mutex_t lock;
    uint64_t quota_bytes;
    _Atomic uint64_t used_bytes;
    running_hash hashes[HASHES_KEPT];
    size_t next_hash;
};

static kiln_bytes manifest_key(const kiln_digest *digest)
{
    return (kiln_bytes){digest->bytes, sizeof digest->bytes};
}

static kiln_bytes encode_chunk_key(const kiln_digest *digest, uint64_t offset, chunk_key *key)
{
    *key = (chunk_key){*digest, htobe64(offset)};
    return (kiln_bytes){(const uint8_t *)key, sizeof *key};
}

/* A manifest is the size and the bytes received, little-endian. */
static bool decode_manifest(kiln_bytes key, kiln_bytes value, kiln_blob *blob)
{
    uint64_t fields[2];
    if (key.size_bytes != sizeof blob->digest || value.size_bytes != sizeof fields)
        return false;
    memcpy(fields, value.data, sizeof fields);
    memmove(&blob->digest, key.data, key.size_bytes);
    blob->size_bytes = le64toh(fields[0]);
    blob->received_bytes = le64toh(fields[1]);
    return blob->received_bytes <= blob->size_bytes;
}

static void write_manifest(kiln_blobs *blobs, const kiln_blob *blob)
{
    uint64_t fields[2] = {htole64(blob->size_bytes), htole64(blob->received_bytes)};
    kiln_environment_put(&blobs->environment, MANIFESTS, manifest_key(&blob->digest),
                         (kiln_bytes){(const uint8_t *)fields, sizeof fields});
}

static bool find(kiln_blobs *blobs, const kiln_digest *digest, bool writing, kiln_blob *blob)
{
    kiln_buffer value = {0};
    kiln_bytes key = manifest_key(digest);
    bool found = kiln_environment_get(&blobs->environment, MANIFESTS, key, writing, &value) &&
                 decode_manifest(key, kiln_buffer_bytes(&value), blob);
    kiln_buffer_free(&value);
    return found;
}

static bool collect_blob(void *list, kiln_bytes key, kiln_bytes value)
{
    kiln_blob blob;
    if (decode_manifest(key, value, &blob))
        KILN_PUSH(*(kiln_blob_list *)list, blob);
    return true;
}

kiln_status kiln_blobs_list(kiln_blobs *blobs, kiln_blob_list *list, kiln_error *err)
{
    *list = (kiln_blob_list){0};
    return kiln_environment_scan(&blobs->environment, MANIFESTS, (kiln_bytes){0}, false,
                                 collect_blob, list, err);
}

static kiln_status recount(kiln_blobs *blobs, kiln_error *err)
{
    kiln_blob_list list;
    kiln_status status = kiln_blobs_list(blobs, &list, err);
    uint64_t used_bytes = 0;
    KILN_EACH (blob, list)
        used_bytes += blob->received_bytes;
    blobs->used_bytes = used_bytes;
    free(list.items);
    return status;
}

kiln_status kiln_blobs_open(const char *folder, kiln_store_mode mode, uint64_t quota_bytes,
                            kiln_blobs **blobs, kiln_error *err)
{
    static const char *const tables[] = {"manifests", "chunks", NULL};
    kiln_blobs *b = *blobs = kiln_alloc(1, sizeof **blobs);
    b->quota_bytes = quota_bytes;
    pthread_mutex_init(&b->lock, NULL);
    if (kiln_environment_open(&b->environment, folder, KILN_STORE_BLOBS_FILE, tables, mode, err) ==
            KILN_OK &&
        recount(b, err) == KILN_OK)
        return KILN_OK;
    kiln_blobs_destroy(b);
    *blobs = NULL;
    return err->status;
}

void kiln_blobs_destroy(kiln_blobs *blobs)
{
    if (!blobs)
        return;
    for (size_t i = 0; i < HASHES_KEPT; i++)
        kiln_sha256_destroy(blobs->hashes[i].hash);
    kiln_environment_close(&blobs->environment);
    free(blobs);
}

void kiln_blobs_lock(kiln_blobs *blobs)
{
    pthread_mutex_lock(&blobs->lock);
}

void kiln_blobs_unlock(kiln_blobs *blobs)
{
    pthread_mutex_unlock(&blobs->lock);
}

/* Feeds `hash` the chunks received so far. False if one is missing or of the wrong size. */
static bool hash_received(kiln_blobs *blobs, const kiln_blob *blob, bool writing, kiln_sha256 *hash)
{
    kiln_buffer chunk = {0};
    bool intact = true;
    for (uint64_t at = 0; intact && at < blob->received_bytes; at += KILN_BLOB_CHUNK_BYTES) {
        chunk_key key;
        chunk.size_bytes = 0;
        intact = kiln_environment_get(&blobs->environment, CHUNKS,
                                      encode_chunk_key(&blob->digest, at, &key), writing, &chunk) &&
                 chunk.size_bytes == KILN_MIN(blob->size_bytes - at, KILN_BLOB_CHUNK_BYTES);
        kiln_sha256_update(hash, chunk.data, chunk.size_bytes);
    }
    kiln_buffer_free(&chunk);
    return intact;
}

static running_hash *resume_hash(kiln_blobs *blobs, const kiln_blob *blob)
{
    for (running_hash *kept = blobs->hashes; kept < blobs->hashes + HASHES_KEPT; kept++)
        if (kept->hash && kept->hashed_bytes == blob->received_bytes &&
            kiln_digest_equal(&kept->digest, &blob->digest))
            return kept;

    running_hash *fresh = &blobs->hashes[blobs->next_hash++ % HASHES_KEPT];
    kiln_sha256_destroy(fresh->hash);
    *fresh = (running_hash){blob->digest, blob->received_bytes, kiln_sha256_create()};
    hash_received(blobs, blob, true, fresh->hash); /* Damage shows as a wrong hash at the end. */
    return fresh;
}

/* With no digest, forgets them all. */
static void forget_hashes(kiln_blobs *blobs, const kiln_digest *digest)
{
    for (running_hash *kept = blobs->hashes; kept < blobs->hashes + HASHES_KEPT; kept++) {
        if (!digest || kiln_digest_equal(&kept->digest, digest)) {
            kiln_sha256_destroy(kept->hash);
            kept->hash = NULL;
        }
    }
}

static kiln_status check_room(const kiln_blobs *blobs, uint64_t needed_bytes, kiln_error *err)
{
    const char *path = blobs->environment.path;
    uint64_t used_bytes = blobs->used_bytes;
    if (blobs->quota_bytes && used_bytes + needed_bytes > blobs->quota_bytes)
        return kiln_fail(err, KILN_ERR_FULL,
                         "the store holds %.1f MiB of its %.1f MiB quota and cannot take %.1f MiB "
                         "more; raise --quota, or use 'kiln store remove' and 'kiln store gc'",
                         used_bytes / 0x1p20, blobs->quota_bytes / 0x1p20, needed_bytes / 0x1p20);

    struct statvfs disk;
    struct stat file;
    if (statvfs(path, &disk) != 0 || stat(path, &file) != 0 || disk.f_blocks == 0)
        return KILN_OK;
    /* What is free inside the file is used again. */
    double reusable_bytes = KILN_MAX(0, 512 * (double)file.st_blocks - 1.01 * (double)used_bytes);
    double free_bytes = (double)disk.f_bavail * (double)disk.f_frsize;
    double room_bytes = KILN_MAX(0, free_bytes - DISK_RESERVE_BYTES) + reusable_bytes;
    if ((double)needed_bytes > room_bytes)
        return kiln_fail(err, KILN_ERR_FULL,
                         "the disk of %s is full: %.1f MiB more do not fit; make room, or use "
                         "'kiln store remove' and 'kiln store gc'",
                         path, needed_bytes / 0x1p20);
    return KILN_OK;
}

static kiln_status store_chunk(kiln_blobs *blobs, kiln_blob *blob, kiln_bytes chunk,
                               kiln_error *err)
{
    running_hash *running = resume_hash(blobs, blob);
    kiln_sha256_update(running->hash, chunk.data, chunk.size_bytes);
    running->hashed_bytes += chunk.size_bytes;
    if (running->hashed_bytes == blob->size_bytes) {
        kiln_digest actual = kiln_sha256_finish(running->hash);
        forget_hashes(blobs, &blob->digest);
        if (!kiln_digest_equal(&actual, &blob->digest)) {
            kiln_blobs_remove(blobs, &blob->digest);
            return kiln_fail(err, KILN_ERR_PROTOCOL,
                             "the content does not match its SHA-256; did it change meanwhile?");
        }
    }
    chunk_key key;
    kiln_environment_put(&blobs->environment, CHUNKS,
                         encode_chunk_key(&blob->digest, blob->received_bytes, &key), chunk);
    blob->received_bytes += chunk.size_bytes;
    blobs->used_bytes += chunk.size_bytes;
    write_manifest(blobs, blob);
    return KILN_OK;
}

kiln_status kiln_blobs_append(kiln_blobs *blobs, kiln_blob *blob, uint64_t offset, kiln_bytes chunk,
                              kiln_error *err)
{
    kiln_blob stored;
    blob->received_bytes = 0;
    if (find(blobs, &blob->digest, true, &stored)) {
        if (stored.size_bytes == blob->size_bytes)
            blob->received_bytes = stored.received_bytes;
        else if (stored.received_bytes == stored.size_bytes)
            return kiln_fail(err, KILN_ERR_PROTOCOL,
                             "this blob has %" PRIu64 " bytes, not %" PRIu64, stored.size_bytes,
                             blob->size_bytes);
        else
            kiln_blobs_remove(blobs, &blob->digest);
    }

    uint64_t missing_bytes = blob->size_bytes - blob->received_bytes;
    if (missing_bytes == 0)
        return KILN_OK;
    KILN_TRY(check_room(blobs, missing_bytes, err));
    if (chunk.size_bytes == 0 || offset != blob->received_bytes)
        return KILN_OK;
    if (chunk.size_bytes != KILN_MIN(missing_bytes, KILN_BLOB_CHUNK_BYTES))
        return kiln_fail(err, KILN_ERR_PROTOCOL, "every chunk but the last must be 1 MiB");
    return store_chunk(blobs, blob, chunk, err);
}

typedef struct {
    const kiln_digest *digest;
    KILN_VECTOR(chunk_key) keys;
} chunk_listing;

static bool collect_chunk(void *context, kiln_bytes key, kiln_bytes value)
{
    (void)value;
    chunk_listing *listing = context;
    chunk_key found;
    if (key.size_bytes != sizeof found)
        return true;
    memcpy(&found, key.data, sizeof found);
    if (!kiln_digest_equal(&found.digest, listing->digest))
        return false;
    KILN_PUSH(listing->keys, found);
    return true;
}

/* It goes by the chunks that are there, since a damaged manifest can claim any number. */
uint64_t kiln_blobs_remove(kiln_blobs *blobs, const kiln_digest *digest)
{
    kiln_blob blob;
    forget_hashes(blobs, digest);
    if (!find(blobs, digest, true, &blob))
        return 0;
    chunk_listing listing = {.digest = digest};
    kiln_error unreadable;
    if (kiln_environment_scan(&blobs->environment, CHUNKS, manifest_key(digest), true,
                              collect_chunk, &listing, &unreadable) != KILN_OK) {
        free(listing.keys.items);
        return 0;
    }
    KILN_EACH (key, listing.keys)
        kiln_environment_delete(&blobs->environment, CHUNKS,
                                (kiln_bytes){(const uint8_t *)key, sizeof *key});
    free(listing.keys.items);
    kiln_environment_delete(&blobs->environment, MANIFESTS, manifest_key(digest));
    blobs->used_bytes -= blob.received_bytes;
    return blob.received_bytes;
}

bool kiln_blobs_remove_if_damaged(kiln_blobs *blobs, const kiln_digest *digest)
{
    kiln_blob blob;
    kiln_error damage;
    if (!find(blobs, digest, false, &blob) || blob.received_bytes < blob.size_bytes ||
        kiln_blobs_verify(blobs, &blob, &damage) == KILN_OK)
        return false;
    kiln_blobs_remove(blobs, digest);
    return true;
}

kiln_status kiln_blobs_commit(kiln_blobs *blobs, kiln_error *err)
{
    kiln_status status = kiln_environment_commit(&blobs->environment, err);
    if (status != KILN_OK) {
        kiln_error unreadable;
        forget_hashes(blobs, NULL);
        recount(blobs, &unreadable);
    }
    return status;
}

bool kiln_blobs_has(kiln_blobs *blobs, const kiln_digest *digest, uint64_t size_bytes)
{
    kiln_blob blob;
    if (size_bytes == 0) { /* The empty blob is never stored, and always there. */
        kiln_digest empty = kiln_sha256_bytes("", 0);
        return kiln_digest_equal(digest, &empty);
    }
    return find(blobs, digest, false, &blob) && blob.size_bytes == size_bytes &&
           blob.received_bytes == size_bytes;
}

kiln_status kiln_blobs_read(kiln_blobs *blobs, const kiln_digest *digest, uint64_t offset,
                            kiln_buffer *chunk, kiln_error *err)
{
    kiln_blob blob;
    chunk_key key;
    if (find(blobs, digest, false, &blob) && blob.received_bytes == blob.size_bytes &&
        kiln_environment_get(&blobs->environment, CHUNKS, encode_chunk_key(digest, offset, &key),
                             false, chunk))
        return KILN_OK;
    return kiln_fail(err, KILN_ERR_NOT_FOUND, "the store has no blob %s with a chunk at %" PRIu64,
                     kiln_digest_to_hex(digest).text, offset);
}

uint64_t kiln_blobs_used_bytes(const kiln_blobs *blobs)
{
    return blobs->used_bytes;
}

kiln_status kiln_blobs_verify(kiln_blobs *blobs, const kiln_blob *blob, kiln_error *err)
{
    kiln_sha256 *hash = kiln_sha256_create();
    bool intact = hash_received(blobs, blob, false, hash);
    kiln_digest actual = kiln_sha256_finish(hash);
    kiln_sha256_destroy(hash);

    kiln_blob now;
    if (!intact && !find(blobs, &blob->digest, false, &now))
        return KILN_OK; /* Collected while it was being read. */
    if (!intact ||
        (blob->received_bytes == blob->size_bytes && !kiln_digest_equal(&actual, &blob->digest)))
        return kiln_fail(err, KILN_ERR_STORE, "blob %s %s", kiln_digest_to_hex(&blob->digest).text,
                         intact ? "does not match its hash" : "has lost a chunk");
    return KILN_OK;
}

kiln_status kiln_blobs_copy(kiln_blobs *blobs, const char *folder, kiln_error *err)
{
    return kiln_environment_copy(&blobs->environment, folder, err);
}

kiln_environment *kiln_blobs_environment(kiln_blobs *blobs)
{
    return &blobs->environment;
}
