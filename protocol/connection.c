#include "protocol/connection.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

#include "common/clock.h"
#include "protocol/endpoint.h"
#include "protocol/keys.h"
#include "protocol/peer.h"
#include "protocol/socket_events.h"

enum {
    FIRST_CONTACT_MS = 3500, /* So that "no broker" is said within five seconds. */
    STALL_MS = 5000, /* After a partition a TCP connection can look alive for many minutes. */
    SHORTEST_BACKOFF_MS = 20,
    LONGEST_BACKOFF_MS = 500,
    NEVER_MS = 1 << 29,
};

typedef struct {
    uint64_t id;
    zmq_msg_t control, payload; /* The request's frames, and then the answer's payload. */
    bool is_sent;
    json_t *reply;
} pending_call;

/* A socket makes one connection and is then replaced. Left to reconnect, ZeroMQ would send what is
 * queued to whoever listens next, before we could see who that is. */
typedef struct {
    void *socket, *events;
    kiln_endpoint endpoint;
    int fd;
    bool has_shaken_hands, is_trusted, has_ended;
} channel;

struct kiln_connection {
    char *endpoint;
    kiln_key broker_key, public_key, secret_key; /* Empty without CURVE. */
    bool trusts_any_user;
    int patience_ms;
    kiln_latch interrupt;

    void *context;
    channel channel;
    bool was_up, was_refused, is_lost;
    uint64_t last_id;
    KILN_VECTOR(pending_call *) pending;
};

static void set_int(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof value);
}

static bool is_up(const kiln_connection *c)
{
    return c->channel.is_trusted && !c->channel.has_ended;
}

static void close_channel(kiln_connection *c)
{
    kiln_socket_events_close(c->channel.socket, c->channel.events);
    if (c->channel.socket)
        zmq_close(c->channel.socket);
    kiln_endpoint_close(&c->channel.endpoint);
    c->channel = (channel){.has_ended = true};
    KILN_EACH (call, c->pending) /* Whatever was on its way may have been lost. */
        (*call)->is_sent = false;
}

static kiln_status open_channel(kiln_connection *c, kiln_error *err)
{
    close_channel(c);
    void *socket = c->channel.socket = zmq_socket(c->context, ZMQ_DEALER);
    int events = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_CONNECT_RETRIED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED |
                 ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_DISCONNECTED;
    if (!socket || !(c->channel.events = kiln_socket_events_open(c->context, socket, events)))
        return kiln_fail_errno(err, KILN_ERR_IO, "cannot create a socket");

    int64_t frame_bytes = KILN_MAX_FRAME_BYTES + 64; /* CURVE's own bytes count too. */
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &frame_bytes, sizeof frame_bytes);
    set_int(socket, ZMQ_LINGER, 0);
    set_int(socket, ZMQ_IPV6, strchr(c->endpoint, '[') != NULL);
    set_int(socket, ZMQ_RECONNECT_IVL, NEVER_MS); /* With -1, unread replies would be dropped. */
    if (c->secret_key.text[0]) {
        zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, &c->broker_key, sizeof(kiln_key));
        zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, &c->public_key, sizeof(kiln_key));
        zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, &c->secret_key, sizeof(kiln_key));
    }

    c->channel.endpoint = kiln_endpoint_open(c->endpoint);
    if (zmq_connect(socket, c->channel.endpoint.text) != 0)
        return kiln_fail(err, KILN_ERR_USAGE,
                         "'%s' is not an endpoint such as tcp://HOST:PORT or ipc://PATH (%s)",
                         c->endpoint, zmq_strerror(errno));
    c->channel.has_ended = false;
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
    c->patience_ms = KILN_DEFAULT_PATIENCE_MS;
    c->was_up = address->is_local_store;
    c->trusts_any_user = address->key_path || (address->is_local_store && geteuid() == 0);
    c->interrupt = interrupt;
    c->context = zmq_ctx_new();
    if (read_keys(c, address, err) == KILN_OK && open_channel(c, err) == KILN_OK)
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
    close_channel(c);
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
    void *socket = c->channel.socket;
    for (size_t i = 0; is_up(c) && i < c->pending.count; i++) {
        pending_call *call = c->pending.items[i];
        bool has_payload = zmq_msg_size(&call->payload) > 0;
        if (!call->is_sent && !call->reply)
            call->is_sent = send_copy(socket, &call->control, has_payload ? ZMQ_SNDMORE : 0) &&
                            (!has_payload || send_copy(socket, &call->payload, 0));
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
    for (int kind, value;
         c->channel.events && kiln_socket_events_take(c->channel.events, &kind, &value);) {
        if (kind == ZMQ_EVENT_CONNECTED)
            c->channel.fd = value;
        else if (kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED)
            c->channel.has_shaken_hands = true;
        else
            c->channel.has_ended = true;
        c->was_refused |= kind == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
    }
}

/* Any user can listen at a free port, and without keys nothing proves it to be our broker. */
static kiln_status check_listener(kiln_connection *c, kiln_error *err)
{
    kiln_peer peer = kiln_peer_identify(c->channel.fd);
    take_events(c); /* If it has ended, the descriptor may have been another connection's. */
    c->channel.has_ended |= peer.kind == KILN_PEER_GONE;
    if (c->channel.has_ended || peer.kind == KILN_PEER_REMOTE)
        return KILN_OK;
    if (peer.kind == KILN_PEER_UNKNOWN)
        return kiln_fail(err, KILN_ERR_DENIED,
                         "the kernel does not say who listens at %s (%s); use an ipc endpoint or "
                         "keys",
                         c->endpoint, strerror(peer.error));
    if (peer.user != geteuid() && peer.user != 0)
        return kiln_fail(err, KILN_ERR_DENIED,
                         "another user (uid %u) listens at %s, so nothing was sent; to use their "
                         "broker, give --key and --broker-key",
                         (unsigned)peer.user, c->endpoint);
    return KILN_OK;
}

static kiln_status follow_channel(kiln_connection *c, kiln_error *err)
{
    take_events(c);
    if (!c->channel.has_shaken_hands || c->channel.is_trusted || c->channel.has_ended)
        return KILN_OK;
    if (!c->trusts_any_user && check_listener(c, err) != KILN_OK) {
        close_channel(c);
        return err->status;
    }
    c->channel.is_trusted = !c->channel.has_ended;
    c->was_up |= c->channel.is_trusted;
    return KILN_OK;
}

/* Takes one message, if any is waiting, and files it with its request. */
static bool take_reply(kiln_connection *c)
{
    void *socket = c->channel.socket;
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    if (zmq_msg_recv(&frame, socket, ZMQ_DONTWAIT) < 0) {
        zmq_msg_close(&frame);
        return false;
    }
    json_t *reply;
    kiln_error malformed;
    kiln_message_unpack((kiln_bytes){zmq_msg_data(&frame), zmq_msg_size(&frame)}, &reply,
                        &malformed);
    bool has_payload = zmq_msg_more(&frame);
    while (zmq_msg_more(&frame) && (zmq_msg_recv(&frame, socket, 0) >= 0 || errno == EINTR))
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
    uint64_t backoff_ms = SHORTEST_BACKOFF_MS;
    c->is_lost = false;
    if (kiln_latch_is_raised(c->interrupt))
        return kiln_fail(err, KILN_ERR_CANCELLED, "interrupted");
    for (;;) {
        KILN_TRY(follow_channel(c, err));
        while (c->channel.is_trusted && take_reply(c))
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
        if (now_ms - opened_ms >= (c->channel.has_ended ? backoff_ms : stall_ms)) {
            stall_ms *= is_up(c) ? 2 : 1; /* It may just be a slow link or a busy broker. */
            backoff_ms = KILN_MIN(2 * backoff_ms, LONGEST_BACKOFF_MS);
            opened_ms = now_ms;
            KILN_TRY(open_channel(c, err));
        }

        zmq_pollitem_t items[] = {
            {.socket = c->channel.is_trusted ? c->channel.socket : NULL, -1, ZMQ_POLLIN, 0},
            {.socket = c->channel.events, -1, ZMQ_POLLIN, 0},
            {.fd = c->interrupt.fd, .events = ZMQ_POLLIN}};
        int pause_ms = c->channel.has_ended ? SHORTEST_BACKOFF_MS : 100;
        if (zmq_poll(items, KILN_COUNT(items), pause_ms) > 0 && items[2].revents)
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
