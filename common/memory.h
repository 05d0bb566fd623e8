/* Heap allocation and growable arrays.
 *
 * These abort when memory runs out, so they are for sizes already checked against a limit. Where a
 * size comes straight from outside, or inside a provider, call malloc and return an error. */
#ifndef KILN_COMMON_MEMORY_H
#define KILN_COMMON_MEMORY_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#define KILN_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KILN_MIN(a, b) ((a) < (b) ? (a) : (b))
#define KILN_MAX(a, b) ((a) > (b) ? (a) : (b))
#define KILN_CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define KILN_ROUND_UP(a, b) (KILN_CEIL_DIV(a, b) * (b))

/* Borrowed bytes. */
typedef struct {
    const uint8_t *data;
    size_t size_bytes;
} kiln_bytes;

/* What they print before they abort starts with this. */
#define KILN_OUT_OF_MEMORY "kiln: out of memory"

/* Zeroed and never NULL. Release with free. */
void *kiln_alloc(size_t count, size_t size_bytes);
void *kiln_realloc(void *block, size_t count, size_t size_bytes);
char *kiln_strdup(const char *text);

/* A growable array. It starts zeroed; release it with free(vector.items). */
#define KILN_VECTOR(type)                                                                          \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t count, capacity;                                                                    \
    }

#define KILN_PUSH(vector, ...)                                                                     \
    do {                                                                                           \
        if ((vector).count == (vector).capacity) {                                                 \
            (vector).capacity = (vector).capacity ? 2 * (vector).capacity : 4;                     \
            (vector).items = (__typeof__((vector).items))kiln_realloc(                             \
                (vector).items, (vector).capacity, sizeof *(vector).items);                        \
        }                                                                                          \
        (vector).items[(vector).count] = (__VA_ARGS__);                                            \
        (vector).count++;                                                                          \
    } while (0)

/* Loops with `item` pointing at each element of anything that has `items` and `count`. */
#define KILN_EACH(item, vector)                                                                    \
    for (__typeof__((vector).items + 0)(item) = (vector).items;                                    \
         (item) && (item) < (vector).items + (vector).count; (item)++)

#endif
