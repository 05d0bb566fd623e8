/* A Unix socket knows its peer's user. For TCP, sock_diag(7) finds the socket at the other end. */
#include "protocol/peer.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} address;

static void read_address(const address *from, uint32_t host[4], uint16_t *port)
{
    if (from->any.sa_family == AF_INET) {
        host[0] = from->v4.sin_addr.s_addr;
        *port = from->v4.sin_port;
    } else {
        memcpy(host, &from->v6.sin6_addr, sizeof from->v6.sin6_addr);
        *port = from->v6.sin6_port;
    }
}

static bool is_loopback(const address *a)
{
    if (a->any.sa_family == AF_INET)
        return ntohl(a->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    const struct in6_addr *host = &a->v6.sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(host) ||
           (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr[12] == IN_LOOPBACKNET);
}

/* Returns 0 or an errno. */
static int find_socket(const address *own, const address *other, struct inet_diag_msg *found)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {{.nlmsg_len = sizeof question,
                   .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                   .nlmsg_flags = NLM_F_REQUEST},
                  {.sdiag_family = (uint8_t)own->any.sa_family,
                   .sdiag_protocol = IPPROTO_TCP,
                   .idiag_states = ~0U,
                   .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    read_address(own, question.body.id.idiag_src, &question.body.id.idiag_sport);
    read_address(other, question.body.id.idiag_dst, &question.body.id.idiag_dport);
    struct {
        struct nlmsghdr header;
        union {
            struct nlmsgerr refusal;
            struct inet_diag_msg socket;
        };
    } answer = {0};

    /* The kernel has answered by the time that send returns. */
    int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
    if (kernel < 0)
        return errno;
    int error = send(kernel, &question, sizeof question, 0) < 0 ||
                        recv(kernel, &answer, sizeof answer, 0) < 0
                    ? errno
                : answer.header.nlmsg_type == NLMSG_ERROR ? -answer.refusal.error
                                                          : 0;
    close(kernel);
    *found = answer.socket;
    return error;
}

static kiln_peer identify_over_tcp(int fd, const address *here, const address *there)
{
    struct inet_diag_msg found = {0};
    int error = find_socket(there, here, &found);
    if (error && error != ENOENT)
        return (kiln_peer){.kind = KILN_PEER_UNKNOWN, .error = error};

    /* A kernel without the module finds no socket at all, not even ours while it is connected. */
    address still;
    if (error && find_socket(here, there, &found) == ENOENT &&
        getpeername(fd, &still.any, &(socklen_t){sizeof still}) == 0)
        return (kiln_peer){.kind = KILN_PEER_UNKNOWN, .error = EOPNOTSUPP};

    /* Failing the connection, the kernel gives whatever listens at that port. */
    if (error || found.idiag_state == TCP_LISTEN)
        return (kiln_peer){.kind = is_loopback(there) ? KILN_PEER_GONE : KILN_PEER_REMOTE};
    if (!found.idiag_inode) /* A closed socket lingers, and is said to be root's. */
        return (kiln_peer){.kind = KILN_PEER_GONE};
    return (kiln_peer){.kind = KILN_PEER_LOCAL, .user = found.idiag_uid};
}

kiln_peer kiln_peer_identify(int fd)
{
    address here = {0}, there = {0};
    struct ucred credentials;
    if (getsockname(fd, &here.any, &(socklen_t){sizeof here}) != 0 ||
        getpeername(fd, &there.any, &(socklen_t){sizeof there}) != 0)
        return (kiln_peer){.kind = KILN_PEER_GONE};
    if (here.any.sa_family != AF_UNIX)
        return identify_over_tcp(fd, &here, &there);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &(socklen_t){sizeof credentials}))
        return (kiln_peer){.kind = KILN_PEER_UNKNOWN, .error = errno};
    return (kiln_peer){.kind = KILN_PEER_LOCAL, .user = credentials.uid};
}
