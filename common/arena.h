/* Many allocations with one lifetime. Like kiln_alloc, it aborts when memory runs out. */
#ifndef KILN_COMMON_ARENA_H
#define KILN_COMMON_ARENA_H

#include "common/error.h"
#include "common/memory.h"

typedef struct kiln_arena kiln_arena;

kiln_arena *kiln_arena_create(void);
void kiln_arena_destroy(kiln_arena *arena);

/* Zeroed, aligned for any type, and never NULL. */
void *kiln_arena_alloc(kiln_arena *arena, size_t count, size_t size_bytes);
void *kiln_arena_copy(kiln_arena *arena, const void *items, size_t count, size_t size_bytes);
char *kiln_arena_strdup(kiln_arena *arena, const char *text);
char *kiln_arena_format(kiln_arena *arena, const char *format, ...) KILN_PRINTF(2);

/* KILN_PUSH for a vector whose storage belongs to an arena. */
#define KILN_ARENA_PUSH(arena, vector, ...)                                                        \
    do {                                                                                           \
        if ((vector).count == (vector).capacity) {                                                 \
            (vector).capacity = (vector).capacity ? 2 * (vector).capacity : 2;                     \
            (vector).items = kiln_arena_grow(arena, (vector).items, (vector).count,                \
                                             (vector).capacity, sizeof *(vector).items);           \
        }                                                                                          \
        (vector).items[(vector).count] = (__VA_ARGS__);                                            \
        (vector).count++;                                                                          \
    } while (0)

/* Returns room for `capacity` items that starts with a copy of the first `count`. */
void *kiln_arena_grow(kiln_arena *arena, const void *items, size_t count, size_t capacity,
                      size_t size_bytes);

#endif
