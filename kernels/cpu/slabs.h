/* Memory for a session's packed weights. They lie end to end on huge pages, in the order that they
 * were packed: a run streams through all of them, and would otherwise miss the TLB every 4 KiB. */
#ifndef KILN_KERNELS_CPU_SLABS_H
#define KILN_KERNELS_CPU_SLABS_H

#include <stddef.h>

enum { KILN_CACHE_LINE_BYTES = 64 };

/* Starts zeroed. */
typedef struct {
    struct kiln_slab *newest;
} kiln_slabs;

/* Aligned to a cache line, and kept until kiln_slabs_free. NULL if memory ran out. */
void *kiln_slabs_take(kiln_slabs *slabs, size_t size_bytes);
void kiln_slabs_free(kiln_slabs *slabs);

#endif
