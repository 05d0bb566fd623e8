#include "common/sha256.h"

#include <assert.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

struct kiln_sha256 {
    EVP_MD_CTX *context;
};

static void restart(kiln_sha256 *hash)
{
    int ok = hash->context && EVP_DigestInit_ex(hash->context, EVP_sha256(), NULL);
    assert(ok);
    (void)ok;
}

kiln_sha256 *kiln_sha256_create(void)
{
    kiln_sha256 *hash = kiln_alloc(1, sizeof *hash);
    hash->context = EVP_MD_CTX_new();
    restart(hash);
    return hash;
}

void kiln_sha256_destroy(kiln_sha256 *hash)
{
    if (!hash)
        return;
    EVP_MD_CTX_free(hash->context);
    free(hash);
}

void kiln_sha256_update(kiln_sha256 *hash, const void *data, size_t size_bytes)
{
    EVP_DigestUpdate(hash->context, data, size_bytes);
}

kiln_digest kiln_sha256_finish(kiln_sha256 *hash)
{
    kiln_digest digest;
    EVP_DigestFinal_ex(hash->context, digest.bytes, NULL);
    restart(hash);
    return digest;
}

kiln_digest kiln_sha256_bytes(const void *data, size_t size_bytes)
{
    kiln_sha256 *hash = kiln_sha256_create();
    kiln_sha256_update(hash, data, size_bytes);
    kiln_digest digest = kiln_sha256_finish(hash);
    kiln_sha256_destroy(hash);
    return digest;
}

kiln_status kiln_sha256_file(const char *path, kiln_digest *digest, kiln_error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot open %s", path);

    kiln_sha256 *hash = kiln_sha256_create();
    uint8_t chunk[64 * 1024];
    for (size_t got; (got = fread(chunk, 1, sizeof chunk, file)) > 0;)
        kiln_sha256_update(hash, chunk, got);
    kiln_status status =
        ferror(file) ? kiln_fail_errno(err, KILN_ERR_IO, "cannot read %s", path) : KILN_OK;
    *digest = kiln_sha256_finish(hash);
    kiln_sha256_destroy(hash);
    fclose(file);
    return status;
}

kiln_digest_hex kiln_digest_to_hex(const kiln_digest *digest)
{
    static const char digits[] = "0123456789abcdef";
    kiln_digest_hex hex = {0};
    for (size_t i = 0; i < sizeof digest->bytes; i++) {
        hex.text[2 * i] = digits[digest->bytes[i] >> 4];
        hex.text[2 * i + 1] = digits[digest->bytes[i] & 15];
    }
    return hex;
}

bool kiln_digest_from_hex(const char *text, kiln_digest *digest)
{
    if (strlen(text) != 2 * sizeof digest->bytes)
        return false;
    for (size_t i = 0; i < sizeof digest->bytes; i++) {
        int high = OPENSSL_hexchar2int((unsigned char)text[2 * i]);
        int low = OPENSSL_hexchar2int((unsigned char)text[2 * i + 1]);
        if (high < 0 || low < 0)
            return false;
        digest->bytes[i] = (uint8_t)(high << 4 | low);
    }
    return true;
}

bool kiln_digest_equal(const kiln_digest *a, const kiln_digest *b)
{
    return memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}
