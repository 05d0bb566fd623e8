#include "common/map.h"

#include <string.h>

#include "common/fingerprint.h"
#include "common/memory.h"

void kiln_map_free(kiln_map *map)
{
    free(map->slots);
    *map = (kiln_map){0};
}

static size_t home(const kiln_map *map, const char *key)
{
    uint64_t hash = kiln_fingerprint(key, strlen(key));
    return (size_t)(hash ^ hash >> 32) & (map->capacity - 1);
}

/* The slot that holds `key`, or the empty one where it belongs. */
static kiln_map_slot *probe(const kiln_map *map, const char *key)
{
    size_t i = home(map, key);
    while (map->slots[i].key && strcmp(map->slots[i].key, key) != 0)
        i = (i + 1) & (map->capacity - 1);
    return &map->slots[i];
}

static void grow(kiln_map *map)
{
    kiln_map old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 16;
    map->slots = kiln_alloc(map->capacity, sizeof *map->slots);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].key)
            *probe(map, old.slots[i].key) = old.slots[i];
    free(old.slots);
}

void *kiln_map_get(const kiln_map *map, const char *key)
{
    return map->count ? probe(map, key)->value : NULL;
}

void kiln_map_put(kiln_map *map, const char *key, void *value)
{
    if (2 * map->count >= map->capacity)
        grow(map);
    kiln_map_slot *slot = probe(map, key);
    map->count += !slot->key;
    *slot = (kiln_map_slot){key, value};
}

void kiln_map_remove(kiln_map *map, const char *key)
{
    kiln_map_slot *slot = map->count ? probe(map, key) : NULL;
    if (!slot || !slot->key)
        return;
    *slot = (kiln_map_slot){0};
    map->count--;

    /* Entries that had probed past the freed slot are placed again. */
    size_t mask = map->capacity - 1;
    for (size_t i = ((size_t)(slot - map->slots) + 1) & mask; map->slots[i].key;
         i = (i + 1) & mask) {
        kiln_map_slot moved = map->slots[i];
        map->slots[i] = (kiln_map_slot){0};
        *probe(map, moved.key) = moved;
    }
}
