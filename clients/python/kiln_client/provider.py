"""Opens ONNX Runtime sessions that run Kiln's kernels."""

import functools
import importlib.util
import os
import shutil
from pathlib import Path
from typing import Any

from .connection import KilnError, Status, StrPath
from .outputs import DECODER

OLDEST_RUNTIME = (1, 24)


def library_path(device: str = "cpu") -> Path:
    """The provider's library: in $KILN_PROVIDER_DIR, in this wheel, or beside the kiln on the PATH."""
    folder, command = os.environ.get("KILN_PROVIDER_DIR"), shutil.which("kiln")
    if not folder and (wheel := importlib.util.find_spec("kiln_onnx")) and wheel.origin:
        folder = str(Path(wheel.origin).with_name("lib"))
    if not folder and command:
        folder = str(Path(command).resolve().parents[1] / "lib")
    library = Path(folder or "", f"libkiln_{device}.so")
    if not folder or not library.exists():
        raise KilnError(
            Status.UNAVAILABLE, f"cannot find {library.name}; put kiln on the PATH or set KILN_PROVIDER_DIR"
        )
    return library.absolute()  # ONNX Runtime takes a relative path from its own folder.


@functools.cache
def _provider_devices(device: str) -> list[Any]:
    import onnxruntime as ort

    if tuple(map(int, ort.__version__.split(".")[:2])) < OLDEST_RUNTIME:
        raise KilnError(
            Status.UNAVAILABLE,
            f"Kiln's provider needs onnxruntime 1.24 or later, not {ort.__version__}; upgrade it, or open "
            "the model with a plain InferenceSession",
        )

    def find() -> list[Any]:
        names = ((each, each.ep_name.lower()) for each in ort.get_ep_devices())
        return [each for each, name in names if "kiln" in name and device in name]

    if not find():
        ort.register_execution_provider_library(f"Kiln{device.upper()}", str(library_path(device)))
    if not find():
        raise KilnError(Status.UNAVAILABLE, f"Kiln's provider finds no {device} device")
    return find()[:1]


def session_options(device: str = "cpu", threads: int = 0) -> Any:
    """`onnxruntime.SessionOptions` with Kiln's provider. A list of `providers` beside them overrides it."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_provider_for_devices(_provider_devices(device), {})
    return options


def open_session(model: StrPath, device: str = "cpu", threads: int = 0) -> Any:
    """An `onnxruntime.InferenceSession` with Kiln's provider for "cpu" or "cuda", on a file or a folder."""
    import onnxruntime as ort

    if Path(model, DECODER).is_file():
        raise KilnError(Status.USAGE, f"{model} holds an encoder and a decoder; name a file, or use load")
    path = Path(model, "model.onnx") if Path(model).is_dir() else model
    return ort.InferenceSession(os.fspath(path), session_options(device, threads))
