/* FNV-1a, for hash tables and for noticing edits. Content is named by SHA-256 instead. */
#ifndef KILN_COMMON_FINGERPRINT_H
#define KILN_COMMON_FINGERPRINT_H

#include <stddef.h>
#include <stdint.h>

static inline uint64_t kiln_fingerprint(const void *data, size_t size_bytes)
{
    uint64_t hash = 0xCBF29CE484222325U;
    for (size_t i = 0; i < size_bytes; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001B3U;
    return hash;
}

#endif
