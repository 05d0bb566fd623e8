#include "common/arena.h"

#include <assert.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { BLOCK_BYTES = 64 * 1024 };

struct kiln_arena {
    KILN_VECTOR(void *) blocks;
    uint8_t *next;
    size_t free_bytes;
};

kiln_arena *kiln_arena_create(void)
{
    return kiln_alloc(1, sizeof(kiln_arena));
}

void kiln_arena_destroy(kiln_arena *arena)
{
    if (!arena)
        return;
    KILN_EACH (block, arena->blocks)
        free(*block);
    free(arena->blocks.items);
    free(arena);
}

static void *add_block(kiln_arena *arena, size_t count, size_t size_bytes)
{
    void *block = kiln_alloc(count, size_bytes);
    KILN_PUSH(arena->blocks, block);
    return block;
}

void *kiln_arena_alloc(kiln_arena *arena, size_t count, size_t size_bytes)
{
    size_t total;
    if (__builtin_mul_overflow(count, size_bytes, &total) || total > BLOCK_BYTES / 4)
        return add_block(arena, count, size_bytes);

    total = KILN_ROUND_UP(KILN_MAX(total, 1), alignof(max_align_t));
    if (total > arena->free_bytes) {
        arena->next = add_block(arena, BLOCK_BYTES, 1);
        arena->free_bytes = BLOCK_BYTES;
    }
    void *result = arena->next;
    arena->next += total;
    arena->free_bytes -= total;
    return result;
}

void *kiln_arena_grow(kiln_arena *arena, const void *items, size_t count, size_t capacity,
                      size_t size_bytes)
{
    void *result = kiln_arena_alloc(arena, capacity, size_bytes);
    if (count && size_bytes)
        memcpy(result, items, count * size_bytes);
    return result;
}

void *kiln_arena_copy(kiln_arena *arena, const void *items, size_t count, size_t size_bytes)
{
    return kiln_arena_grow(arena, items, count, count, size_bytes);
}

char *kiln_arena_strdup(kiln_arena *arena, const char *text)
{
    return kiln_arena_copy(arena, text, strlen(text) + 1, 1);
}

char *kiln_arena_format(kiln_arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    assert(length >= 0);

    char *text = kiln_arena_alloc(arena, (size_t)length + 1, 1);
    va_start(args, format);
    vsnprintf(text, (size_t)length + 1, format, args);
    va_end(args);
    return text;
}
