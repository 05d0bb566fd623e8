#include "common/memory.h"

#include <stdio.h>
#include <string.h>

static void *checked(void *block, size_t count, size_t size_bytes)
{
    if (!block) {
        fprintf(stderr, KILN_OUT_OF_MEMORY " for %zu items of %zu bytes\n", count, size_bytes);
        abort();
    }
    return block;
}

void *kiln_alloc(size_t count, size_t size_bytes)
{
    return checked(calloc(KILN_MAX(count, 1), KILN_MAX(size_bytes, 1)), count, size_bytes);
}

void *kiln_realloc(void *block, size_t count, size_t size_bytes)
{
    block = reallocarray(block, KILN_MAX(count, 1), KILN_MAX(size_bytes, 1));
    return checked(block, count, size_bytes);
}

char *kiln_strdup(const char *text)
{
    size_t size_bytes = strlen(text) + 1;
    return memcpy(kiln_alloc(size_bytes, 1), text, size_bytes);
}
