#include "protocol/transfer.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/files.h"
#include "common/sha256.h"

enum { CREDIT_CHUNKS = 8 };

kiln_status kiln_file_describe(const char *local_path, const char *path, json_t **file,
                               kiln_error *err)
{
    struct stat info;
    kiln_digest digest;
    if (stat(local_path, &info) != 0 || access(local_path, R_OK) != 0)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot open %s", local_path);
    if (!S_ISREG(info.st_mode))
        return kiln_fail(err, KILN_ERR_INPUT, "%s is not a regular file", local_path);
    KILN_TRY(kiln_sha256_file(local_path, &digest, err));
    *file = json_pack("{ss ss sI}", "path", path, "hash", kiln_digest_to_hex(&digest).text, "size",
                      (json_int_t)info.st_size);
    if (!*file)
        return kiln_fail(err, KILN_ERR_INPUT, "the name of %s is not UTF-8; rename it", local_path);
    return KILN_OK;
}

static json_t *chunk_fields(const json_t *file, uint64_t offset)
{
    return json_pack("{ss sI sI}", "hash", kiln_field_text(file, "hash"), "size",
                     (json_int_t)kiln_field_count(file, "size"), "offset", (json_int_t)offset);
}

/* Takes the answer to a put: how much of the file the store has. */
static kiln_status receive_progress(kiln_connection *connection, uint64_t *received_bytes,
                                    kiln_error *err)
{
    json_t *reply;
    KILN_TRY(kiln_connection_receive(connection, &reply, NULL, err));
    *received_bytes = kiln_field_count(reply, "received");
    json_decref(reply);
    return KILN_OK;
}

static kiln_status send_chunks(kiln_connection *connection, const json_t *file, int fd,
                               uint8_t *chunk, uint64_t received_bytes, kiln_error *err)
{
    uint64_t size_bytes = kiln_field_count(file, "size");
    uint64_t oldest = received_bytes, next = received_bytes; /* The offsets in flight. */
    while (received_bytes < size_bytes) {
        for (; next < size_bytes && next - oldest < CREDIT_CHUNKS * KILN_CHUNK_BYTES;
             next += KILN_CHUNK_BYTES) {
            size_t chunk_bytes = KILN_MIN(size_bytes - next, KILN_CHUNK_BYTES);
            if (pread(fd, chunk, chunk_bytes, (off_t)next) != (ssize_t)chunk_bytes)
                return kiln_fail(err, KILN_ERR_IO, "it changed or became unreadable meanwhile");
            kiln_connection_send(connection, "put", chunk_fields(file, next),
                                 (kiln_bytes){chunk, chunk_bytes});
        }
        KILN_TRY(receive_progress(connection, &received_bytes, err));
        oldest += KILN_CHUNK_BYTES;

        /* Either the store lost its place, or someone else is sending the same file. */
        if (received_bytes < oldest || received_bytes > next) {
            kiln_connection_abandon(connection);
            oldest = next = received_bytes;
        }
    }
    return KILN_OK;
}

kiln_status kiln_upload(kiln_connection *connection, const json_t *file, const char *local_path,
                        kiln_error *err)
{
    uint64_t received_bytes;
    kiln_connection_send(connection, "put", chunk_fields(file, 0), (kiln_bytes){0});
    KILN_TRY(receive_progress(connection, &received_bytes, err));
    if (received_bytes >= kiln_field_count(file, "size"))
        return KILN_OK;

    int fd = open(local_path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return kiln_fail_errno(err, KILN_ERR_INPUT, "cannot open %s", local_path);
    uint8_t *chunk = kiln_alloc(KILN_CHUNK_BYTES, 1);
    kiln_status status = send_chunks(connection, file, fd, chunk, received_bytes, err);
    kiln_connection_abandon(connection);
    free(chunk);
    close(fd);
    return status == KILN_OK ? KILN_OK : kiln_fail_within(err, "cannot upload %s", local_path);
}

kiln_status kiln_check_stored(kiln_connection *connection, const json_t *owner, kiln_error *err)
{
    const json_t *files = json_object_get(owner, "files");
    for (size_t next = 0; next < json_array_size(files);) {
        size_t in_flight = 0;
        for (; next < json_array_size(files) && in_flight < CREDIT_CHUNKS; next++) {
            const json_t *file = json_array_get(files, next);
            if (kiln_field_count(file, "size") > (uint64_t)2 << 30) /* It would take too long. */
                continue;
            kiln_connection_send(connection, "check", chunk_fields(file, 0), (kiln_bytes){0});
            in_flight++;
        }
        for (; in_flight; in_flight--)
            KILN_TRY(kiln_connection_receive(connection, NULL, NULL, err));
    }
    return KILN_OK;
}

static kiln_status report_damage(kiln_connection *connection, const json_t *file, kiln_error *err)
{
    kiln_call(connection, "check", chunk_fields(file, 0), NULL, err);
    return kiln_fail(err, KILN_ERR_STORE,
                     "the stored %s does not match its hash; submit the job again to replace it",
                     kiln_field_text(file, "path"));
}

/* The content goes to `out` if there is one, and otherwise to `content`. */
static kiln_status receive_chunks(kiln_connection *connection, const json_t *file,
                                  kiln_new_file *out, kiln_buffer *content, kiln_error *err)
{
    uint64_t size_bytes = kiln_field_count(file, "size"), next = 0;
    kiln_sha256 *hash = kiln_sha256_create();
    kiln_buffer chunk = {0};
    kiln_status status = KILN_OK;
    for (uint64_t at = 0; status == KILN_OK && at < size_bytes; at += KILN_CHUNK_BYTES) {
        for (; next < size_bytes && next - at < CREDIT_CHUNKS * KILN_CHUNK_BYTES;
             next += KILN_CHUNK_BYTES)
            kiln_connection_send(connection, "get", chunk_fields(file, next), (kiln_bytes){0});
        if ((status = kiln_connection_receive(connection, NULL, &chunk, err)) != KILN_OK)
            break;
        kiln_sha256_update(hash, chunk.data, chunk.size_bytes);
        if (out)
            status = kiln_new_file_append(out, chunk.data, chunk.size_bytes, err);
        else
            kiln_buffer_append(content, chunk.data, chunk.size_bytes);
    }
    kiln_connection_abandon(connection);

    kiln_digest actual = kiln_sha256_finish(hash);
    if (status == KILN_OK &&
        strcmp(kiln_digest_to_hex(&actual).text, kiln_field_text(file, "hash")) != 0)
        status = report_damage(connection, file, err);
    if (status == KILN_ERR_NOT_FOUND) { /* It may have lost only a chunk. */
        kiln_call(connection, "check", chunk_fields(file, 0), NULL, err);
        status = kiln_fail(err, KILN_ERR_STORE, "the store has lost %s; submit the job again",
                           kiln_field_text(file, "path"));
    }
    kiln_buffer_free(&chunk);
    kiln_sha256_destroy(hash);
    return status;
}

static kiln_status download(kiln_connection *connection, const json_t *file, const char *local_path,
                            kiln_status (*commit)(kiln_new_file *, kiln_error *), kiln_error *err)
{
    kiln_new_file *out;
    KILN_TRY(kiln_new_file_create(local_path, &out, err));
    kiln_status status = receive_chunks(connection, file, out, NULL, err);
    if (status == KILN_OK)
        status = commit(out, err);
    kiln_new_file_destroy(out);
    return status;
}

kiln_status kiln_download(kiln_connection *connection, const json_t *file, const char *local_path,
                          kiln_error *err)
{
    return download(connection, file, local_path, kiln_new_file_commit, err);
}

kiln_status kiln_download_scratch(kiln_connection *connection, const json_t *file,
                                  const char *local_path, kiln_error *err)
{
    return download(connection, file, local_path, kiln_new_file_commit_scratch, err);
}

kiln_status kiln_download_bytes(kiln_connection *connection, const json_t *file,
                                kiln_buffer *content, kiln_error *err)
{
    return receive_chunks(connection, file, NULL, content, err);
}
