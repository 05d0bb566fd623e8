/* Device memory, kept for reuse. ONNX Runtime allocates every tensor of every run, and cudaMalloc
 * and cudaFree are slow and wait for the device.
 *
 * Before it grows, the cache frees the blocks that have been idle longest, down to twice the most
 * that was ever in use at once, and this much more. */
#ifndef KILN_KERNELS_CUDA_RUNTIME_MEMORY_CACHE_H
#define KILN_KERNELS_CUDA_RUNTIME_MEMORY_CACHE_H

#include <driver_types.h>

#include "common/memory.h"

enum { KILN_MEMORY_CACHE_SLACK_BYTES = 16 << 20 };

typedef struct {
    void *address;
    size_t size_bytes;
} kiln_memory_block;

/* Starts zeroed. */
typedef struct {
    KILN_VECTOR(kiln_memory_block) busy, idle;
    size_t busy_bytes, idle_bytes, peak_bytes;
} kiln_memory_cache;

/* Blocks are aligned to 256 bytes. */
cudaError_t kiln_memory_cache_take(kiln_memory_cache *cache, size_t size_bytes, void **address);
void kiln_memory_cache_release(kiln_memory_cache *cache, void *address);

/* Gives the idle blocks back to the driver. */
void kiln_memory_cache_trim(kiln_memory_cache *cache);
void kiln_memory_cache_destroy(kiln_memory_cache *cache);

#endif
