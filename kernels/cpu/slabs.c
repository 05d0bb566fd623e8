#include "kernels/cpu/slabs.h"

#include <stdalign.h>
#include <sys/mman.h>

#include "common/memory.h"

/* What is never touched takes no memory. */
enum { HUGE_PAGE_BYTES = 2 << 20, SLAB_BYTES = 64 << 20 };

typedef struct kiln_slab {
    struct kiln_slab *older;
    size_t used_bytes, capacity_bytes;
    alignas(KILN_CACHE_LINE_BYTES) unsigned char data[];
} kiln_slab;

void *kiln_slabs_take(kiln_slabs *slabs, size_t size_bytes)
{
    size_bytes = KILN_ROUND_UP(size_bytes, KILN_CACHE_LINE_BYTES);
    kiln_slab *slab = slabs->newest;
    if (!slab || slab->capacity_bytes - slab->used_bytes < size_bytes) {
        /* The first is small and on ordinary pages, so that a small model stays small. */
        size_t total_bytes = KILN_MAX(sizeof *slab + size_bytes, slab ? SLAB_BYTES : 0);
        total_bytes = KILN_ROUND_UP(total_bytes, HUGE_PAGE_BYTES);
        slab = aligned_alloc(HUGE_PAGE_BYTES, total_bytes);
        if (!slab)
            return NULL;
        if (total_bytes > HUGE_PAGE_BYTES)
            madvise(slab, total_bytes, MADV_HUGEPAGE); /* Only a hint. */
        *slab = (kiln_slab){slabs->newest, 0, total_bytes - sizeof *slab};
        slabs->newest = slab;
    }
    slab->used_bytes += size_bytes;
    return slab->data + slab->used_bytes - size_bytes;
}

void kiln_slabs_free(kiln_slabs *slabs)
{
    while (slabs->newest) {
        kiln_slab *older = slabs->newest->older;
        free(slabs->newest);
        slabs->newest = older;
    }
}
