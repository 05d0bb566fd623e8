/* A store with any bytes for records, which is checked and then served. LMDB's own pages are not
 * fuzzed: it trusts its file.
 *
 * Each entry of the script is a table's digit and a key, and then the value. */
#include <string.h>

#include "common/files.h"
#include "fuzz/script.h"
#include "store/environment.h"
#include "store/store.h"

fuzz_mutator *const fuzz_mutate = fuzz_mutate_json;

static const char *const queue_tables[] = {"jobs", "specs", "outcomes", "logs", "shared", NULL};
static const char *const blob_tables[] = {"manifests", "chunks", NULL};
enum { QUEUE_TABLES = KILN_COUNT(queue_tables) - 1, BLOB_TABLES = KILN_COUNT(blob_tables) - 1 };

static void fill(const char *store, kiln_bytes script)
{
    kiln_environment queue = {0}, blobs = {0};
    kiln_error *err = &test_error;
    expect_ok(kiln_folder_create(store, 0700, err));
    static const char format[] =
        "kiln-store 2\n"; /* Records of format 1 are migrated all the same. */
    char *format_path = kiln_format("%s/FORMAT", store);
    expect_ok(kiln_file_write(format_path, (kiln_bytes){(const uint8_t *)format, sizeof format - 1},
                              err));
    free(format_path);
    expect_ok(
        kiln_environment_open(&queue, store, "queue.mdb", queue_tables, KILN_STORE_TEMPORARY, err));
    expect_ok(
        kiln_environment_open(&blobs, store, "blobs.mdb", blob_tables, KILN_STORE_TEMPORARY, err));
    kiln_buffer parts[2] = {0};
    while (script_next(&script, parts)) {
        kiln_bytes head = kiln_buffer_bytes(&parts[0]);
        if (head.size_bytes < 2 || head.size_bytes > 64)
            continue;
        int table = (head.data[0] ^ '0') % (QUEUE_TABLES + BLOB_TABLES);
        kiln_environment_put(table < QUEUE_TABLES ? &queue : &blobs, table % QUEUE_TABLES,
                             (kiln_bytes){head.data + 1, head.size_bytes - 1},
                             kiln_buffer_bytes(&parts[1]));
    }
    expect_ok(kiln_environment_commit(&queue, err));
    expect_ok(kiln_environment_commit(&blobs, err));
    kiln_buffer_free(&parts[0]);
    kiln_buffer_free(&parts[1]);
    kiln_environment_close(&queue);
    kiln_environment_close(&blobs);
}

kiln_status fuzz_try(kiln_bytes input)
{
    static const char *store;
    static kiln_bytes visit;
    if (!store) {
        store = test_path("store");
        expect_ok(kiln_file_map(FUZZ_SEEDS "/records-visit.txt", &visit, &test_error));
    }
    kiln_folder_remove(store);
    fill(store, input);
    size_t faults = script_audit(store);
    kiln_error found = test_error;

    /* A store that passes the check can be served, and passes again afterwards. */
    kiln_status status = script_tell_broker(visit, store);
    if (!faults && (status == KILN_ERR_STORE || script_audit(store)))
        fail_msg("the check missed that %s", test_error.message);
    if (faults)
        test_error = found;
    return faults ? KILN_ERR_STORE : status;
}
