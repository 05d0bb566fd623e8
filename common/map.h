/* A hash table from strings to pointers. */
#ifndef KILN_COMMON_MAP_H
#define KILN_COMMON_MAP_H

#include <stddef.h>

typedef struct {
    const char *key; /* NULL in an empty slot. */
    void *value;
} kiln_map_slot;

/* Starts zeroed. Keys are borrowed and must outlive their entries. */
typedef struct {
    kiln_map_slot *slots;
    size_t count, capacity;
} kiln_map;

void kiln_map_free(kiln_map *map);

/* Returns NULL for a key that is absent. */
void *kiln_map_get(const kiln_map *map, const char *key);
void kiln_map_put(kiln_map *map, const char *key, void *value);
void kiln_map_remove(kiln_map *map, const char *key);

#endif
