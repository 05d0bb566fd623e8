"""Requests to a broker, and files to and from its store."""

import contextlib
import enum
import hashlib
import os
import secrets
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import zmq
from zmq.utils.monitor import recv_monitor_message

PROTOCOL_VERSION = 1
CHUNK_BYTES = 1 << 20
MAX_PAYLOAD_BYTES = 2 << 20
FIRST_CONTACT_S = 4.0
STALL_S = 5.0  # After a partition a TCP connection can look alive for many minutes.
UNWATCHED_MS = 50  # An answer that comes this soon spares the cost of a monitor.

StrPath = str | os.PathLike[str]
Message = dict[str, Any]


class Status(enum.IntEnum):
    USAGE = 1
    INPUT = 2
    LIMIT = 3
    NOT_FOUND = 4
    IO = 5
    FULL = 6
    STORE = 7
    PROTOCOL = 8
    UNAVAILABLE = 9
    DENIED = 10
    CANCELLED = 11
    RUNTIME = 12
    INTERNAL = 13


class KilnError(Exception):
    """A refusal or a failure. `status` is one of `Status`, unless a newer broker knows more."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message

    def __str__(self) -> str:
        return self.message


def _read_key(path: StrPath, kind: str) -> bytes:
    for line in Path(path).read_text(encoding="utf-8-sig", errors="replace").splitlines():
        words = line.split()
        if len(words) >= 2 and words[0] == kind:
            return words[1].encode()
    raise KilnError(Status.INPUT, f"{path} holds no {kind} key from 'kiln keygen'")


def _chunks(local: Path) -> Iterator[bytes]:
    with local.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def describe(local: Path, path: str) -> Message:
    """The entry of a local file in a job's list of files."""
    digest = hashlib.sha256()
    for chunk in _chunks(local):
        digest.update(chunk)
    return {"path": path, "hash": digest.hexdigest(), "size": local.stat().st_size}


class Connection:
    """Sends each request until it is answered: all are safe to repeat. For one thread at a time.

    The socket is monitored only within a call. libzmq blocks its I/O thread, and with it every socket
    of the process, on a monitor that nobody reads.
    """

    def __init__(
        self,
        endpoint: str,
        key: StrPath | None = None,
        broker_key: StrPath | None = None,
        patience_s: float = 60,
    ) -> None:
        if (key is None) != (broker_key is None):
            raise KilnError(Status.USAGE, "key and broker_key go together")
        self.endpoint, self._patience_s = endpoint, patience_s
        self._keys = (
            (_read_key(key, "kiln-secret-1"), _read_key(broker_key, "kiln-public-1"))
            if key and broker_key
            else None
        )
        self._last_id = 0
        self._was_up = False
        self._open()
        self._connect()  # Only to check the endpoint: the first call connects anew, under a monitor.
        self._socket.disconnect(endpoint)

    def _open(self) -> None:
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        self._socket, self._close_socket = socket, weakref.finalize(self, socket.close)
        socket.linger, socket.reconnect_ivl, socket.reconnect_ivl_max = 0, 20, 500
        socket.ipv6 = "[" in self.endpoint
        if self._keys:
            socket.curve_secretkey, socket.curve_serverkey = self._keys
            socket.curve_publickey = zmq.curve_public(self._keys[0])
        self._is_up = False

    def _connect(self) -> None:
        try:
            self._socket.connect(self.endpoint)
        except zmq.ZMQError as error:
            raise KilnError(
                Status.USAGE, f"'{self.endpoint}' is not an endpoint such as tcp://HOST:PORT or ipc://PATH"
            ) from error

    def close(self) -> None:
        self._close_socket()

    @contextlib.contextmanager
    def _monitor(self) -> Iterator["zmq.Socket[bytes]"]:
        kinds = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_DISCONNECTED
        events = self._socket.get_monitor_socket(kinds, f"inproc://kiln-{secrets.token_hex(8)}")
        try:
            yield events
        finally:
            self._socket.disable_monitor()
            events.close(linger=0)

    def _take_events(self, events: "zmq.Socket[bytes]") -> bool:
        """Returns whether the connection came or went, so that a request may have been lost."""
        has_changed = False
        while events.poll(0):
            event = recv_monitor_message(events)["event"]
            self._is_up, has_changed = event == zmq.EVENT_HANDSHAKE_SUCCEEDED, True
            self._was_up |= self._is_up
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                raise KilnError(Status.DENIED, f"the broker at {self.endpoint} does not accept this key")
        return has_changed

    def _send(self, frames: list[bytes]) -> bool:
        if self._is_up:
            try:
                self._socket.send_multipart(frames, zmq.NOBLOCK)
            except zmq.Again:
                self._is_up = False
        return self._is_up

    def _receive(self) -> tuple[Message, bytes] | None:
        """None for the answer to an earlier request."""
        control, *payload = self._socket.recv_multipart()
        reply: Message = msgpack.unpackb(control)
        return (reply, b"".join(payload)) if reply.pop("id") == self._last_id else None

    def _attempt(self, frames: list[bytes], deadline: float) -> tuple[Message, bytes] | None:
        is_sent = self._send(frames)
        if is_sent and self._socket.poll(UNWATCHED_MS) and (answer := self._receive()):
            return answer
        if not is_sent:
            self.close()
            self._open()
        with self._monitor() as events:
            if not is_sent:
                self._connect()
            poller = zmq.Poller()
            poller.register(self._socket, zmq.POLLIN)
            poller.register(events, zmq.POLLIN)
            while True:
                is_sent &= not self._take_events(events)
                is_sent = is_sent or self._send(frames)
                ready = dict(poller.poll(max(1, int(1000 * (deadline - time.monotonic())))))
                if self._socket in ready and (answer := self._receive()):
                    return answer
                if self._socket not in ready and time.monotonic() >= deadline:
                    return None

    def _exchange(self, frames: list[bytes]) -> tuple[Message, bytes]:
        began, stall_s = time.monotonic(), STALL_S
        while True:
            end = began + (self._patience_s if self._was_up else FIRST_CONTACT_S)
            if answer := self._attempt(frames, min(end, time.monotonic() + stall_s)):
                return answer
            stall_s *= 2 if self._is_up else 1  # It may just be a slow link or a busy broker.
            self._is_up = False
            if time.monotonic() >= began + self._patience_s or not self._was_up:
                raise KilnError(
                    Status.UNAVAILABLE, f"no broker answers at {self.endpoint}; check it and the keys"
                )

    def call(self, op: str, payload: bytes = b"", **fields: object) -> tuple[Message, bytes]:
        """Returns the reply and its payload. A refusal is raised."""
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise KilnError(Status.LIMIT, "a request's payload is limited to 2 MiB; use fewer files")
        if self._socket.closed:
            raise KilnError(Status.USAGE, "the client is closed")
        self._last_id += 1
        control = msgpack.packb({"v": PROTOCOL_VERSION, "id": self._last_id, "op": op, **fields})
        reply, payload = self._exchange([control, payload] if payload else [control])
        if error := reply.get("error"):
            raise KilnError(error["status"], error["message"])
        return reply, payload

    def upload(self, file: Message, local: Path) -> None:
        """Sends what the store lacks of a file."""
        blob = {"hash": file["hash"], "size": file["size"]}
        offset = self.call("put", **blob)[0]["received"]
        with local.open("rb") as source:
            while offset < file["size"]:
                source.seek(offset)
                if not (chunk := source.read(CHUNK_BYTES)):
                    raise KilnError(Status.IO, f"{local} changed while it was being uploaded")
                offset = self.call("put", chunk, offset=offset, **blob)[0]["received"]

    def read(self, file: Message) -> Iterator[bytes]:
        """Yields a stored file's chunks, and raises at the end if its hash is wrong."""
        digest = hashlib.sha256()
        for offset in range(0, file["size"], CHUNK_BYTES):
            _, chunk = self.call("get", hash=file["hash"], offset=offset)
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != file["hash"]:
            raise KilnError(Status.STORE, f"the stored {file['path']} does not match its hash")

    def download(self, file: Message, local: Path) -> None:
        """The file appears whole or not at all."""
        partial = local.with_name(f".kiln-{secrets.token_hex(8)}.part")
        try:
            with partial.open("xb") as out:
                out.writelines(self.read(file))
                out.flush()
                os.fsync(out.fileno())
            partial.replace(local)
        finally:
            partial.unlink(missing_ok=True)
