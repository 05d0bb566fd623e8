"""Downloads, through huggingface_hub and into its cache. All of a model's files come from one commit."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from .errors import UNAVAILABLE, USAGE, Refusal, require, without_secrets
from .graph import Graph, read_graph

SCHEME = "hf://"
NAME = re.compile(r"hf://([\w.-]+/[\w.-]+)(?:@(refs/pr/\d+|[^/]+))?(?:/(.*))?")


@dataclass(frozen=True)
class Address:
    repository: str
    revision: str | None
    path: str  # Empty for the whole repository.

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"{SCHEME}{self.repository}{revision}/{self.path}".rstrip("/")


def parse_address(source: str) -> Address:
    match = NAME.fullmatch(source)
    if not match:
        raise Refusal(f"'{source}' should be hf://OWNER/REPO[@REVISION][/PATH]", USAGE)
    path = PurePosixPath(match[3] or "")
    if path.is_absolute() or ".." in path.parts:
        raise Refusal(f"'{path}' is outside the repository", USAGE)
    return Address(match[1], match[2] and unquote(match[2]), "/".join(path.parts))


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_secrets(record.getMessage()), None
    return True


def _explain(error: BaseException, what: str, hub: Any) -> Refusal:
    """In words of our own, since the library's quote addresses as they were given."""
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
    if hub.constants.HF_HUB_OFFLINE:
        return Refusal(f"{what} is not in the cache, and HF_HUB_OFFLINE is set", USAGE)
    if isinstance(error, hub.errors.HFValidationError):
        return Refusal(f"{what} is not a repository's name", USAGE)
    while getattr(error, "response", None) is None and error.__cause__:
        error = error.__cause__
    code = getattr(getattr(error, "response", None), "status_code", None)
    if code in (401, 403, 404):
        return Refusal(
            f"{endpoint} answers {code} for {what}; check the name, and for a private or gated model "
            "set HF_TOKEN or run 'hf auth login'"
        )
    if code:
        return Refusal(f"{endpoint} answers {code} for {what}", UNAVAILABLE)
    cause = getattr(error, "strerror", None) or type(error).__name__
    return Refusal(f"cannot fetch {what} from {endpoint}: {cause}", UNAVAILABLE)


@contextlib.contextmanager
def _client(what: object) -> Iterator[Any]:
    hub = require("huggingface_hub", "a model on the hub")
    require("huggingface_hub.errors", "a model on the hub")
    for handler in logging.getLogger("huggingface_hub").handlers:
        handler.addFilter(_hide_secrets)
    try:
        yield hub
    except Exception as error:
        raise _explain(error, str(what), hub) from None


@dataclass(frozen=True)
class Snapshot:
    """A commit's folder in the cache. It holds what has been fetched so far."""

    repository: str
    folder: Path

    @property
    def commit(self) -> str:
        return self.folder.name

    def fetch(self, *patterns: str) -> None:
        with _client(SCHEME + self.repository) as hub:
            hub.snapshot_download(self.repository, revision=self.commit, allow_patterns=list(patterns))

    def fetch_external_files(self, graph: Graph) -> None:
        for location in graph.external_files:
            path = (graph.path.parent / location).relative_to(self.folder).as_posix()
            fetch_file(Address(self.repository, self.commit, path))


def fetch_file(address: Address) -> Snapshot:
    with _client(address) as hub:
        local = Path(hub.hf_hub_download(address.repository, address.path, revision=address.revision))
    return Snapshot(address.repository, local.parents[address.path.count("/")])


def fetch_model(address: Address) -> tuple[Graph, Snapshot]:
    """An ONNX file with its external data."""
    snapshot = fetch_file(address)
    graph = read_graph(snapshot.folder / address.path)
    snapshot.fetch_external_files(graph)
    return graph, snapshot


def fetch_repository(address: Address, *patterns: str) -> Snapshot:
    with _client(address) as hub:
        folder = hub.snapshot_download(
            address.repository, revision=address.revision, allow_patterns=list(patterns)
        )
    return Snapshot(address.repository, Path(folder))
