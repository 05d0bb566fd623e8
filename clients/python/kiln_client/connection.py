"""Requests to a broker, and files to and from its store."""

import enum
import hashlib
import os
import secrets
import time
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
    for line in Path(path).read_text().splitlines():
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
    """Sends each request until it is answered: all are safe to repeat. For one thread at a time."""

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

    def _open(self) -> None:
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        socket.linger, socket.reconnect_ivl, socket.reconnect_ivl_max = 0, 20, 500
        socket.ipv6 = "[" in self.endpoint
        if self._keys:
            socket.curve_secretkey, socket.curve_serverkey = self._keys
            socket.curve_publickey = zmq.curve_public(self._keys[0])
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_DISCONNECTED
        self._events = socket.get_monitor_socket(events, f"inproc://kiln-{secrets.token_hex(8)}")
        self._socket, self._is_up = socket, False
        try:
            socket.connect(self.endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise KilnError(
                Status.USAGE, f"'{self.endpoint}' is not an endpoint such as tcp://HOST:PORT or ipc://PATH"
            ) from error

    def close(self) -> None:
        if not self._socket.closed:
            self._socket.disable_monitor()
            self._events.close(linger=0)
            self._socket.close()

    def _take_events(self) -> bool:
        """Returns whether the connection came or went, so that a request may have been lost."""
        has_changed = False
        while self._events.poll(0):
            event = recv_monitor_message(self._events)["event"]
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                raise KilnError(Status.DENIED, f"the broker at {self.endpoint} does not accept this key")
            self._is_up, has_changed = event == zmq.EVENT_HANDSHAKE_SUCCEEDED, True
            self._was_up |= self._is_up
        return has_changed

    def _attempt(self, frames: list[bytes], deadline: float) -> tuple[Message, bytes] | None:
        poller, is_sent = zmq.Poller(), False
        poller.register(self._socket, zmq.POLLIN)
        poller.register(self._events, zmq.POLLIN)
        while True:
            is_sent &= not self._take_events()
            if self._is_up and not is_sent:
                self._socket.send_multipart(frames)
                is_sent = True
            ready = dict(poller.poll(max(1, int(1000 * (deadline - time.monotonic())))))
            if self._socket not in ready and time.monotonic() >= deadline:
                return None
            if self._socket in ready:
                control, *payload = self._socket.recv_multipart()
                reply: Message = msgpack.unpackb(control)
                if reply.pop("id") == self._last_id:
                    return reply, b"".join(payload)

    def _exchange(self, frames: list[bytes]) -> tuple[Message, bytes]:
        began, stall_s = time.monotonic(), STALL_S
        while True:
            end = began + (self._patience_s if self._was_up else FIRST_CONTACT_S)
            if answer := self._attempt(frames, min(end, time.monotonic() + stall_s)):
                return answer
            if time.monotonic() >= began + self._patience_s or not self._was_up:
                raise KilnError(
                    Status.UNAVAILABLE, f"no broker answers at {self.endpoint}; check it and the keys"
                )
            stall_s *= 2 if self._is_up else 1  # It may just be a slow link or a busy broker.
            self.close()
            self._open()

    def call(self, op: str, payload: bytes = b"", **fields: object) -> tuple[Message, bytes]:
        """Returns the reply and its payload. A refusal is raised."""
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise KilnError(Status.LIMIT, "a request's payload is limited to 2 MiB; use fewer files")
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
