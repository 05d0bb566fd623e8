"""Who is at the other end of a connection, as Linux knows it."""

import errno
import ipaddress
import os
import socket
import struct

NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, NLMSG_ERROR, NLM_F_REQUEST, TCP_LISTEN = 4, 20, 2, 1, 10
HEADER = struct.Struct("=IHHII")


def _find_socket(family: int, own: tuple[str, int], other: tuple[str, int]) -> tuple[int, int] | None:
    """The user and the inode of a connected socket, through sock_diag(7)."""
    hosts = (socket.inet_pton(family, host.partition("%")[0]) for host, _ in (own, other))
    question = struct.pack("=BBxxI", family, socket.IPPROTO_TCP, 0xFFFFFFFF)
    question += struct.pack("!HH16s16sIq", own[1], other[1], *hosts, 0, -1)
    header = HEADER.pack(HEADER.size + len(question), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header + question)
        answer = kernel.recv(4096)
    if HEADER.unpack_from(answer)[1] == NLMSG_ERROR:
        code = -struct.unpack_from("=i", answer, HEADER.size)[0]
        if code == errno.ENOENT:
            return None
        raise OSError(code, os.strerror(code))
    state, user, inode = struct.unpack_from("=xB62xII", answer, HEADER.size)
    return None if state == TCP_LISTEN else (user, inode)


def user_of_peer(fd: int) -> int | None:
    """None for a peer on another machine. Raises ConnectionError if it has closed its end."""
    try:
        with socket.socket(fileno=os.dup(fd)) as ours:
            if ours.family == socket.AF_UNIX:
                credentials = ours.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                return int(struct.unpack("=iII", credentials)[1])
            family, here, there = ours.family, ours.getsockname()[:2], ours.getpeername()[:2]
    except OSError as error:
        raise ConnectionError from error
    found = _find_socket(family, there, here)
    if found and found[1]:  # A closed socket lingers without an inode, and is said to be root's.
        return found[0]
    if found or ipaddress.ip_address(there[0].removeprefix("::ffff:")).is_loopback:
        raise ConnectionError
    return None
