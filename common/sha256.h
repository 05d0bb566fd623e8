/* SHA-256, which names every blob. */
#ifndef KILN_COMMON_SHA256_H
#define KILN_COMMON_SHA256_H

#include <stdbool.h>

#include "common/error.h"
#include "common/memory.h"

typedef struct {
    uint8_t bytes[32];
} kiln_digest;

typedef struct {
    char text[65];
} kiln_digest_hex;

typedef struct kiln_sha256 kiln_sha256;

kiln_sha256 *kiln_sha256_create(void);
void kiln_sha256_destroy(kiln_sha256 *hash);
void kiln_sha256_update(kiln_sha256 *hash, const void *data, size_t size_bytes);

/* Returns the digest and leaves `hash` ready for a new message. */
kiln_digest kiln_sha256_finish(kiln_sha256 *hash);

kiln_digest kiln_sha256_bytes(const void *data, size_t size_bytes);
kiln_status kiln_sha256_file(const char *path, kiln_digest *digest, kiln_error *err);

kiln_digest_hex kiln_digest_to_hex(const kiln_digest *digest);
bool kiln_digest_from_hex(const char *text, kiln_digest *digest);
bool kiln_digest_equal(const kiln_digest *a, const kiln_digest *b);

#endif
