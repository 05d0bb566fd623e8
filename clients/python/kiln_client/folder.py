"""A result that is a folder: the rule of clients/folder_output.h, for a folder that the caller names."""

import itertools
import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from .connection import Connection, KilnError, Message, Status, StrPath
from .outputs import (
    COMPANIONS,
    DECODER,
    ENCODER,
    MODEL,
    RECIPE,
    REPORT,
    TRANSCRIPTS,
    check_not_submitted,
    hash_of,
    main_file,
)

MODEL_CARD = "README.md"


def names_a_folder(path: StrPath, places: Iterable[str]) -> bool:
    """`places` are those of a job's files, or of its outcome's."""
    has_companions = any(place.startswith(COMPANIONS) for place in places)
    return os.fspath(path).endswith("/") or (has_companions and Path(path).suffix != ".onnx")


def _is_safe(name: str) -> bool:
    return all(part and part[0] != "." for part in name.split("/"))


def _is_barred(folder: Path, name: str) -> bool:
    ways = [folder / parent for parent in Path(name).parents[:-1]]
    return any(each.is_symlink() or (each.exists() and not each.is_dir()) for each in ways)


def _unchanged(folder: Path) -> set[str]:
    """The files of an earlier result that are as its report lists them."""
    try:
        report = json.loads((folder / REPORT).read_bytes())
        listed = report.get("files", {}) | {MODEL: report.get("hashes", {}).get("result")}
        listed |= {part["file"]: part.get("hash") for part in report.get("parts", ())}
    except (OSError, ValueError, AttributeError, TypeError, KeyError):
        return set()
    if "verdict" not in report or "schema" not in report or (folder / REPORT).is_symlink():
        return set()
    own = [name for name in listed if _is_safe(name) and not _is_barred(folder, name)]
    own = [name for name in own if not (folder / name).is_symlink()]
    return {REPORT, *(name for name in own if listed[name] and hash_of(folder / name) == listed[name])}


def _check(folder: Path, wanted: Mapping[str, str | None], inputs: Iterable[Path] = ()) -> None:
    """`wanted` has the files' hashes, as far as they are known."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise KilnError(Status.USAGE, f"cannot write in {nearest}")
    unchanged, inputs = _unchanged(folder), [each for each in inputs if each.exists()]
    for name, content_hash in wanted.items():
        path = folder / name
        if not _is_safe(name):
            raise KilnError(Status.PROTOCOL, f"the job's results include the unsafe path '{name}'")
        if path.exists() and any(path.samefile(each) for each in inputs):
            raise KilnError(Status.USAGE, f"{path} is an input of the job; write somewhere else")
        is_foreign = os.path.lexists(path) and name not in unchanged and hash_of(path) != content_hash
        if is_foreign or _is_barred(folder, name):
            raise KilnError(
                Status.USAGE,
                f"{path} exists, and is not known as Kiln's own result; move it, or write somewhere else",
            )


def check_folder(folder: Path, spec: Message, inputs: Iterable[Path]) -> None:
    """Before the work."""
    wanted = {
        file["path"].removeprefix(COMPANIONS): file["hash"]
        for file in spec["files"]
        if file["path"].startswith(COMPANIONS)
    }
    models = [ENCODER, DECODER] if "encoder" in spec else [MODEL]
    _check(folder, wanted | dict.fromkeys([*models, REPORT, *([MODEL_CARD] if wanted else [])]), inputs)


def _set_aside(paths: list[Path]) -> None:
    suffixes = (".previous" if number == 1 else f".previous-{number}" for number in itertools.count(1))
    suffix = next(each for each in suffixes if not any(os.path.lexists(f"{path}{each}") for path in paths))
    for path in paths:
        path.rename(f"{path}{suffix}")


def save_folder(connection: Connection, job: str, files: Mapping[str, Message], folder: Path) -> None:
    """All is fetched before anything is replaced. The model and then the report come last."""
    wanted = {
        place.removeprefix(COMPANIONS): file
        for place, file in files.items()
        if place not in (RECIPE, TRANSCRIPTS)
    }
    _check(folder, {name: file["hash"] for name, file in wanted.items()})
    check_not_submitted(connection, job, files, folder / main_file(files))
    missing = [name for name, file in wanted.items() if hash_of(folder / name) != file["hash"]]
    missing.sort(key=lambda name: (name == REPORT, name == main_file(files)))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".kiln-", dir=folder) as stage:
        for index, name in enumerate(missing):
            connection.download(wanted[name], Path(stage, str(index)))
        _set_aside([folder / name for name in _unchanged(folder) - set(wanted)])
        for index, name in enumerate(missing):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Path(stage, str(index)).replace(folder / name)
