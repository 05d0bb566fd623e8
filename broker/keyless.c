#include "broker/keyless.h"

#include <string.h>
#include <unistd.h>

#include "protocol/peer.h"
#include "protocol/socket_events.h"

static kiln_keyless_descriptor *descriptor(kiln_keyless *keyless, int fd)
{
    while (keyless->descriptors.count <= (size_t)fd)
        KILN_PUSH(keyless->descriptors, (kiln_keyless_descriptor){0});
    return &keyless->descriptors.items[fd];
}

static void note_endings(kiln_keyless *keyless)
{
    for (int kind, fd; kiln_socket_events_take(keyless->endings, &kind, &fd);)
        if (fd >= 0)
            descriptor(keyless, fd)->ended_serial = keyless->serial;
}

uint64_t kiln_keyless_number(kiln_keyless *keyless)
{
    note_endings(keyless);
    return ++keyless->serial;
}

kiln_status kiln_keyless_check(kiln_keyless *keyless, uint64_t serial, int fd, kiln_error *err)
{
    if (fd < 0 || !serial)
        return kiln_fail(err, KILN_ERR_DENIED, "the broker cannot tell whose connection this is");
    if (descriptor(keyless, fd)->admitted_serial == serial)
        return KILN_OK;

    kiln_peer peer = kiln_peer_identify(fd);
    note_endings(keyless);
    if (peer.kind == KILN_PEER_GONE || descriptor(keyless, fd)->ended_serial >= serial)
        return kiln_fail(err, KILN_ERR_UNAVAILABLE, "the connection has ended");
    if (peer.kind == KILN_PEER_UNKNOWN)
        return kiln_fail(err, KILN_ERR_DENIED,
                         "the broker's kernel does not say whose connection this is (%s); use an "
                         "ipc endpoint or keys",
                         strerror(peer.error));
    if (peer.kind != KILN_PEER_LOCAL || peer.user != geteuid())
        return kiln_fail(err, KILN_ERR_DENIED,
                         "this broker has no keys, so it admits only its own user; to let others "
                         "in, start it with --key, --clients and --workers");
    descriptor(keyless, fd)->admitted_serial = serial;
    return KILN_OK;
}
