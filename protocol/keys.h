/* CURVE keys and their files. */
#ifndef KILN_PROTOCOL_KEYS_H
#define KILN_PROTOCOL_KEYS_H

#include "common/error.h"
#include "common/memory.h"

/* In Z85. */
typedef struct {
    char text[41];
} kiln_key;

/* Whoever holds a key. The name is the comment on the key's line in a list, and may be empty. */
typedef struct {
    kiln_key key;
    char name[32];
} kiln_identity;

typedef KILN_VECTOR(kiln_identity) kiln_keys;

/* Writes NAME.key, for its owner alone, and NAME.pub. It replaces neither. */
kiln_status kiln_keys_generate(const char *name, kiln_error *err);

kiln_status kiln_keys_read_secret(const char *path, kiln_key *secret, kiln_key *public_key,
                                  kiln_error *err);

/* Adds the keys of a .pub file, or of several joined into one. There must be at least one. */
kiln_status kiln_keys_read_public(const char *path, kiln_keys *keys, kiln_error *err);

#endif
