/* The broker's socket, and who may reach it. */
#ifndef KILN_BROKER_GATE_H
#define KILN_BROKER_GATE_H

#include "broker/broker.h"
#include "broker/keyless.h"
#include "broker/request.h"

typedef struct {
    void *context;
    void *socket;
    void *authenticator;
    bool has_keys;
    kiln_keyless keyless;
    kiln_keys client_keys, worker_keys, operator_keys;
} kiln_gate;

/* Listens on the store's own socket, whose lock the caller holds, and on the configured endpoints.
 * Close the gate even if this fails. */
kiln_status kiln_gate_open(kiln_gate *gate, const kiln_broker_config *config, kiln_error *err);
void kiln_gate_close(kiln_gate *gate);

/* Admits or refuses a connection. Call it when the authenticator is readable. */
void kiln_gate_authenticate(kiln_gate *gate, kiln_log_format log);

/* The next request that is waiting, or NULL. One that is malformed, or from someone who has no
 * right to be here, comes with its refusal as `reply`. */
kiln_request *kiln_gate_receive(kiln_gate *gate);

#endif
