"""Gathers a job's files. They are given as local paths, by their place within the job."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from kiln_hf.errors import Refusal
from kiln_hf.feeds import save_feed
from kiln_hf.graph import read_graph
from kiln_hf.hub import SCHEME
from kiln_hf.prepare import Prepared, Request, names_a_checkpoint, prepare
from numpy.typing import ArrayLike, NDArray

from .connection import KilnError, Message, Status, StrPath, describe
from .options import follow_recipe
from .outputs import COMPANIONS

Feed = Mapping[str, ArrayLike]
Samples = StrPath | NDArray[Any] | Feed | Sequence[Feed]


def _run_front_end(request: Request) -> Prepared | None:
    """None for a local ONNX file with tensors, which needs no preparing."""
    flags = (request.task, request.columns, request.preprocessor)
    try:
        is_needed = request.source.startswith(SCHEME) or names_a_checkpoint(request.source)
        return prepare(request) if is_needed or flags != (None, None, None) else None
    except Refusal as refusal:
        raise KilnError(refusal.status, refusal.message) from None


def model_files(model: Path) -> dict[str, Path]:
    try:
        external = read_graph(model).external_files
    except Refusal as refusal:
        raise KilnError(refusal.status, refusal.message) from None
    return {f"model/{model.name}": model} | {f"model/{each}": model.parent / each for each in external}


def model_name(model: Path) -> str:
    """As the kiln command names it: after its file, or after its folder if that is model.onnx."""
    folder = model.parent.resolve()
    folder = folder.parent if folder.name == "onnx" else folder
    cached = re.search(r"/models--[^/]+?--([^/]+)/snapshots/[^/]+$", folder.as_posix())
    if cached and model.name == "model.onnx":
        return cached[1]
    return folder.name if model.name == "model.onnx" and folder.name else model.stem


def _is_sample_file(path: Path) -> bool:
    """Polygraphy's arrays are .npy files in base64. Other JSON, such as a configuration, has none."""
    if path.name.startswith(".") or path.is_dir():
        return False
    suffix = path.suffix.lower()
    return suffix in (".npz", ".npy") or (suffix == ".json" and b'"k05VTVBZ' in path.read_bytes())


def save_samples(samples: Samples, scratch: Path) -> Path:
    """Arrays are saved under `scratch`."""
    if isinstance(samples, np.ndarray):
        np.save(source := scratch / "samples.npy", samples, allow_pickle=False)
    elif isinstance(samples, Mapping):
        save_feed(samples, source := scratch / "samples.npz")
    elif isinstance(samples, Sequence) and not isinstance(samples, str):
        (source := scratch / "feeds").mkdir()
        for index, feed in enumerate(samples):
            if not isinstance(feed, Mapping):
                raise KilnError(Status.USAGE, "each of a list's samples must map input names to arrays")
            save_feed(feed, source / f"{index:06}.npz")
    else:
        source = Path(samples)
    return source


def sample_files(source: Path) -> tuple[str, dict[str, Path]]:
    """Also returns the place of the samples as a whole."""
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


def gather(
    request: Request, options: dict[str, str], name: str | None, recipe: Path | None
) -> tuple[Message, dict[str, Path], list[Path]]:
    """A job's spec, its files, and all that was read to make them."""
    prepared = _run_front_end(request)
    job = prepared or Prepared(Path(request.source), request.samples)
    files = model_files(job.model)
    spec: Message = {
        "name": name or job.name or model_name(job.model),
        "model": f"model/{job.model.name}",
        "options": options | job.options if recipe is None else follow_recipe(options, recipe),
    }
    if job.encoder is not None:
        spec["encoder"] = f"model/{job.encoder.name}"
        files |= model_files(job.encoder)
    if job.generation is not None:
        spec["generation"] = "generation/generation.json"
        files[spec["generation"]] = job.generation
    if recipe is not None:
        spec["recipe"] = "recipe/recipe.json"
        files[spec["recipe"]] = recipe
    if job.samples is not None:
        spec["samples"], more = sample_files(job.samples)
        files |= more
    if prepared:
        spec["about"] = "about/about.json"
        files[spec["about"]] = job.save_about(request.scratch)
        files |= {COMPANIONS + place: local for place, local in job.companions.items()}
    spec["files"] = [describe(local, place) for place, local in files.items()]
    return spec, files, [*files.values(), *filter(Path.exists, job.inputs)]
