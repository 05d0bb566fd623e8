/* Who is at the other end of a connection, as the kernel knows it. */
#ifndef KILN_PROTOCOL_PEER_H
#define KILN_PROTOCOL_PEER_H

#include <sys/types.h>

typedef struct {
    enum {
        KILN_PEER_LOCAL,   /* A process of `user` on this machine. */
        KILN_PEER_REMOTE,  /* On another machine, or in another network namespace. */
        KILN_PEER_GONE,    /* It has closed its end. */
        KILN_PEER_UNKNOWN, /* The kernel will not say; `error` is its errno. */
    } kind;
    uid_t user;
    int error;
} kiln_peer;

/* `fd` is a connected TCP or Unix socket. */
kiln_peer kiln_peer_identify(int fd);

#endif
