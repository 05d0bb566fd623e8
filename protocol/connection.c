#include "protocol/connection.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <zmq.h>

#include "common/clock.h"
#include "protocol/keys.h"

enum {
    FIRST_CONTACT_MS = 3500, /* So that "no broker" is said within five seconds. */
    DEFAULT_PATIENCE_MS = 60000,
    STALL_MS = 5000, /* After a partition a TCP connection can look alive for many minutes. */
};

typedef struct {
    uint64_t id;
    zmq_msg_t control, payload; /* The request's frames, and then the answer's payload. */
    bool is_sent;
    json_t *reply;
} pending_call;

struct kiln_connection {
    char *endpoint;
    kiln_key broker_key, public_key, secret_key; /* Empty without CURVE. */
    int patience_ms;
    kiln_latch interrupt;

    void *context, *socket, *monitor;
    unsigned sockets_opened;
    bool is_up, was_up, was_refused, is_lost;
    uint64_t last_id;
    KILN_VECTOR(pending_call *) pending;
};

static void set_int(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof value);
}

static void close_socket(kiln_connection *c)
{
    if (c->socket) {
        zmq_socket_monitor(c->socket, NULL, 0);
        zmq_close(c->socket);
    }
    if (c->monitor)
        zmq_close(c->monitor);
    c->socket = c->monitor = NULL;
    c->is_up = false;
}

static kiln_status open_socket(kiln_connection *c, kiln_error *err)
{
    close_socket(c);
    c->socket = zmq_socket(c->context, ZMQ_DEALER);
    c->monitor = zmq_socket(c->context, ZMQ_PAIR);
    if (!c->socket || !c->monitor)
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot create a socket");

    int64_t frame_bytes = KILN_MAX_FRAME_BYTES + 64; /* CURVE's own bytes count too. */
    zmq_setsockopt(c->socket, ZMQ_MAXMSGSIZE, &frame_bytes, sizeof frame_bytes);
    set_int(c->monitor, ZMQ_LINGER, 0);
    set_int(c->socket, ZMQ_LINGER, 0);
    set_int(c->socket, ZMQ_IPV6, strchr(c->endpoint, '[') != NULL);
    set_int(c->socket, ZMQ_RECONNECT_IVL, 20);
    set_int(c->socket, ZMQ_RECONNECT_IVL_MAX, 500);
    if (c->secret_key.text[0]) {
        zmq_setsockopt(c->socket, ZMQ_CURVE_SERVERKEY, &c->broker_key, sizeof(kiln_key));
        zmq_setsockopt(c->socket, ZMQ_CURVE_PUBLICKEY, &c->public_key, sizeof(kiln_key));
        zmq_setsockopt(c->socket, ZMQ_CURVE_SECRETKEY, &c->secret_key, sizeof(kiln_key));
    }

    char events[32];
    snprintf(events, sizeof events, "inproc://events-%u", c->sockets_opened++);
    zmq_socket_monitor(c->socket, events,
                       ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH |
                           ZMQ_EVENT_DISCONNECTED);
    zmq_connect(c->monitor, events);
    if (zmq_connect(c->socket, c->endpoint) != 0)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "'%s' is not an endpoint such as tcp://HOST:PORT or ipc://PATH (%s)",
                         c->endpoint, zmq_strerror(errno));
    return KILN_OK;
}

static kiln_status read_keys(kiln_connection *c, const kiln_address *address, kiln_error *err)
{
    if (!address->key_path && !address->broker_key_path)
        return KILN_OK;
    if (!address->key_path || !address->broker_key_path)
        return kiln_fail(err, KILN_ERR_USAGE, "--key and --broker-key go together");
    KILN_TRY(kiln_keys_read_secret(address->key_path, &c->secret_key, &c->public_key, err));
    kiln_keys keys = {0};
    kiln_status status = kiln_keys_read_public(address->broker_key_path, &keys, err);
    if (status == KILN_OK)
        c->broker_key = keys.items[0].key;
    free(keys.items);
    return status;
}

kiln_status kiln_connection_create(const kiln_address *address, kiln_latch interrupt,
                                   kiln_connection **connection, kiln_error *err)
{
    kiln_connection *c = *connection = kiln_alloc(1, sizeof *c);
    c->endpoint = kiln_strdup(address->endpoint);
    c->patience_ms = DEFAULT_PATIENCE_MS;
    c->was_up = address->is_starting;
    c->interrupt = interrupt;
    c->context = zmq_ctx_new();
    if (read_keys(c, address, err) == KILN_OK && open_socket(c, err) == KILN_OK)
        return KILN_OK;
    kiln_connection_destroy(c);
    *connection = NULL;
    return err->status;
}

void kiln_connection_destroy(kiln_connection *c)
{
    if (!c)
        return;
    kiln_connection_abandon(c);
    close_socket(c);
    while (c->context && zmq_ctx_term(c->context) != 0 && errno == EINTR)
        continue;
    free(c->pending.items);
    free(c->endpoint);
    free(c);
}

void kiln_connection_set_limits(kiln_connection *c, kiln_latch interrupt, int patience_ms)
{
    c->interrupt = interrupt;
    c->patience_ms = patience_ms;
}

bool kiln_connection_is_lost(const kiln_connection *c)
{
    return c->is_lost;
}

static void destroy_call(pending_call *call)
{
    zmq_msg_close(&call->control);
    zmq_msg_close(&call->payload);
    json_decref(call->reply);
    free(call);
}

void kiln_connection_abandon(kiln_connection *c)
{
    KILN_EACH (call, c->pending)
        destroy_call(*call);
    c->pending.count = 0;
}

static void fill_frame(zmq_msg_t *frame, kiln_bytes bytes)
{
    if (zmq_msg_init_size(frame, bytes.size_bytes) != 0)
        abort(); /* Out of memory, as in kiln_alloc. */
    if (bytes.size_bytes)
        memcpy(zmq_msg_data(frame), bytes.data, bytes.size_bytes);
}

static bool send_copy(void *socket, zmq_msg_t *frame, int flags)
{
    zmq_msg_t copy;
    zmq_msg_init(&copy);
    zmq_msg_copy(&copy, frame);
    int sent;
    while ((sent = zmq_msg_send(&copy, socket, flags | ZMQ_DONTWAIT)) < 0 && errno == EINTR)
        continue;
    zmq_msg_close(&copy);
    return sent >= 0;
}

static void send_unsent(kiln_connection *c)
{
    for (size_t i = 0; c->is_up && i < c->pending.count; i++) {
        pending_call *call = c->pending.items[i];
        bool has_payload = zmq_msg_size(&call->payload) > 0;
        if (!call->is_sent && !call->reply)
            call->is_sent = send_copy(c->socket, &call->control, has_payload ? ZMQ_SNDMORE : 0) &&
                            (!has_payload || send_copy(c->socket, &call->payload, 0));
    }
}

void kiln_connection_send(kiln_connection *c, const char *op, json_t *fields, kiln_bytes payload)
{
    pending_call *call = kiln_alloc(1, sizeof *call);
    call->id = ++c->last_id;
    json_t *request =
        json_pack("{si sI ss}", "v", KILN_PROTOCOL_VERSION, "id", (json_int_t)call->id, "op", op);
    json_object_update_new(request, fields);

    kiln_buffer control = {0};
    kiln_message_pack(request, &control);
    fill_frame(&call->control, kiln_buffer_bytes(&control));
    fill_frame(&call->payload, payload);
    kiln_buffer_free(&control);
    json_decref(request);
    KILN_PUSH(c->pending, call);
    send_unsent(c);
}

static void take_events(kiln_connection *c)
{
    uint16_t event;
    while (zmq_recv(c->monitor, &event, sizeof event, ZMQ_DONTWAIT) >= 0) {
        zmq_recv(c->monitor, NULL, 0, 0); /* The endpoint. */
        c->is_up = event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
        c->was_up |= c->is_up;
        c->was_refused |= event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
        KILN_EACH (call, c->pending) /* Whatever was on its way may have been lost. */
            (*call)->is_sent = false;
    }
}

/* Takes one message, if any is waiting, and files it with its request. */
static bool take_reply(kiln_connection *c)
{
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    if (zmq_msg_recv(&frame, c->socket, ZMQ_DONTWAIT) < 0) {
        zmq_msg_close(&frame);
        return false;
    }
    json_t *reply;
    kiln_error malformed;
    kiln_message_unpack((kiln_bytes){zmq_msg_data(&frame), zmq_msg_size(&frame)}, &reply,
                        &malformed);
    bool has_payload = zmq_msg_more(&frame);
    while (zmq_msg_more(&frame) && (zmq_msg_recv(&frame, c->socket, 0) >= 0 || errno == EINTR))
        continue;
    if (!has_payload) {
        zmq_msg_close(&frame);
        zmq_msg_init(&frame);
    }

    KILN_EACH (call, c->pending) {
        if ((*call)->id == kiln_field_count(reply, "id") && !(*call)->reply) {
            (*call)->reply = json_incref(reply);
            zmq_msg_move(&(*call)->payload, &frame);
        }
    }
    json_decref(reply);
    zmq_msg_close(&frame);
    return true;
}

static kiln_status explain_silence(const kiln_connection *c, kiln_error *err)
{
    if (c->was_refused)
        return kiln_fail(err, KILN_ERR_DENIED, "the broker at %s does not accept this key",
                         c->endpoint);
    if (c->was_up)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "the broker at %s has not answered for %d s",
                         c->endpoint, c->patience_ms / 1000);
    return kiln_fail(err, KILN_ERR_UNAVAILABLE,
                     "no broker answers at %s; start one with 'kiln broker', or check the endpoint "
                     "and %s",
                     c->endpoint,
                     c->secret_key.text[0] ? "--broker-key" : "whether it needs --key");
}

static kiln_status await_oldest(kiln_connection *c, kiln_error *err)
{
    uint64_t began_ms = kiln_monotonic_ms(), opened_ms = began_ms, stall_ms = STALL_MS;
    c->is_lost = false;
    if (kiln_latch_is_raised(c->interrupt))
        return kiln_fail(err, KILN_ERR_CANCELLED, "interrupted");
    for (;;) {
        take_events(c);
        while (take_reply(c))
            continue;
        if (c->pending.items[0]->reply)
            return KILN_OK;
        send_unsent(c);

        uint64_t now_ms = kiln_monotonic_ms();
        if (c->was_refused ||
            now_ms - began_ms >= (uint64_t)(c->was_up
                                                ? c->patience_ms
                                                : KILN_MIN(c->patience_ms, FIRST_CONTACT_MS))) {
            c->is_lost = true;
            return explain_silence(c, err);
        }
        if (now_ms - opened_ms >= stall_ms) {
            stall_ms *= c->is_up ? 2 : 1; /* It may just be a slow link or a busy broker. */
            opened_ms = now_ms;
            KILN_TRY(open_socket(c, err));
        }

        zmq_pollitem_t items[] = {{.socket = c->socket, .events = ZMQ_POLLIN},
                                  {.socket = c->monitor, .events = ZMQ_POLLIN},
                                  {.fd = c->interrupt.fd, .events = ZMQ_POLLIN}};
        if (zmq_poll(items, KILN_COUNT(items), 100) > 0 && items[2].revents)
            return kiln_fail(err, KILN_ERR_CANCELLED, "interrupted");
    }
}

kiln_status kiln_connection_receive(kiln_connection *c, json_t **reply, kiln_buffer *reply_payload,
                                    kiln_error *err)
{
    assert(c->pending.count);
    if (reply)
        *reply = NULL;
    kiln_status status = await_oldest(c, err);
    pending_call *call = c->pending.items[0];
    if (status == KILN_OK && json_object_get(call->reply, "error"))
        status = kiln_error_from_json(json_object_get(call->reply, "error"), err);
    if (status != KILN_OK) {
        kiln_connection_abandon(c);
        return status;
    }

    if (reply_payload) {
        reply_payload->size_bytes = 0;
        kiln_buffer_append(reply_payload, zmq_msg_data(&call->payload),
                           zmq_msg_size(&call->payload));
    }
    json_object_del(call->reply, "v");
    json_object_del(call->reply, "id");
    if (reply)
        *reply = json_incref(call->reply);
    destroy_call(call);
    memmove(c->pending.items, c->pending.items + 1, --c->pending.count * sizeof call);
    return KILN_OK;
}

kiln_status kiln_call_with_payload(kiln_connection *c, const char *op, json_t *fields,
                                   kiln_bytes payload, json_t **reply, kiln_buffer *reply_payload,
                                   kiln_error *err)
{
    kiln_connection_send(c, op, fields, payload);
    return kiln_connection_receive(c, reply, reply_payload, err);
}

kiln_status kiln_call(kiln_connection *c, const char *op, json_t *fields, json_t **reply,
                      kiln_error *err)
{
    return kiln_call_with_payload(c, op, fields, (kiln_bytes){0}, reply, NULL, err);
}
