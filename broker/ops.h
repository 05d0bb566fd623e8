/* What each request does to the queue and the store. docs/protocol.md describes them. */
#ifndef KILN_BROKER_OPS_H
#define KILN_BROKER_OPS_H

#include "broker/page.h"
#include "broker/pins.h"
#include "broker/request.h"
#include "protocol/log.h"

typedef struct {
    kiln_store *store;
    kiln_queue *queue;
    kiln_pins pins;
    kiln_requests requests; /* Those that are not yet answered, oldest first. */
    kiln_page *page;        /* Or NULL. */
    json_t *events;         /* Pairs of a name and fields, to log once they are committed. */
} kiln_broker_state;

/* Lists of ops end with a zeroed one. */
typedef struct {
    const char *name;
    unsigned roles;
    bool writes; /* Its answer stands only if the commit that follows succeeds. */

    /* Sets the request's reply, or fails. With neither, the request is held and comes again. */
    kiln_status (*handle)(kiln_broker_state *state, kiln_request *request, kiln_error *err);
} kiln_broker_op;

extern const kiln_broker_op kiln_client_ops[], kiln_version_ops[], kiln_worker_ops[];

/* Logs what a request did, and who sent it, if its turn is committed. Releases `fields`. */
static inline void kiln_broker_note(kiln_broker_state *state, const char *event,
                                    const kiln_request *request, json_t *fields)
{
    kiln_identity_describe(&request->sender, "by", fields);
    json_array_append_new(state->events, json_pack("[so]", event, fields));
}

static inline bool kiln_request_may_be_held(const kiln_request *request, const kiln_queue *queue)
{
    return queue->now_ms < request->arrived_ms + KILN_HOLD_MS;
}

#endif
