/* A client's or worker's line to the broker. Every request is safe to repeat, so the connection
 * sends it again until it is answered. One thread uses a connection at a time. */
#ifndef KILN_PROTOCOL_CONNECTION_H
#define KILN_PROTOCOL_CONNECTION_H

#include "protocol/latch.h"
#include "protocol/message.h"

typedef struct {
    const char *endpoint;
    const char *key_path, *broker_key_path; /* For CURVE: both or neither. */

    /* The user named the store, not the broker: one is known to be on its way, and root may use it
     * whoever runs it. */
    bool is_local_store;
} kiln_address;

typedef struct kiln_connection kiln_connection;

enum { KILN_DEFAULT_PATIENCE_MS = 60000 };

/* Does not wait for the broker. Raising `interrupt` ends any call with KILN_ERR_CANCELLED. Without
 * keys, a call to a broker of another user than this one or root is KILN_ERR_DENIED. */
kiln_status kiln_connection_create(const kiln_address *address, kiln_latch interrupt,
                                   kiln_connection **connection, kiln_error *err);
void kiln_connection_destroy(kiln_connection *connection);

/* Replaces the interrupt, and how long to bear with silence from a broker that has answered before.
 * That starts as a minute. */
void kiln_connection_set_limits(kiln_connection *connection, kiln_latch interrupt, int patience_ms);

/* Did the last wait for an answer end because the broker gave none? */
bool kiln_connection_is_lost(const kiln_connection *connection);

/* Sends `fields`, which it releases and which may be NULL, and waits for the answer. The broker's
 * refusal becomes the error. `reply` and `reply_payload` may be NULL; the latter is overwritten. */
kiln_status kiln_call_with_payload(kiln_connection *connection, const char *op, json_t *fields,
                                   kiln_bytes payload, json_t **reply, kiln_buffer *reply_payload,
                                   kiln_error *err);
kiln_status kiln_call(kiln_connection *connection, const char *op, json_t *fields, json_t **reply,
                      kiln_error *err);

/* The two halves of a call, for keeping several in flight. Answers are taken in the order of their
 * requests. The payload is copied. A failure to receive abandons every request in flight. */
void kiln_connection_send(kiln_connection *connection, const char *op, json_t *fields,
                          kiln_bytes payload);
kiln_status kiln_connection_receive(kiln_connection *connection, json_t **reply,
                                    kiln_buffer *reply_payload, kiln_error *err);
void kiln_connection_abandon(kiln_connection *connection);

#endif
