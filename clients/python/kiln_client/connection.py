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

PROTOCOL_VERSION = 1
CHUNK_BYTES = 1 << 20
FIRST_CONTACT_S = 4.0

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
        self._was_answered = False
        self._socket = self._open()

    def _open(self) -> "zmq.Socket[bytes]":
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        socket.linger = 0
        socket.ipv6 = "[" in self.endpoint
        if self._keys:
            socket.curve_secretkey, socket.curve_serverkey = self._keys
            socket.curve_publickey = zmq.curve_public(self._keys[0])
        socket.connect(self.endpoint)
        return socket

    def close(self) -> None:
        self._socket.close()

    def _receive(self, deadline: float) -> tuple[Message, bytes] | None:
        while self._socket.poll(max(0, int(1000 * (deadline - time.monotonic())))):
            control, *payload = self._socket.recv_multipart()
            reply: Message = msgpack.unpackb(control)
            if reply.pop("id") == self._last_id:
                return reply, b"".join(payload)
        return None

    def call(self, op: str, payload: bytes = b"", **fields: object) -> tuple[Message, bytes]:
        """Returns the reply and its payload. A refusal is raised."""
        self._last_id += 1
        control = msgpack.packb({"v": PROTOCOL_VERSION, "id": self._last_id, "op": op, **fields})
        end = time.monotonic() + (self._patience_s if self._was_answered else FIRST_CONTACT_S)
        wait_s = 2.0
        while True:
            self._socket.send_multipart([control, payload] if payload else [control])
            if answer := self._receive(min(end, time.monotonic() + wait_s)):
                break
            # The old connection may be dead without knowing it, and its queue is stale.
            self.close()
            self._socket = self._open()
            wait_s *= 1.5
            if time.monotonic() >= end:
                raise KilnError(
                    Status.UNAVAILABLE, f"no broker answers at {self.endpoint}; check it and the keys"
                )
        self._was_answered = True
        if error := answer[0].get("error"):
            raise KilnError(error["status"], error["message"])
        return answer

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
