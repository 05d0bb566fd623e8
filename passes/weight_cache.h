/* Keeps costly roundings from one plan to the next. */
#ifndef KILN_PASSES_WEIGHT_CACHE_H
#define KILN_PASSES_WEIGHT_CACHE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct kiln_weight_cache kiln_weight_cache;

/* A cache serves one model and one set of statistics. */
kiln_weight_cache *kiln_weight_cache_create(void);
void kiln_weight_cache_destroy(kiln_weight_cache *cache);

/* Both copy, and take a NULL cache, which holds nothing. A key names all that the quantised values
 * depend on.
 */
bool kiln_weight_cache_get(const kiln_weight_cache *cache, const char *key, size_t count,
                           int8_t *values);
void kiln_weight_cache_put(kiln_weight_cache *cache, const char *key, size_t count,
                           const int8_t *values);

#endif
