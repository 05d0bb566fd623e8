"""Opens ONNX Runtime sessions that run Kiln's kernels."""

import functools
import os
import shutil
from pathlib import Path
from typing import Any

from .connection import KilnError, Status, StrPath


def _find_library(device: str) -> Path:
    folder, command = os.environ.get("KILN_PROVIDER_DIR"), shutil.which("kiln")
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

    def find() -> list[Any]:
        names = ((each, each.ep_name.lower()) for each in ort.get_ep_devices())
        return [each for each, name in names if "kiln" in name and device in name]

    if not find():
        ort.register_execution_provider_library(f"Kiln{device.upper()}", str(_find_library(device)))
    if not find():
        raise KilnError(Status.UNAVAILABLE, f"Kiln's provider finds no {device} device")
    return find()[:1]


def open_session(model: StrPath, device: str = "cpu", threads: int = 0) -> Any:
    """An `onnxruntime.InferenceSession` with Kiln's provider for "cpu" or "cuda"."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_provider_for_devices(_provider_devices(device), {})
    return ort.InferenceSession(os.fspath(model), options)
