"""What a fetched model may replace: the rule of clients/outputs.h.

The caller names the model's file, and no report is written, so two parts of it apply here: no input
is written over, and a name that a worker chose replaces nothing.
"""

import os
from collections.abc import Container, Iterable, Mapping
from pathlib import Path, PurePosixPath

from .connection import Connection, KilnError, Message, Status, describe

MODEL, REPORT, RECIPE = "model.onnx", "report.json", "recipe.json"
ENCODER, DECODER, TRANSCRIPTS = "encoder_model.onnx", "decoder_model_merged.onnx", "transcripts.json"
COMPANIONS = "folder/"


def main_file(names: Container[str]) -> str:
    """Among a result's files: the model, or the decoder of one that has several."""
    return DECODER if DECODER in names else MODEL


def check_one_file(path: Path, has_parts: bool) -> None:
    if has_parts:
        raise KilnError(
            Status.USAGE, f"the model is an encoder and a decoder, so {path} cannot hold it; name a folder"
        )


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    if path.exists() and not path.is_file():
        raise KilnError(Status.USAGE, f"cannot write '{path}': name a regular file")
    if path.exists() and any(path.samefile(each) for each in inputs):
        raise KilnError(Status.USAGE, f"{path} is an input of the job; write somewhere else")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise KilnError(Status.USAGE, f"cannot write in {path.parent}")


def hash_of(path: Path) -> str:
    return describe(path, "")["hash"] if path.is_file() else ""


def _missing_weights(files: Mapping[str, Message], path: Path) -> dict[Path, Message]:
    missing = {}
    for place, file in files.items():
        name = PurePosixPath(place).name
        if name in (MODEL, REPORT, RECIPE) or place.startswith(COMPANIONS):
            continue
        if not name or name.startswith("."):
            raise KilnError(Status.PROTOCOL, f"the job's results include a hidden file, '{place}'")
        beside = path.with_name(name)
        is_taken = os.path.lexists(beside)
        if beside == path or (is_taken and hash_of(beside) != file["hash"]):
            raise KilnError(
                Status.USAGE,
                f"the model comes with a file that would replace {beside}; write it to another folder",
            )
        if not is_taken:
            missing[beside] = file
    return missing


def check_not_submitted(connection: Connection, job: str, files: Mapping[str, Message], path: Path) -> None:
    there = hash_of(path)
    if there not in ("", files[main_file(files)]["hash"]) and connection.call("job", job=job, input=there)[
        0
    ].get("is_input"):
        raise KilnError(
            Status.USAGE, f"{path} is an input of the job, or a copy of one; write somewhere else"
        )


def save_model(connection: Connection, job: str, files: Mapping[str, Message], path: Path) -> None:
    """Writes the model, after any weights beside it."""
    check_one_file(path, DECODER in files)
    check_output(path)
    check_not_submitted(connection, job, files, path)
    for local, file in (_missing_weights(files, path) | {path: files[MODEL]}).items():
        connection.download(file, local)
