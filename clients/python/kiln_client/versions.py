"""Versions and aliases: what `kiln models` and `kiln alias` do."""

from typing import Any

from .connection import Connection, KilnError, Message, Status


def list_versions(connection: Connection, name: str | None) -> list[Message]:
    versions: list[Message] = []
    after: Message = {}
    while True:
        page, _ = connection.call("models", name=name or "", after=after)
        versions += page["versions"]
        if not page["more"]:
            return versions
        after = {key: versions[-1][key] for key in ("name", "version")}


def move_alias(connection: Connection, reference: str, **fields: Any) -> Message:
    name, at, alias = reference.rpartition("@")
    if not at:
        raise KilnError(Status.USAGE, f"an alias is given as NAME@ALIAS, not '{reference}'")
    reply, _ = connection.call("alias", b"", name=name, alias=alias, **fields)
    del reply["v"]
    return reply
