/* Without keys, an endpoint admits only processes of the broker's own user.
 *
 * The kernel says whose a connection is, given its descriptor, and ZeroMQ gives a message's
 * descriptor. But by then the sender may have hung up, and the number may have gone to someone
 * else's connection. So each connection gets a serial number at its handshake, and the kernel's
 * word counts only if no connection on that descriptor has ended since. */
#ifndef KILN_BROKER_KEYLESS_H
#define KILN_BROKER_KEYLESS_H

#include "common/error.h"
#include "common/memory.h"

typedef struct {
    uint64_t ended_serial;    /* The last one given out when a connection here last ended. */
    uint64_t admitted_serial; /* Of the last connection here that was found to be our user's. */
} kiln_keyless_descriptor;

/* Starts zeroed. */
typedef struct {
    void *endings; /* The socket's ZMQ_EVENT_DISCONNECTED. */
    uint64_t serial;
    KILN_VECTOR(kiln_keyless_descriptor) descriptors;
} kiln_keyless;

/* Numbers a connection during its handshake. */
uint64_t kiln_keyless_number(kiln_keyless *keyless);

/* KILN_ERR_DENIED unless that connection is our user's. KILN_ERR_UNAVAILABLE if it has ended. */
kiln_status kiln_keyless_check(kiln_keyless *keyless, uint64_t serial, int fd, kiln_error *err);

#endif
