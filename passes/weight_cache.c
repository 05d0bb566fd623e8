#include "passes/weight_cache.h"

#include <string.h>

#include "common/arena.h"
#include "common/map.h"

struct kiln_weight_cache {
    kiln_arena *arena;
    kiln_map values;
};

kiln_weight_cache *kiln_weight_cache_create(void)
{
    kiln_weight_cache *cache = kiln_alloc(1, sizeof *cache);
    cache->arena = kiln_arena_create();
    return cache;
}

void kiln_weight_cache_destroy(kiln_weight_cache *cache)
{
    if (!cache)
        return;
    kiln_map_free(&cache->values);
    kiln_arena_destroy(cache->arena);
    free(cache);
}

bool kiln_weight_cache_get(const kiln_weight_cache *cache, const char *key, size_t count,
                           int8_t *values)
{
    const int8_t *known = cache ? kiln_map_get(&cache->values, key) : NULL;
    if (known)
        memcpy(values, known, count);
    return known != NULL;
}

void kiln_weight_cache_put(kiln_weight_cache *cache, const char *key, size_t count,
                           const int8_t *values)
{
    if (cache)
        kiln_map_put(&cache->values, kiln_arena_strdup(cache->arena, key),
                     kiln_arena_copy(cache->arena, values, count, 1));
}
