#include "store/store.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/files.h"
#include "support/test.h"

enum { CHUNK = KILN_BLOB_CHUNK_BYTES, SIZE = 2 * CHUNK + 5 };

static uint8_t content[SIZE];

static long pretended_file_system;

/* Takes the place of the C library's. */
int fstatfs(int fildes, struct statfs *buf)
{
    int code = (int)syscall(SYS_fstatfs, fildes, buf);
    if (pretended_file_system)
        buf->f_type = pretended_file_system;
    return code;
}

static kiln_store *open_store(const char *name, uint64_t quota_bytes)
{
    kiln_store *store;
    expect_ok(
        kiln_store_open(test_path(name), KILN_STORE_DURABLE, quota_bytes, &store, &test_error));
    return store;
}

static kiln_blob describe_content(uint8_t seed)
{
    for (size_t i = 0; i < SIZE; i++)
        content[i] = (uint8_t)(i / 999 + seed);
    return (kiln_blob){kiln_sha256_bytes(content, SIZE), SIZE, 0};
}

static kiln_status append(kiln_store *store, kiln_blob *blob, uint64_t offset)
{
    kiln_bytes chunk = {content + offset, KILN_MIN(CHUNK, SIZE - offset)};
    kiln_status status = kiln_blobs_append(store->blobs, blob, offset, chunk, &test_error);
    kiln_error err;
    assert_int_equal(kiln_blobs_commit(store->blobs, &err), KILN_OK);
    return status;
}

TEST(an_upload_resumes_after_a_restart_and_shows_only_when_whole)
{
    kiln_blob blob = describe_content(1);
    kiln_store *store = open_store("resume", 0);
    expect_ok(append(store, &blob, 0));
    expect_ok(append(store, &blob, 2 * CHUNK));
    assert_int_equal(blob.received_bytes, CHUNK);
    kiln_store_destroy(store);

    store = open_store("resume", 0);
    kiln_buffer chunk = {0};
    assert_false(kiln_blobs_has(store->blobs, &blob.digest, SIZE));
    expect_error(kiln_blobs_read(store->blobs, &blob.digest, 0, &chunk, &test_error),
                 KILN_ERR_NOT_FOUND, "no blob");
    for (uint64_t offset = 0; offset < SIZE; offset += CHUNK)
        expect_ok(append(store, &blob, offset));
    assert_true(kiln_blobs_has(store->blobs, &blob.digest, SIZE));
    assert_int_equal(kiln_blobs_used_bytes(store->blobs), SIZE);
    expect_ok(kiln_blobs_read(store->blobs, &blob.digest, CHUNK, &chunk, &test_error));
    assert_memory_equal(chunk.data, content + CHUNK, CHUNK);
    kiln_buffer_free(&chunk);
    kiln_store_destroy(store);
}

TEST(content_that_belies_its_name_is_dropped)
{
    kiln_blob blob = describe_content(2);
    content[7] ^= 1;
    kiln_store *store = open_store("wrong", 0);
    expect_ok(append(store, &blob, 0));
    expect_ok(append(store, &blob, CHUNK));
    expect_error(append(store, &blob, 2 * CHUNK), KILN_ERR_PROTOCOL, "does not match");
    assert_int_equal(kiln_blobs_used_bytes(store->blobs), 0);

    content[7] ^= 1;
    for (uint64_t offset = 0; offset < SIZE; offset += CHUNK)
        expect_ok(append(store, &blob, offset));
    assert_true(kiln_blobs_has(store->blobs, &blob.digest, SIZE));
    kiln_store_destroy(store);
}

TEST(the_quota_refuses_until_room_is_made)
{
    kiln_store *store = open_store("quota", SIZE);
    kiln_blob first = describe_content(3);
    expect_ok(append(store, &first, 0));
    kiln_blob second = describe_content(4);
    expect_error(append(store, &second, 0), KILN_ERR_FULL, "--quota");
    kiln_blobs_remove(store->blobs, &first.digest);
    expect_ok(append(store, &second, 0));
    kiln_store_destroy(store);
}

TEST(records_last_only_once_committed)
{
    kiln_store *store = open_store("records", 0);
    kiln_bytes value = {(const uint8_t *)"x", 1};
    const kiln_record_key keys[] = {{KILN_TABLE_LOGS, 1, 0},
                                    {KILN_TABLE_LOGS, 1, 9},
                                    {KILN_TABLE_LOGS, 2, 0},
                                    {KILN_TABLE_JOBS, 1, 0}};
    for (int i = 0; i < 3; i++)
        kiln_records_put(store->records, keys[i], value);
    kiln_records_delete_owner(store->records, KILN_TABLE_LOGS, 1);
    expect_ok(kiln_records_commit(store->records, &test_error));
    kiln_records_put(store->records, keys[3], value);
    kiln_store_destroy(store);

    store = open_store("records", 0);
    kiln_buffer found = {0};
    for (int i = 0; i < 4; i++)
        assert_int_equal(kiln_records_get(store->records, keys[i], &found), i == 2);
    kiln_buffer_free(&found);
    kiln_store_destroy(store);
}

TEST(a_store_has_one_writer)
{
    kiln_store *store = open_store("locked", 0), *second;
    expect_error(kiln_store_open(test_path("locked"), KILN_STORE_DURABLE, 0, &second, &test_error),
                 KILN_ERR_UNAVAILABLE, "another broker");
    kiln_store_destroy(store);
}

TEST(a_newer_format_is_refused_untouched)
{
    expect_ok(kiln_folder_create(test_path("newer"), 0700, &test_error));
    expect_ok(kiln_file_write(test_path("newer/FORMAT"),
                              (kiln_bytes){(const uint8_t *)"kiln-store 3\n", 13}, &test_error));
    kiln_store *store;
    expect_error(kiln_store_open(test_path("newer"), KILN_STORE_DURABLE, 0, &store, &test_error),
                 KILN_ERR_STORE, "format 3");
    assert_int_equal(unlink(test_path("newer/FORMAT")), 0);
    assert_int_equal(rmdir(test_path("newer")), 0);
}

TEST(a_network_file_system_is_refused_untouched)
{
    kiln_store *store;
    pretended_file_system = NFS_SUPER_MAGIC;
    kiln_status status =
        kiln_store_open(test_path("nfs"), KILN_STORE_DURABLE, 0, &store, &test_error);
    pretended_file_system = 0;
    expect_error(status, KILN_ERR_INPUT, "network file system");
    assert_int_equal(rmdir(test_path("nfs")), 0);
}

static void put_all(kiln_store *store, char fill)
{
    uint8_t value[1000];
    memset(value, fill, sizeof value);
    for (uint64_t owner = 1; owner <= 50; owner++)
        kiln_records_put(store->records, (kiln_record_key){KILN_TABLE_LOGS, owner, 0},
                         (kiln_bytes){value, sizeof value});
    expect_ok(kiln_records_commit(store->records, &test_error));
}

typedef struct {
    kiln_store *writer;
    bool restarts;
    size_t seen;
} interleaving;

static bool overwrite_meanwhile(void *context, kiln_record_key key, kiln_bytes value)
{
    interleaving *both = context;
    assert_int_equal(key.owner, ++both->seen);
    assert_int_equal(value.data[value.size_bytes - 1], 'a');
    if (both->restarts) {
        kiln_store_destroy(both->writer);
        both->writer = open_store("snapshot", 0);
    }
    put_all(both->writer, 'b');
    return true;
}

TEST(a_reader_keeps_its_snapshot_while_writers_write_come_and_go)
{
    for (int restarts = 0; restarts < 2; restarts++) {
        interleaving both = {open_store("snapshot", 0), restarts, 0};
        put_all(both.writer, 'a');
        kiln_store *reader;
        expect_ok(
            kiln_store_open(test_path("snapshot"), KILN_STORE_READ_ONLY, 0, &reader, &test_error));
        assert_false(kiln_store_keep_readers_out(both.writer));
        expect_ok(kiln_records_scan_committed(reader->records, KILN_TABLE_LOGS, overwrite_meanwhile,
                                              &both, &test_error));
        assert_int_equal(both.seen, 50);
        kiln_store_destroy(reader);
        assert_true(kiln_store_keep_readers_out(both.writer));
        kiln_store_destroy(both.writer);
    }
}

TEST(a_backup_may_lie_where_a_live_store_may_not)
{
    static const long kinds[] = {0x6969, 0x0BD00BD0, 0x47504653, 0x00C36400};
    static const char *const names[] = {"NFS", "Lustre", "GPFS", "CephFS"};
    kiln_store *store = open_store("local", 0), *copy;
    for (size_t i = 0; i < KILN_COUNT(kinds); i++) {
        const char *folder = test_path(names[i]);
        pretended_file_system = kinds[i];
        expect_ok(kiln_store_backup(store, folder, &test_error));
        expect_error(kiln_store_open(folder, KILN_STORE_DURABLE, 0, &copy, &test_error),
                     KILN_ERR_INPUT, names[i]);
        expect_ok(kiln_store_open(folder, KILN_STORE_READ_ONLY, 0, &copy, &test_error));
        kiln_store_destroy(copy);
        pretended_file_system = 0;
    }
    kiln_store_destroy(store);
}

TEST(the_ballast_can_be_given_up_once_and_taken_again)
{
    kiln_store *store = open_store("ballast", 0);
    assert_true(kiln_store_drop_ballast(store));
    assert_false(kiln_store_drop_ballast(store));
    kiln_store_take_ballast(store);
    assert_true(kiln_store_drop_ballast(store));
    kiln_store_destroy(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_upload_resumes_after_a_restart_and_shows_only_when_whole),
        cmocka_unit_test(content_that_belies_its_name_is_dropped),
        cmocka_unit_test(the_quota_refuses_until_room_is_made),
        cmocka_unit_test(records_last_only_once_committed),
        cmocka_unit_test(a_store_has_one_writer),
        cmocka_unit_test(a_newer_format_is_refused_untouched),
        cmocka_unit_test(a_network_file_system_is_refused_untouched),
        cmocka_unit_test(a_reader_keeps_its_snapshot_while_writers_write_come_and_go),
        cmocka_unit_test(a_backup_may_lie_where_a_live_store_may_not),
        cmocka_unit_test(the_ballast_can_be_given_up_once_and_taken_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
