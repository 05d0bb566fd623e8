/* A peer's request, from its arrival until it is answered. */
#ifndef KILN_BROKER_REQUEST_H
#define KILN_BROKER_REQUEST_H

#include <zmq.h>

#include "protocol/keys.h"
#include "protocol/message.h"

enum { KILN_ROLE_CLIENT = 1, KILN_ROLE_WORKER = 2, KILN_ROLE_OPERATOR = 4, KILN_ROLE_ANY = 7 };

typedef struct {
    zmq_msg_t peer, payload;
    unsigned roles;
    kiln_identity sender; /* Empty without CURVE: then it is the store's owner, in every role. */
    json_t *fields;
    const char *op; /* Borrowed from the fields. */
    uint64_t arrived_ms;
    bool was_held;

    json_t *reply; /* NULL until it is decided. */
    kiln_buffer reply_payload;
} kiln_request;

typedef KILN_VECTOR(kiln_request *) kiln_requests;

/* The next one that is waiting, or NULL. One that is malformed comes with its refusal as `reply`.
 */
kiln_request *kiln_request_receive(void *socket);
void kiln_request_destroy(kiln_request *request);

bool kiln_request_is(const kiln_request *request, const char *op);

/* Did it come with this identity's key? */
bool kiln_request_is_from(const kiln_request *request, const kiln_identity *identity);

kiln_bytes kiln_request_payload(kiln_request *request);

/* Replaces whatever reply it had. */
void kiln_request_refuse(kiln_request *request, const kiln_error *err);
void kiln_request_forget_reply(kiln_request *request);

/* Never blocks: a peer that is behind goes without, and asks again. False if the peer is gone. */
bool kiln_request_send_reply(kiln_request *request, void *socket);

#endif
