/* A receipt is {"version": 1, "job": ID, "origins": {KEY: true}}, where a key is the hash of a
 * source or of its place. Equal files from several places share one. */
#include "clients/receipts.h"

#include <string.h>

#include "common/files.h"

enum { RECEIPT_VERSION = 1 };

kiln_status kiln_state_folder_create(const char *name, char **path, kiln_error *err)
{
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    *path = state && *state == '/' ? kiln_format("%s/kiln/%s", state, name)
            : home && *home        ? kiln_format("%s/.local/state/kiln/%s", home, name)
                                   : NULL;
    kiln_status status = *path ? kiln_folder_create(*path, 0700, err)
                               : kiln_fail(err, KILN_ERR_IO, "HOME is not set");
    if (status != KILN_OK) {
        free(*path);
        *path = NULL;
    }
    return status;
}

/* NULL if there is nowhere to keep receipts. */
static char *receipt_path(const char *hash)
{
    char *folder;
    if (kiln_state_folder_create("receipts", &folder, &(kiln_error){0}) != KILN_OK)
        return NULL;
    char *path = kiln_format("%s/%s.json", folder, hash);
    free(folder);
    return path;
}

static json_t *read_receipt(const char *path)
{
    json_t *receipt = path ? json_load_file(path, 0, NULL) : NULL;
    if (kiln_field_count(receipt, "version") == RECEIPT_VERSION)
        return receipt;
    json_decref(receipt);
    return NULL;
}

static json_t *keys_of(const kiln_origin *origin)
{
    json_t *keys = json_object();
    if (origin->source_hash)
        json_object_set_new(keys, origin->source_hash, json_true());
    if (origin->place) {
        kiln_digest place = kiln_sha256_bytes(origin->place, strlen(origin->place));
        json_object_set_new(keys, kiln_digest_to_hex(&place).text, json_true());
    }
    return keys;
}

void kiln_receipt_write(const char *hash, const kiln_origin *origin, const char *job)
{
    char *path = receipt_path(hash);
    json_t *earlier = read_receipt(path), *keys = keys_of(origin);
    json_object_update(keys, json_object_get(earlier, "origins"));
    json_t *receipt =
        json_pack("{si ss so}", "version", RECEIPT_VERSION, "job", job, "origins", keys);
    char *text = json_dumps(receipt, JSON_COMPACT);
    if (path && text)
        kiln_file_write(path, (kiln_bytes){(uint8_t *)text, strlen(text)}, &(kiln_error){0});
    free(text);
    json_decref(receipt);
    json_decref(earlier);
    free(path);
}

static bool is_of_origin(const json_t *receipt, const kiln_origin *origin)
{
    json_t *keys = keys_of(origin), *value;
    const char *key;
    bool shares_key = false;
    json_object_foreach (keys, key, value)
        shares_key |= json_object_get(json_object_get(receipt, "origins"), key) != NULL;
    json_decref(keys);
    return shares_key ||
           (origin->registry && kiln_call(origin->registry, "job",
                                          json_pack("{ss}", "job", kiln_field_text(receipt, "job")),
                                          NULL, &(kiln_error){0}) == KILN_OK);
}

kiln_receipt kiln_receipt_look_up(const char *hash, const kiln_origin *origin)
{
    char *path = receipt_path(hash);
    json_t *receipt = read_receipt(path);
    kiln_receipt found = !receipt                        ? KILN_RECEIPT_NONE
                         : is_of_origin(receipt, origin) ? KILN_RECEIPT_SAME_MODEL
                                                         : KILN_RECEIPT_OTHER_MODEL;
    json_decref(receipt);
    free(path);
    return found;
}
