/* Fails every write, sync and rename of a broker and its store in turn, once or from then on. Each
 * run must end with a store that opens, and holds all that was acknowledged. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "broker/audit.h"
#include "broker/broker.h"
#include "common/files.h"
#include "common/verifier.h"
#include "protocol/transfer.h"
#include "support/test.h"

#define KEPT_JOB "aaaaaaaaaaaaaaaa"
#define REMOVED_JOB "bbbbbbbbbbbbbbbb"
#define REPLACES_LIBC __attribute__((visibility("default")))

static atomic_int calls, failing_call; /* Nothing fails while the latter is 0. */
static atomic_bool keeps_failing;

static bool fails(void)
{
    if (!failing_call)
        return false;
    int call = ++calls;
    errno = keeps_failing ? ENOSPC : EIO;
    return keeps_failing ? call >= failing_call : call == failing_call;
}

static bool fails_on(int fd)
{
    struct stat info;
    return failing_call && fd > STDERR_FILENO && fstat(fd, &info) == 0 &&
           (S_ISREG(info.st_mode) || S_ISDIR(info.st_mode)) && fails();
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
REPLACES_LIBC ssize_t write(int fd, const void *data, size_t size_bytes)
{
    return fails_on(fd) ? -1 : syscall(SYS_write, fd, data, size_bytes);
}

REPLACES_LIBC ssize_t pwrite(int fd, const void *data, size_t size_bytes, off_t offset)
{
    return fails_on(fd) ? -1 : syscall(SYS_pwrite64, fd, data, size_bytes, offset);
}

REPLACES_LIBC ssize_t writev(int fd, const struct iovec *parts, int count)
{
    return fails_on(fd) ? -1 : syscall(SYS_writev, fd, parts, count);
}

REPLACES_LIBC int fallocate(int fd, int mode, off_t offset, off_t size_bytes)
{
    return fails_on(fd) ? -1 : (int)syscall(SYS_fallocate, fd, mode, offset, size_bytes);
}

REPLACES_LIBC int rename(const char *from, const char *to)
{
    return fails() ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

/* The machine stays up, so a sync that succeeds need not wait for the disk. */
REPLACES_LIBC int fsync(int fd)
{
    return fails_on(fd) ? -1 : 0;
}

REPLACES_LIBC int fdatasync(int fd)
{
    return fails_on(fd) ? -1 : 0;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

typedef struct {
    const char *store, *backup;
    kiln_broker *broker;
    pthread_t thread;
    kiln_latch stop, has_ended;
    kiln_local_endpoint endpoint;
    kiln_connection *connection;
    json_int_t lease;
} service;

static void *serve(void *context)
{
    service *s = context;
    kiln_error failure;
    kiln_broker_run(s->broker, s->stop, &failure);
    kiln_latch_raise(s->has_ended);
    return NULL;
}

static kiln_status start(service *s, kiln_error *err)
{
    KILN_TRY(kiln_broker_create(&(kiln_broker_config){.store = s->store}, &s->broker, err));
    s->stop = kiln_latch_create();
    s->has_ended = kiln_latch_create();
    assert_int_equal(pthread_create(&s->thread, NULL, serve, s), 0);
    expect_ok(kiln_local_endpoint_open(s->store, &s->endpoint, &test_error));
    kiln_address address = {.endpoint = s->endpoint.text, .is_local_store = true};
    return kiln_connection_create(&address, s->has_ended, &s->connection, err);
}

static void shut_down(service *s)
{
    if (!s->broker)
        return;
    kiln_connection_destroy(s->connection);
    kiln_latch_raise(s->stop);
    pthread_join(s->thread, NULL);
    kiln_broker_destroy(s->broker);
    kiln_local_endpoint_close(&s->endpoint);
    kiln_latch_destroy(s->stop);
    kiln_latch_destroy(s->has_ended);
    s->broker = NULL;
}

static json_t *describe(const char *name)
{
    json_t *file;
    expect_ok(kiln_file_describe(test_path(name), name, &file, &test_error));
    return file;
}

/* Uploads the owner's files, and sends it as the payload. Releases both maps. */
static kiln_status hand_in(service *s, const char *op, json_t *fields, json_t *owner,
                           kiln_error *err)
{
    kiln_status status = KILN_OK;
    size_t index;
    json_t *file;
    json_array_foreach (json_object_get(owner, "files"), index, file)
        if (status == KILN_OK)
            status =
                kiln_upload(s->connection, file, test_path(kiln_field_text(file, "path")), err);
    kiln_buffer packed = {0};
    kiln_message_pack(owner, &packed);
    if (status == KILN_OK)
        status = kiln_call_with_payload(s->connection, op, json_incref(fields),
                                        kiln_buffer_bytes(&packed), NULL, NULL, err);
    kiln_buffer_free(&packed);
    json_decref(fields);
    json_decref(owner);
    return status;
}

static kiln_status submit(service *s, const char *job, const char *model, kiln_error *err)
{
    return hand_in(
        s, "submit", json_pack("{ss ss}", "job", job, "owner", job),
        json_pack("{ss ss s[o]}", "name", model, "model", model, "files", describe(model)), err);
}

static json_t *worker_fields(const service *s)
{
    return json_pack("{ss ss ss si sb sI}", "worker", KEPT_JOB, "platform", KEPT_JOB, "device",
                     "cpu", "verifier", KILN_VERIFIER_VERSION, "private", true, "lease", s->lease);
}

static kiln_status ask_about(service *s, const char *op, const char *job, json_t **view,
                             kiln_error *err)
{
    return kiln_call(s->connection, op, json_pack("{ss}", "job", job), view, err);
}

static kiln_status take_lease(service *s, kiln_error *err)
{
    json_t *grant;
    KILN_TRY(kiln_call(s->connection, "lease", worker_fields(s), &grant, err));
    s->lease = json_integer_value(json_object_get(grant, "lease"));
    json_decref(grant);
    return KILN_OK;
}

static kiln_status finish(service *s, kiln_error *err)
{
    return hand_in(s, "finish", worker_fields(s),
                   json_pack("{ss s[ooo]}", "verdict", "verified", "files", describe("report.json"),
                             describe("model.onnx"), describe("recipe.json")),
                   err);
}

static kiln_status back_up(const service *s, kiln_error *err)
{
    kiln_store *store;
    kiln_folder_remove(s->backup);
    KILN_TRY(kiln_store_open(s->store, KILN_STORE_READ_ONLY, 0, &store, err));
    kiln_status status = kiln_store_backup(store, s->backup, err);
    kiln_store_destroy(store);
    return status;
}

typedef enum { START, SUBMIT, LEASE, FINISH, SUBMIT_MORE, CANCEL, REMOVE, GC, BACK_UP, END } step;

static kiln_status take_step(service *s, step next, kiln_error *err)
{
    switch (next) {
    case START:
        return start(s, err);
    case SUBMIT:
        return submit(s, KEPT_JOB, "small", err);
    case LEASE:
        return take_lease(s, err);
    case FINISH:
        return finish(s, err);
    case SUBMIT_MORE:
        return submit(s, REMOVED_JOB, "large", err);
    case CANCEL:
        return ask_about(s, "cancel", REMOVED_JOB, NULL, err);
    case REMOVE:
        return ask_about(s, "remove", REMOVED_JOB, NULL, err);
    case GC:
        return kiln_call(s->connection, "gc", NULL, NULL, err);
    default:
        return back_up(s, err);
    }
}

/* Returns the first step that was not acknowledged. */
static step go_on(service *s, step next)
{
    while (next < END && take_step(s, next, &test_error) == KILN_OK)
        next++;
    return next;
}

static bool is_in_state(service *s, const char *job, const char *state)
{
    json_t *view = NULL;
    ask_about(s, "job", job, &view, &test_error);
    bool is_so = strcmp(kiln_field_text(view, "state"), state) == 0;
    json_decref(view);
    return is_so;
}

static size_t count_sound_jobs(const char *folder)
{
    kiln_store *store;
    kiln_audit audit = {0};
    expect_ok(kiln_store_open(folder, KILN_STORE_READ_ONLY, 0, &store, &test_error));
    expect_ok(kiln_audit_store(store, &audit, &test_error));
    kiln_store_destroy(store);
    assert_string_equal(kiln_buffer_text(&audit.text), "");
    return audit.jobs;
}

/* A step that was refused may have been kept all the same, but only whole. */
static void expect_kept(service *s, step refused, size_t earlier_jobs)
{
    expect_ok(start(s, &test_error));
    bool is_done = is_in_state(s, KEPT_JOB, "done"),
         is_running = is_in_state(s, KEPT_JOB, "running");
    bool is_kept = is_done || is_running || is_in_state(s, KEPT_JOB, "queued");
    assert_true(refused <= SUBMIT || is_kept);
    assert_true(refused <= LEASE || is_running || is_done);
    assert_true(refused <= FINISH || is_done);

    bool is_gone = is_in_state(s, REMOVED_JOB, "");
    assert_true(refused != CANCEL || !is_gone);
    assert_true(refused <= CANCEL || is_gone || is_in_state(s, REMOVED_JOB, "cancelled"));
    assert_true(refused <= REMOVE || is_gone);
    shut_down(s);
    assert_int_equal(count_sound_jobs(s->store), earlier_jobs + is_kept + !is_gone);
    if (refused == END || access(s->backup, F_OK) == 0)
        assert_int_equal(count_sound_jobs(s->backup), earlier_jobs + 1);
}

static void write_input(const char *name, size_t size_bytes)
{
    uint8_t *bytes = memset(kiln_alloc(size_bytes, 1), name[2], size_bytes);
    expect_ok(kiln_file_write(test_path(name), (kiln_bytes){bytes, size_bytes}, &test_error));
    free(bytes);
}

static void copy_store(const char *from, const char *to)
{
    static const char *const names[] = {"FORMAT", "queue.mdb", "blobs.mdb"};
    expect_ok(kiln_folder_create(to, 0700, &test_error));
    for (size_t i = 0; i < KILN_COUNT(names); i++) {
        char *source = kiln_format("%s/%s", from, names[i]);
        char *copy = kiln_format("%s/%s", to, names[i]);
        kiln_bytes content;
        expect_ok(kiln_file_map(source, &content, &test_error));
        expect_ok(kiln_file_write(copy, content, &test_error));
        kiln_file_unmap(&content);
        free(source);
        free(copy);
    }
}

/* Fails each call of all the steps on a new store, or of the start on a copy of `original`. Returns
 * how many there were. */
static int fail_each_call(const char *original, bool from_then_on)
{
    bool only_the_start = original != NULL;
    size_t earlier_jobs = original ? count_sound_jobs(original) : 0;
    service s = {.store = test_path("store"), .backup = test_path("backup")};
    for (int call = 1;; call++) {
        kiln_folder_remove(s.store);
        kiln_folder_remove(s.backup);
        if (original)
            copy_store(original, s.store);
        calls = 0;
        keeps_failing = from_then_on;
        failing_call = call;
        step refused = take_step(&s, START, &test_error) == KILN_OK ? SUBMIT : START;
        bool has_failed_to_start = calls >= call;
        refused = refused == START ? START : go_on(&s, SUBMIT);
        bool has_failed = calls >= call;
        assert_true(has_failed || refused == END);

        /* After a passing fault the same broker must go on, and after a lasting one, the next. */
        if (!from_then_on && go_on(&s, refused) != END)
            fail_msg("no recovery from call %d, in step %d: %s", call, refused, test_error.message);
        shut_down(&s);
        failing_call = 0;
        expect_kept(&s, from_then_on ? refused : END, earlier_jobs);
        if (!has_failed || (only_the_start && !has_failed_to_start))
            return call - 1;
    }
}

TEST(a_passing_fault_costs_at_most_the_request_that_met_it)
{
    assert_true(fail_each_call(NULL, false) > 50);
}

TEST(a_lasting_fault_loses_nothing_that_was_acknowledged)
{
    assert_true(fail_each_call(NULL, true) > 50);
}

TEST(a_released_store_outlasts_a_fault_anywhere_in_its_migration)
{
    char *command = kiln_format("mkdir '%s' && cd '%s' && tar -xf '%s/store-1/store.tar.xz' "
                                "--transform 's|.*/||' --wildcards '*FORMAT' '*.mdb'",
                                test_path("released"), test_path("released"), KILN_FIXTURES);
    assert_int_equal(system(command), 0); // NOLINT(bugprone-command-processor)
    free(command);
    assert_true(count_sound_jobs(test_path("released")) > 0);
    assert_true(fail_each_call(test_path("released"), true) >= 5);
    assert_true(fail_each_call(test_path("released"), false) >= 5);
}

static int write_inputs(void **state)
{
    (void)state;
    write_input("small", 100);
    write_input("large", KILN_CHUNK_BYTES + 100);
    write_input("model.onnx", 10000);
    write_input("report.json", 20);
    write_input("recipe.json", 30);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_passing_fault_costs_at_most_the_request_that_met_it),
        cmocka_unit_test(a_lasting_fault_loses_nothing_that_was_acknowledged),
        cmocka_unit_test(a_released_store_outlasts_a_fault_anywhere_in_its_migration),
    };
    return cmocka_run_group_tests(tests, write_inputs, NULL);
}
