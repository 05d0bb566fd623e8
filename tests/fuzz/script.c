#include "fuzz/script.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <zmq.h>

#include "broker/audit.h"
#include "broker/broker.h"
#include "protocol/message.h"

enum { MAX_REQUESTS = 32 };

#define PROBE "{\"v\": 1, \"id\": 1234567890123, "
#define PROBE_ID 1234567890123

static kiln_bytes cut_at(kiln_bytes *rest, const char separator[2])
{
    const uint8_t *end = memmem(rest->data, rest->size_bytes, separator, 2);
    kiln_bytes before = {rest->data, end ? (size_t)(end - rest->data) : rest->size_bytes};
    size_t taken_bytes = before.size_bytes + (end ? 2 : 0);
    *rest = (kiln_bytes){rest->data + taken_bytes, rest->size_bytes - taken_bytes};
    return before;
}

void script_encode(kiln_bytes part, kiln_buffer *bytes)
{
    json_t *value = json_loadb((const char *)part.data, part.size_bytes, 0, NULL);
    kiln_buffer_free(bytes);
    if (value)
        kiln_message_pack(value, bytes);
    else
        kiln_buffer_append(bytes, part.data, part.size_bytes);
    json_decref(value);
}

bool script_next(kiln_bytes *rest, kiln_buffer parts[2])
{
    if (!rest->size_bytes)
        return false;
    kiln_bytes entry = cut_at(rest, "\n\n");
    script_encode(cut_at(&entry, "\n\t"), &parts[0]);
    script_encode(entry, &parts[1]);
    return true;
}

/* libFuzzer's timer interrupts system calls. */
#define RETRY(call) assert_true(TEMP_FAILURE_RETRY(call) >= 0)

static void send_request(void *socket, const kiln_buffer parts[2])
{
    RETRY(zmq_send(socket, parts[0].data, parts[0].size_bytes,
                   parts[1].size_bytes ? ZMQ_SNDMORE : 0));
    if (parts[1].size_bytes)
        RETRY(zmq_send(socket, parts[1].data, parts[1].size_bytes, 0));
}

static json_t *receive_reply(void *socket)
{
    zmq_msg_t frame;
    json_t *reply;
    kiln_error err;
    zmq_msg_init(&frame);
    RETRY(zmq_msg_recv(&frame, socket, 0));
    kiln_bytes bytes = {zmq_msg_data(&frame), zmq_msg_size(&frame)};
    assert_int_equal(kiln_message_unpack(bytes, &reply, &err), KILN_OK);
    assert_int_equal(kiln_field_count(reply, "v"), KILN_PROTOCOL_VERSION);
    while (zmq_msg_more(&frame))
        RETRY(zmq_msg_recv(&frame, socket, 0));
    zmq_msg_close(&frame);
    return reply;
}

/* A request may be held, so its own answer is not awaited. The queue and the blob thread each work
 * in order: once both have answered a probe, they have dealt with it. Says whether anything else
 * was answered. */
static bool settle(void *socket, kiln_error *refusal)
{
    static const char probes[] =
        PROBE "\"op\": \"status\"}\n\n" PROBE "\"op\": \"get\", \"hash\": "
              "\"0000000000000000000000000000000000000000000000000000000000000000\"}";
    kiln_buffer parts[2] = {0};
    kiln_bytes rest = {(const uint8_t *)probes, sizeof probes - 1};
    int awaited = 0;
    bool is_answered = false;
    for (; script_next(&rest, parts); awaited++)
        send_request(socket, parts);
    while (awaited) {
        json_t *reply = receive_reply(socket), *error = json_object_get(reply, "error");
        bool is_probe = kiln_field_count(reply, "id") == PROBE_ID;
        awaited -= is_probe;
        is_answered |= !is_probe;
        if (!is_probe && error && refusal->status == KILN_OK)
            kiln_error_from_json(error, refusal);
        json_decref(reply);
    }
    kiln_buffer_free(&parts[0]);
    kiln_buffer_free(&parts[1]);
    return is_answered;
}

static bool may_be_held(const kiln_buffer *request)
{
    static const char *const signs[] = {"lease", "revision", "follow", "gc"};
    for (size_t i = 0; i < KILN_COUNT(signs); i++)
        if (memmem(kiln_buffer_text(request), request->size_bytes, signs[i], strlen(signs[i])))
            return true;
    return false;
}

static void converse(kiln_bytes script, const char *store, kiln_error *refusal)
{
    static void *context;
    if (!context)
        context = zmq_ctx_new();
    kiln_local_endpoint local;
    expect_ok(kiln_local_endpoint_open(store, &local, &test_error));
    void *socket = zmq_socket(context, ZMQ_DEALER);
    zmq_setsockopt(socket, ZMQ_LINGER, &(int){0}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_RECONNECT_IVL, &(int){-1}, sizeof(int));
    RETRY(zmq_connect(socket, local.text));

    kiln_buffer parts[2] = {0};
    for (int i = 0; i < MAX_REQUESTS && script_next(&script, parts); i++) {
        send_request(socket, parts);
        assert_true(settle(socket, refusal) || may_be_held(&parts[0]));
    }
    kiln_buffer_free(&parts[0]);
    kiln_buffer_free(&parts[1]);
    zmq_close(socket);
    kiln_local_endpoint_close(&local);
}

typedef struct {
    kiln_broker *broker;
    kiln_latch stop;
} server;

static void *serve(void *context)
{
    server *s = context;
    kiln_error err;
    if (kiln_broker_run(s->broker, s->stop, &err) != KILN_OK)
        fail_msg("the broker stopped: %s", err.message);
    return NULL;
}

kiln_status script_tell_broker(kiln_bytes script, const char *store)
{
    server s;
    kiln_broker_config config = {
        .store = store, .mode = KILN_STORE_TEMPORARY, .log = KILN_LOG_NONE};
    KILN_TRY(kiln_broker_create(&config, &s.broker, &test_error));
    s.stop = kiln_latch_create();
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, serve, &s), 0);

    kiln_error refusal = {0};
    converse(script, store, &refusal);

    kiln_latch_raise(s.stop);
    pthread_join(thread, NULL);
    kiln_latch_destroy(s.stop);
    kiln_broker_destroy(s.broker);
    test_error = refusal;
    return refusal.status;
}

size_t script_audit(const char *folder)
{
    kiln_store *store;
    kiln_audit audit = {0};
    expect_ok(kiln_store_open(folder, KILN_STORE_TEMPORARY, 0, &store, &test_error));
    expect_ok(kiln_audit_store(store, &audit, &test_error));
    if (audit.faults)
        kiln_fail(&test_error, KILN_ERR_STORE, "%s", audit.text.data);
    kiln_buffer_free(&audit.text);
    kiln_store_destroy(store);
    return audit.faults;
}
