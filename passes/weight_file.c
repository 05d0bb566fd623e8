#include "passes/weight_file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/files.h"

enum { SEGMENT_BYTES = 256 << 20, ALIGNMENT_BYTES = 64 };

/* A mapped part of the file. The file is grown only as far as is used. */
typedef struct {
    uint8_t *data;
    size_t offset, size_bytes, used_bytes;
} segment;

struct kiln_weights {
    const kiln_weights *parent;
    char *folder, *path; /* The file is created on first use. */
    int fd;
    KILN_VECTOR(segment) segments;
};

kiln_weights *kiln_weights_create(const char *folder, const kiln_weights *parent)
{
    kiln_weights *weights = kiln_alloc(1, sizeof *weights);
    *weights = (kiln_weights){.parent = parent, .folder = kiln_strdup(folder), .fd = -1};
    return weights;
}

void kiln_weights_destroy(kiln_weights *weights)
{
    if (!weights)
        return;
    KILN_EACH (part, weights->segments)
        munmap(part->data, part->size_bytes);
    if (weights->fd >= 0) {
        close(weights->fd);
        unlink(weights->path);
    }
    free(weights->segments.items);
    free(weights->folder);
    free(weights->path);
    free(weights);
}

const char *kiln_weights_folder(const kiln_weights *weights)
{
    return weights->folder;
}

static segment *segment_with_room(kiln_weights *weights, size_t size_bytes)
{
    if (!weights->path) {
        weights->path = kiln_format("%s/weights-XXXXXX", weights->folder);
        weights->fd = mkostemp(weights->path, O_CLOEXEC);
    }
    if (weights->fd < 0)
        return NULL;

    segment next = {.size_bytes = KILN_ROUND_UP(size_bytes, (size_t)SEGMENT_BYTES)};
    if (weights->segments.count) {
        segment *last = &weights->segments.items[weights->segments.count - 1];
        if (size_bytes <= last->size_bytes - last->used_bytes)
            return last;
        next.offset = last->offset + last->size_bytes;
    }
    next.data = mmap(NULL, next.size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, weights->fd,
                     (off_t)next.offset);
    if (next.data == MAP_FAILED)
        return NULL;
    KILN_PUSH(weights->segments, next);
    return &weights->segments.items[weights->segments.count - 1];
}

/* Writable room with a copy of `data`, or zeroed if that is NULL. NULL if the disk refuses. */
static void *add(kiln_weights *weights, const void *data, size_t size_bytes)
{
    size_t room_bytes = KILN_ROUND_UP(size_bytes, ALIGNMENT_BYTES);
    segment *part = segment_with_room(weights, room_bytes);
    if (!part)
        return NULL;
    size_t start = part->used_bytes;
    off_t offset = (off_t)(part->offset + start);
    part->used_bytes += room_bytes;

    /* Blocks are reserved first: a store through the mapping to a full disk would be a SIGBUS. */
    if (posix_fallocate(weights->fd, offset, (off_t)room_bytes) != 0)
        return NULL;
    if (data && (lseek(weights->fd, offset, SEEK_SET) != offset ||
                 !kiln_write_all(weights->fd, data, size_bytes)))
        return NULL;
    return part->data + start;
}

bool kiln_weights_locate(const kiln_weights *weights, const void *data, const char **file,
                         size_t *offset)
{
    for (; weights; weights = weights->parent) {
        KILN_EACH (part, weights->segments) {
            size_t start = (uintptr_t)data - (uintptr_t)part->data;
            if (start < part->used_bytes) {
                *file = kiln_path_name(weights->path);
                *offset = part->offset + start;
                return true;
            }
        }
    }
    return false;
}

void *kiln_weights_at(const kiln_weights *weights, const char *file, size_t offset,
                      size_t size_bytes)
{
    for (; weights; weights = weights->parent) {
        KILN_EACH (part, weights->segments) {
            size_t start = offset - part->offset;
            if (start < part->used_bytes && size_bytes <= part->used_bytes - start &&
                strcmp(file, kiln_path_name(weights->path)) == 0)
                return part->data + start;
        }
    }
    return NULL;
}

void kiln_weights_release_pages(const kiln_weights *weights)
{
    for (; weights; weights = weights->parent)
        KILN_EACH (part, weights->segments)
            madvise(part->data, part->size_bytes, MADV_DONTNEED);
}

void *kiln_model_store(kiln_model *model, const void *data, size_t size_bytes)
{
    void *room = NULL;
    if (size_bytes >= KILN_LARGE_CONSTANT_BYTES)
        room = add(model->weights, data, size_bytes);
    return room ? room : kiln_arena_grow(model->arena, data, data ? size_bytes : 0, size_bytes, 1);
}
