#include "kernels/cuda/runtime/memory_cache.h"

#include <assert.h>
#include <string.h>

#include <cuda_runtime_api.h>
#include <sanitizer/asan_interface.h>

/* Eight sizes to an octave: inputs of changing length share blocks, and waste an eighth at most. */
static size_t size_class(size_t size_bytes)
{
    size_t step = 256;
    while (step < size_bytes / 16)
        step *= 2;
    return KILN_ROUND_UP(KILN_MAX(size_bytes, 1), step);
}

/* The idle blocks stay in the order of their last use. */
static kiln_memory_block remove_idle(kiln_memory_cache *cache, size_t index)
{
    kiln_memory_block *at = &cache->idle.items[index], block = *at;
    memmove(at, at + 1, (--cache->idle.count - index) * sizeof *at);
    cache->idle_bytes -= block.size_bytes;
    return block;
}

/* Only a new size makes the cache grow, so a run that repeats never waits for cudaFree. */
static void free_oldest(kiln_memory_cache *cache)
{
    while (cache->idle_bytes > KILN_MEMORY_CACHE_SLACK_BYTES + 2 * cache->peak_bytes)
        cudaFree(remove_idle(cache, 0).address);
}

static cudaError_t find_or_allocate(kiln_memory_cache *cache, kiln_memory_block *block)
{
    for (size_t i = cache->idle.count; i-- > 0;) {
        if (cache->idle.items[i].size_bytes == block->size_bytes) {
            *block = remove_idle(cache, i);
            return cudaSuccess;
        }
    }
    free_oldest(cache);
    cudaError_t code = cudaMalloc(&block->address, block->size_bytes);
    if (code != cudaErrorMemoryAllocation)
        return code;
    cudaGetLastError();
    kiln_memory_cache_trim(cache);
    return cudaMalloc(&block->address, block->size_bytes);
}

cudaError_t kiln_memory_cache_take(kiln_memory_cache *cache, size_t size_bytes, void **address)
{
    *address = NULL;
    if (size_bytes > SIZE_MAX / 2)
        return cudaErrorMemoryAllocation;
    kiln_memory_block block = {.size_bytes = size_class(size_bytes)};
    cudaError_t code = find_or_allocate(cache, &block);
    if (code != cudaSuccess)
        return code;
    KILN_PUSH(cache->busy, block);
    cache->busy_bytes += block.size_bytes;
    cache->peak_bytes = KILN_MAX(cache->peak_bytes, cache->busy_bytes);
    /* Reuse and rounding would hide a kernel's overruns from a sanitized build. */
    ASAN_POISON_MEMORY_REGION(block.address, block.size_bytes);
    ASAN_UNPOISON_MEMORY_REGION(block.address, size_bytes);
    *address = block.address;
    return cudaSuccess;
}

void kiln_memory_cache_release(kiln_memory_cache *cache, void *address)
{
    if (!address)
        return;
    /* From the end, since the weights came first and stay. */
    size_t i = cache->busy.count;
    do {
        assert(i > 0);
    } while (cache->busy.items[--i].address != address);
    ASAN_POISON_MEMORY_REGION(address, cache->busy.items[i].size_bytes);
    KILN_PUSH(cache->idle, cache->busy.items[i]);
    cache->busy_bytes -= cache->busy.items[i].size_bytes;
    cache->idle_bytes += cache->busy.items[i].size_bytes;
    cache->busy.items[i] = cache->busy.items[--cache->busy.count];
}

void kiln_memory_cache_trim(kiln_memory_cache *cache)
{
    KILN_EACH (block, cache->idle)
        cudaFree(block->address);
    cache->idle.count = cache->idle_bytes = 0;
    cache->peak_bytes = cache->busy_bytes;
}

void kiln_memory_cache_destroy(kiln_memory_cache *cache)
{
    kiln_memory_cache_trim(cache);
    KILN_EACH (block, cache->busy)
        cudaFree(block->address);
    free(cache->idle.items);
    free(cache->busy.items);
    *cache = (kiln_memory_cache){0};
}
