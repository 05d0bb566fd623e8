"""Gathers a job's files. Each function returns local paths by their place within the job."""

import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from numpy.typing import ArrayLike, NDArray

from .connection import KilnError, Status, StrPath

Feed = Mapping[str, ArrayLike]
Samples = StrPath | NDArray[Any] | Feed | Sequence[Feed]


def _external_locations(message: Any) -> Iterator[str]:
    if isinstance(message, onnx.TensorProto):
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _external_locations(child)


def model_files(model: Path) -> dict[str, Path]:
    try:
        proto = onnx.load_model_from_string(model.read_bytes())
    except DecodeError as error:
        raise KilnError(Status.INPUT, f"{model} is not an ONNX model") from error
    files = {f"model/{model.name}": model}
    for location in map(PurePosixPath, _external_locations(proto)):
        if location.is_absolute() or ".." in location.parts:
            raise KilnError(Status.INPUT, f"{model} names '{location}', which is outside its folder")
        files[f"model/{location}"] = model.parent / location
    return files


def model_name(model: Path) -> str:
    """As the kiln command names it: after its file, or after its folder if that is model.onnx."""
    folder = model.parent.resolve()
    folder = folder.parent if folder.name == "onnx" else folder
    cached = re.search(r"/models--[^/]+?--([^/]+)/snapshots/[^/]+$", folder.as_posix())
    if cached and model.name == "model.onnx":
        return cached[1]
    return folder.name if model.name == "model.onnx" and folder.name else model.stem


def _save(feed: Feed, path: Path) -> None:
    """Not with np.savez, which takes an input called "file" for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in feed.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.asarray(value), allow_pickle=False)


def _is_sample_file(path: Path) -> bool:
    """Polygraphy's arrays are .npy files in base64. Other JSON, such as a configuration, has none."""
    if path.name.startswith(".") or path.is_dir():
        return False
    suffix = path.suffix.lower()
    return suffix in (".npz", ".npy") or (suffix == ".json" and b'"k05VTVBZ' in path.read_bytes())


def sample_files(samples: Samples, scratch: Path) -> tuple[str, dict[str, Path]]:
    """Also returns the place of the samples as a whole. Arrays are saved under `scratch`."""
    if isinstance(samples, np.ndarray):
        np.save(source := scratch / "samples.npy", samples, allow_pickle=False)
    elif isinstance(samples, Mapping):
        _save(samples, source := scratch / "samples.npz")
    elif isinstance(samples, Sequence) and not isinstance(samples, str):
        source = scratch
        for index, feed in enumerate(samples):
            if not isinstance(feed, Mapping):
                raise KilnError(Status.USAGE, "each of a list's samples must map input names to arrays")
            _save(feed, scratch / f"{index:06}.npz")
    else:
        source = Path(samples)

    if not source.is_dir():
        return f"samples/{source.name}", {f"samples/{source.name}": source}
    paths = sorted(source.glob("test_data_set_*/input_*.pb"))
    paths = paths or sorted(path for path in source.iterdir() if _is_sample_file(path))
    paths = paths or sorted(source.glob("input_*.pb"))
    if not paths:
        raise KilnError(
            Status.INPUT, "there are no samples: no .npz, .npy, test_data_set_N or Polygraphy's JSON"
        )
    return "samples", {f"samples/{path.relative_to(source).as_posix()}": path for path in paths}
