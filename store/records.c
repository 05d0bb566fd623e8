#include "store/records.h"

#include <endian.h>
#include <string.h>

#include "store/environment.h"
#include "store/folder.h"

struct kiln_records {
    kiln_environment environment;
};

/* Big-endian, since LMDB sorts keys bytewise. */
typedef struct {
    uint64_t owner, part;
} stored_key;

static kiln_bytes encode_key(kiln_record_key key, stored_key *stored)
{
    *stored = (stored_key){htobe64(key.owner), htobe64(key.part)};
    return (kiln_bytes){(const uint8_t *)stored, sizeof *stored};
}

kiln_status kiln_records_open(const char *folder, kiln_store_mode mode, kiln_records **records,
                              kiln_error *err)
{
    static const char *const tables[] = {"jobs", "specs", "outcomes", "logs", "shared", NULL};
    *records = kiln_alloc(1, sizeof **records);
    if (kiln_environment_open(&(*records)->environment, folder, KILN_STORE_RECORDS_FILE, tables,
                              mode, err) == KILN_OK)
        return KILN_OK;
    kiln_records_destroy(*records);
    *records = NULL;
    return err->status;
}

void kiln_records_destroy(kiln_records *records)
{
    if (records)
        kiln_environment_close(&records->environment);
    free(records);
}

void kiln_records_put(kiln_records *records, kiln_record_key key, kiln_bytes value)
{
    stored_key stored;
    kiln_environment_put(&records->environment, (int)key.table, encode_key(key, &stored), value);
}

kiln_status kiln_records_commit(kiln_records *records, kiln_error *err)
{
    return kiln_environment_commit(&records->environment, err);
}

bool kiln_records_get(kiln_records *records, kiln_record_key key, kiln_buffer *value)
{
    stored_key stored;
    return kiln_environment_get(&records->environment, (int)key.table, encode_key(key, &stored),
                                true, value);
}

typedef struct {
    kiln_table table;
    kiln_record_visitor visit;
    void *context;
} record_scan;

static bool decode_and_visit(void *context, kiln_bytes key, kiln_bytes value)
{
    const record_scan *scan = context;
    stored_key stored = {0};
    memcpy(&stored, key.data, KILN_MIN(key.size_bytes, sizeof stored));
    kiln_record_key decoded = {scan->table, be64toh(stored.owner), be64toh(stored.part)};
    if (key.size_bytes != sizeof stored)
        decoded.part =
            UINT64_MAX; /* Damaged, so it must not pass for a record that is looked up. */
    return scan->visit(scan->context, decoded, value);
}

static kiln_status scan_from(kiln_records *records, kiln_record_key first, bool writing,
                             kiln_record_visitor visit, void *context, kiln_error *err)
{
    stored_key stored;
    record_scan scan = {first.table, visit, context};
    return kiln_environment_scan(&records->environment, (int)first.table,
                                 encode_key(first, &stored), writing, decode_and_visit, &scan, err);
}

kiln_status kiln_records_scan(kiln_records *records, kiln_record_key first,
                              kiln_record_visitor visit, void *context, kiln_error *err)
{
    return scan_from(records, first, true, visit, context, err);
}

kiln_status kiln_records_scan_committed(kiln_records *records, kiln_table table,
                                        kiln_record_visitor visit, void *context, kiln_error *err)
{
    return scan_from(records, (kiln_record_key){.table = table}, false, visit, context, err);
}

typedef struct {
    uint64_t owner;
    KILN_VECTOR(kiln_record_key) keys;
} owned_keys;

static bool collect_key(void *context, kiln_record_key key, kiln_bytes value)
{
    (void)value;
    owned_keys *owned = context;
    if (key.owner == owned->owner)
        KILN_PUSH(owned->keys, key);
    return key.owner == owned->owner;
}

void kiln_records_delete_owner(kiln_records *records, kiln_table table, uint64_t owner)
{
    owned_keys owned = {.owner = owner};
    kiln_error unreadable;
    kiln_records_scan(records, (kiln_record_key){table, owner, 0}, collect_key, &owned,
                      &unreadable);
    stored_key stored;
    KILN_EACH (key, owned.keys)
        kiln_environment_delete(&records->environment, (int)table, encode_key(*key, &stored));
    free(owned.keys.items);
}

kiln_status kiln_records_copy(kiln_records *records, const char *folder, kiln_error *err)
{
    return kiln_environment_copy(&records->environment, folder, err);
}

kiln_environment *kiln_records_environment(kiln_records *records)
{
    return &records->environment;
}
