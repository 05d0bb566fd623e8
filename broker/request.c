#include "broker/request.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static bool receive_frame(void *socket, zmq_msg_t *frame)
{
    int size;
    while ((size = zmq_msg_recv(frame, socket, ZMQ_DONTWAIT)) < 0 && errno == EINTR)
        continue;
    return size >= 0;
}

static bool has_more(void *socket)
{
    int more = 0;
    size_t size_bytes = sizeof more;
    zmq_getsockopt(socket, ZMQ_RCVMORE, &more, &size_bytes);
    return more;
}

static kiln_status parse(kiln_request *request, zmq_msg_t *control, kiln_error *err)
{
    if (zmq_msg_size(control) > KILN_MAX_REQUEST_BYTES)
        return kiln_fail(err, KILN_ERR_LIMIT, "a request's first frame is limited to 64 KiB");
    KILN_TRY(kiln_message_unpack((kiln_bytes){zmq_msg_data(control), zmq_msg_size(control)},
                                 &request->fields, err));
    uint64_t version = kiln_field_count(request->fields, "v");
    if (version != KILN_PROTOCOL_VERSION)
        return kiln_fail(err, KILN_ERR_PROTOCOL, "this broker speaks protocol version %d, not %llu",
                         KILN_PROTOCOL_VERSION, (unsigned long long)version);
    return KILN_OK;
}

/* The gate sets the user, except on the store's own socket: a digit of roles, a key and a name. */
static void identify(kiln_request *request, const char *user)
{
    request->roles = user ? (unsigned)(user[0] - '0') : KILN_ROLE_ANY;
    if (!user)
        return;
    kiln_identity *sender = &request->sender;
    size_t key_length = strnlen(++user, sizeof sender->key.text - 1);
    memcpy(sender->key.text, user, key_length);
    snprintf(sender->name, sizeof sender->name, "%s", user + key_length);
}

kiln_request *kiln_request_receive(void *socket)
{
    kiln_request *request = kiln_alloc(1, sizeof *request);
    zmq_msg_init(&request->peer);
    zmq_msg_init(&request->payload);
    if (!receive_frame(socket, &request->peer)) {
        kiln_request_destroy(request);
        return NULL;
    }

    zmq_msg_t control;
    zmq_msg_init(&control);
    receive_frame(socket, &control);
    while (has_more(socket) && receive_frame(socket, &request->payload))
        continue;

    identify(request, zmq_msg_gets(&control, "User-Id"));
    kiln_error err;
    if (parse(request, &control, &err) != KILN_OK)
        kiln_request_refuse(request, &err);
    request->op = kiln_field_text(request->fields, "op");
    zmq_msg_close(&control);
    return request;
}

void kiln_request_destroy(kiln_request *request)
{
    kiln_request_forget_reply(request);
    zmq_msg_close(&request->peer);
    zmq_msg_close(&request->payload);
    json_decref(request->fields);
    free(request);
}

bool kiln_request_is(const kiln_request *request, const char *op)
{
    return strcmp(request->op, op) == 0;
}

bool kiln_request_is_from(const kiln_request *request, const kiln_identity *identity)
{
    return *identity->key.text && strcmp(request->sender.key.text, identity->key.text) == 0;
}

kiln_bytes kiln_request_payload(kiln_request *request)
{
    return (kiln_bytes){zmq_msg_data(&request->payload), zmq_msg_size(&request->payload)};
}

void kiln_request_forget_reply(kiln_request *request)
{
    json_decref(request->reply);
    request->reply = NULL;
    kiln_buffer_free(&request->reply_payload);
}

void kiln_request_refuse(kiln_request *request, const kiln_error *err)
{
    kiln_request_forget_reply(request);
    request->reply = json_pack("{so}", "error", kiln_error_to_json(err));
}

static bool send_frame(void *socket, const void *data, size_t size_bytes, bool is_last)
{
    int flags = ZMQ_DONTWAIT | (is_last ? 0 : ZMQ_SNDMORE), sent;
    while ((sent = zmq_send(socket, data, size_bytes, flags)) < 0 && errno == EINTR)
        continue;
    return sent >= 0;
}

bool kiln_request_send_reply(kiln_request *request, void *socket)
{
    if (!send_frame(socket, zmq_msg_data(&request->peer), zmq_msg_size(&request->peer), false))
        return errno != EHOSTUNREACH;

    json_object_set_new(request->reply, "v", json_integer(KILN_PROTOCOL_VERSION));
    json_object_set_new(request->reply, "id",
                        json_integer((json_int_t)kiln_field_count(request->fields, "id")));
    kiln_buffer control = {0};
    const kiln_buffer *payload = &request->reply_payload;
    kiln_message_pack(request->reply, &control);
    send_frame(socket, control.data, control.size_bytes, payload->size_bytes == 0);
    if (payload->size_bytes)
        send_frame(socket, payload->data, payload->size_bytes, true);
    kiln_buffer_free(&control);
    return true;
}
