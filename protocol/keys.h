/* CURVE keys and their files. */
#ifndef KILN_PROTOCOL_KEYS_H
#define KILN_PROTOCOL_KEYS_H

#include <jansson.h>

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

/* Its name, or else its key, or "local" for one who came without a key. */
const char *kiln_identity_label(const kiln_identity *identity);

/* Sets the map's FIELD to the key and FIELD_name to the name, each null if there is none. */
void kiln_identity_describe(const kiln_identity *identity, const char *field, json_t *map);

/* Writes NAME.key, for its owner alone, and NAME.pub. It replaces neither. */
kiln_status kiln_keys_generate(const char *name, kiln_error *err);

kiln_status kiln_keys_read_secret(const char *path, kiln_key *secret, kiln_key *public_key,
                                  kiln_error *err);

/* Adds the keys of a .pub file, or of several joined into one. There must be at least one. */
kiln_status kiln_keys_read_public(const char *path, kiln_keys *keys, kiln_error *err);

#endif
