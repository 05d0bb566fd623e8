#include "verify/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"

typedef struct {
    uint64_t offset;
    size_t tensor_count;
} record_place;

/* In the file, each of these is followed by the name, the dimensions and the data. */
typedef struct {
    uint32_t name_bytes;
    int32_t dtype, rank;
} tensor_header;

struct kiln_spool {
    int fd;
    uint64_t size_bytes;
    KILN_VECTOR(record_place) records;
};

kiln_status kiln_scratch_file_open(const char *scratch, int *fd, kiln_error *err)
{
    char *path = kiln_format("%s/spool-XXXXXX", scratch);
    kiln_status status = KILN_OK;
    *fd = mkostemp(path, O_CLOEXEC);
    if (*fd < 0)
        status = kiln_fail_errno(err, KILN_ERR_IO, "cannot create a file in %s", scratch);
    else
        unlink(path);
    free(path);
    return status;
}

kiln_status kiln_spool_create(const char *scratch, kiln_spool **spool, kiln_error *err)
{
    int fd;
    *spool = NULL;
    KILN_TRY(kiln_scratch_file_open(scratch, &fd, err));
    *spool = kiln_alloc(1, sizeof **spool);
    (*spool)->fd = fd;
    return KILN_OK;
}

void kiln_spool_destroy(kiln_spool *spool)
{
    if (!spool)
        return;
    close(spool->fd);
    free(spool->records.items);
    free(spool);
}

static bool put(kiln_spool *spool, const void *data, size_t size_bytes)
{
    spool->size_bytes += size_bytes;
    return kiln_write_all(spool->fd, data, size_bytes);
}

kiln_status kiln_spool_add(kiln_spool *spool, size_t record, const char *name,
                           const kiln_tensor *tensor, kiln_error *err)
{
    while (spool->records.count <= record)
        KILN_PUSH(spool->records, (record_place){0});
    record_place *place = &spool->records.items[record];
    if (place->tensor_count++ == 0)
        place->offset = spool->size_bytes;

    tensor_header header = {(uint32_t)strlen(name), tensor->dtype, tensor->rank};
    if (put(spool, &header, sizeof header) && put(spool, name, header.name_bytes) &&
        put(spool, tensor->dims, (size_t)tensor->rank * sizeof *tensor->dims) &&
        put(spool, tensor->data, kiln_tensor_size_bytes(tensor)))
        return KILN_OK;
    return kiln_fail_errno(err, KILN_ERR_IO, "cannot write to the scratch folder");
}

static kiln_status get(int fd, uint64_t *offset, void *data, size_t size_bytes, kiln_error *err)
{
    for (size_t done = 0; done < size_bytes;) {
        errno = EIO; /* What an early end is reported as. */
        ssize_t got = pread(fd, (char *)data + done, size_bytes - done, (off_t)(*offset + done));
        if (got <= 0 && errno != EINTR)
            return kiln_fail_errno(err, KILN_ERR_IO, "cannot read from the scratch folder");
        done += got > 0 ? (size_t)got : 0;
    }
    *offset += size_bytes;
    return KILN_OK;
}

kiln_status kiln_spool_read(const kiln_spool *spool, size_t record, kiln_feed *feed,
                            kiln_error *err)
{
    record_place place = {0};
    if (record < spool->records.count)
        place = spool->records.items[record];
    *feed = kiln_feed_create(place.tensor_count);

    for (size_t i = 0; i < feed->count; i++) {
        tensor_header header;
        KILN_TRY(get(spool->fd, &place.offset, &header, sizeof header, err));
        char *name = kiln_arena_alloc(feed->arena, header.name_bytes + 1, 1);
        KILN_TRY(get(spool->fd, &place.offset, name, header.name_bytes, err));
        feed->names[i] = name;

        kiln_tensor *tensor = &feed->tensors[i];
        *tensor = (kiln_tensor){.dtype = (kiln_dtype)header.dtype, .rank = header.rank};
        size_t dims_bytes = (size_t)header.rank * sizeof *tensor->dims;
        KILN_TRY(get(spool->fd, &place.offset, tensor->dims, dims_bytes, err));
        tensor->data = kiln_arena_alloc(feed->arena, kiln_tensor_size_bytes(tensor), 1);
        KILN_TRY(get(spool->fd, &place.offset, tensor->data, kiln_tensor_size_bytes(tensor), err));
    }
    kiln_feed_index(feed);
    return KILN_OK;
}
