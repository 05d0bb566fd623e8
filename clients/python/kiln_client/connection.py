"""Requests to a broker, and files to and from its store."""

import contextlib
import enum
import hashlib
import os
import secrets
import sys
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import zmq
from zmq.utils.monitor import recv_monitor_message

from .peer import user_of_peer

PROTOCOL_VERSION = 1
CHUNK_BYTES = 1 << 20
MAX_PAYLOAD_BYTES = 2 << 20
FIRST_CONTACT_S = 4.0
STALL_S = 5.0  # After a partition a TCP connection can look alive for many minutes.
NEVER_MS = 1 << 29
MAX_SOCKET_PATH_BYTES = 107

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


def _release(socket: "zmq.Socket[bytes]", events: "zmq.Socket[bytes]", folders: list[int]) -> None:
    if not socket.closed:
        socket.disable_monitor()
    events.close(linger=0)
    socket.close(linger=0)
    for folder in folders:
        os.close(folder)


class _Channel:
    """A socket that makes one connection, and is then replaced.

    Left to reconnect, libzmq would send what is queued to whoever listens next. It would also fill the
    socket's monitor while nobody reads it, and then block every socket of the process.
    """

    def __init__(self, endpoint: str, keys: tuple[bytes, bytes] | None) -> None:
        self._endpoint, self._has_keys = endpoint, keys is not None
        self.is_trusted = self.has_ended = self._has_shaken_hands = False
        self._fd = -1
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        socket.linger, socket.reconnect_ivl, socket.ipv6 = 0, NEVER_MS, "[" in endpoint
        if keys:
            socket.curve_secretkey, socket.curve_serverkey = keys
            socket.curve_publickey = zmq.curve_public(keys[0])
        kinds = zmq.EVENT_CONNECTED | zmq.EVENT_CONNECT_RETRIED | zmq.EVENT_DISCONNECTED
        kinds |= zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
        events = socket.get_monitor_socket(kinds, f"inproc://kiln-{secrets.token_hex(8)}")
        self.socket, self.events = socket, events
        self._folders: list[int] = []
        self.close = weakref.finalize(self, _release, self.socket, self.events, self._folders)
        try:
            self.socket.connect(self._shorten(endpoint))
        except (FileNotFoundError, PermissionError):
            self.has_ended = True
        except zmq.ZMQError as error:
            raise KilnError(
                Status.USAGE, f"'{endpoint}' is not an endpoint such as tcp://HOST:PORT or ipc://PATH"
            ) from error

    def _shorten(self, endpoint: str) -> str:
        """A path that is too long for a socket goes through a descriptor of its folder."""
        path = endpoint.removeprefix("ipc://")
        if path == endpoint or len(os.fsencode(path)) <= MAX_SOCKET_PATH_BYTES or sys.platform != "linux":
            return endpoint
        self._folders.append(os.open(Path(path).parent, os.O_PATH))
        return f"ipc:///proc/self/fd/{self._folders[0]}/{Path(path).name}"

    def _take_events(self) -> None:
        while self.events.poll(0):
            event = recv_monitor_message(self.events)
            if event["event"] == zmq.EVENT_CONNECTED:
                self._fd = int(event["value"])
            elif event["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._has_shaken_hands = True
            else:
                self.has_ended = True
            if event["event"] == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                raise KilnError(Status.DENIED, f"the broker at {self._endpoint} does not accept this key")

    def _doubt_listener(self) -> str | None:
        """Any user can listen at a free port, and without keys nothing proves it to be our broker."""
        try:
            user = user_of_peer(self._fd)
        except ConnectionError:
            self.has_ended = True
            return None
        except OSError as error:
            return f"the kernel does not say who listens at {self._endpoint} ({error.strerror})"
        return None if user in (None, 0, os.geteuid()) else f"another user (uid {user}) listens there"

    def follow(self) -> None:
        self._take_events()
        if not self._has_shaken_hands or self.is_trusted or self.has_ended:
            return
        doubt = None if self._has_keys or sys.platform != "linux" else self._doubt_listener()
        self._take_events()  # If it has ended, the descriptor may have been another connection's.
        if doubt and not self.has_ended:
            self.has_ended = True
            raise KilnError(Status.DENIED, f"nothing was sent to {self._endpoint}: {doubt}; use keys")
        self.is_trusted = not self.has_ended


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
        self._was_up = self._is_closed = False
        self._channel = _Channel(endpoint, self._keys)

    def close(self) -> None:
        self._is_closed = True
        self._channel.close()

    def _attempt(self, frames: list[bytes], deadline: float) -> tuple[Message, bytes] | None:
        """None if the channel ends or the deadline passes first."""
        channel, poller, is_sent = self._channel, zmq.Poller(), False
        poller.register(channel.events, zmq.POLLIN)
        while True:
            channel.follow()
            if channel.is_trusted and not is_sent and not channel.has_ended:
                channel.socket.send_multipart(frames, zmq.NOBLOCK)
                poller.register(channel.socket, zmq.POLLIN)
                self._was_up = is_sent = True
            wait_ms = 0 if channel.has_ended else max(0, int(1000 * (deadline - time.monotonic())))
            ready = dict(poller.poll(wait_ms))
            if channel.socket in ready:
                control, *payload = channel.socket.recv_multipart()
                reply: Message = msgpack.unpackb(control)
                if reply.pop("id") == self._last_id:
                    return reply, b"".join(payload)
            elif not ready and not wait_ms:
                return None

    def _exchange(self, frames: list[bytes]) -> tuple[Message, bytes]:
        began, stall_s, backoff_s = time.monotonic(), STALL_S, 0.0

        def end() -> float:
            return began + (self._patience_s if self._was_up else FIRST_CONTACT_S)

        while True:
            with contextlib.suppress(zmq.Again):
                if answer := self._attempt(frames, min(end(), time.monotonic() + stall_s)):
                    return answer
            if self._channel.is_trusted and not self._channel.has_ended:
                stall_s *= 2  # It may just be a slow link or a busy broker.
            time.sleep(backoff_s)
            backoff_s = min(2 * backoff_s + 0.02, 0.5)
            self._channel.close()
            self._channel = _Channel(self.endpoint, self._keys)
            if time.monotonic() >= end():
                raise KilnError(
                    Status.UNAVAILABLE, f"no broker answers at {self.endpoint}; check it and the keys"
                )

    def call(self, op: str, payload: bytes = b"", **fields: object) -> tuple[Message, bytes]:
        """Returns the reply and its payload. A refusal is raised."""
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise KilnError(Status.LIMIT, "a request's payload is limited to 2 MiB; use fewer files")
        if self._is_closed:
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

    def check(self, file: Message) -> None:
        """Has the store drop its copy of a file if that is damaged. A large one would take too long."""
        if file["size"] <= 2 << 30:
            self.call("check", hash=file["hash"])

    def read(self, file: Message) -> Iterator[bytes]:
        """Yields a stored file's chunks, and raises at the end if its hash is wrong."""
        digest = hashlib.sha256()
        for offset in range(0, file["size"], CHUNK_BYTES):
            _, chunk = self.call("get", hash=file["hash"], offset=offset)
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != file["hash"]:
            self.call("check", hash=file["hash"])
            advice = "submit the job again to replace it"
            raise KilnError(Status.STORE, f"the stored {file['path']} does not match its hash; {advice}")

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
