"""Samples as tensors: a folder with one .npz a sample."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from .checkpoint import Checkpoint
from .errors import Refusal, require
from .graph import Graph
from .samples import SampleLog

Feed = dict[str, Any]


def save_feed(feed: Mapping[str, Any], path: Path, mode: Literal["w", "a"] = "w") -> None:
    """Not with np.savez, which takes an input called "file" for its own argument, and stamps the time."""
    np = require("numpy", "writing samples")
    with zipfile.ZipFile(path, mode) as archive:
        for name, value in feed.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, np.asarray(value), allow_pickle=False)


def fit_feed(arrays: Mapping[str, Any], graph: Graph) -> Feed:
    """A model's only input takes the preprocessor's main array, whatever it is called."""
    main = [
        name for name in ("input_ids", "pixel_values", "input_values", "input_features") if name in arrays
    ]
    if len(graph.inputs) == 1 and main and not set(graph.inputs) & set(arrays):
        arrays = dict.fromkeys(graph.inputs, arrays[main[0]])
    if missing := [name for name in graph.inputs if name not in arrays]:
        raise Refusal(f"the model takes {', '.join(missing)}, but the samples give {', '.join(arrays)}")
    return {name: arrays[name].astype(dtype) for name, dtype in graph.inputs.items()}


def holds_tensors(path: Path) -> bool:
    return any(path.glob("[!.]*.npz")) if path.is_dir() else path.suffix.lower() == ".npz"


def choose_feeds(path: Path, graph: Graph, most: int) -> list[Feed]:
    """Evenly spread from the smallest to the largest."""
    np = require("numpy", "reading samples")

    def spread(count: int) -> list[int]:
        return sorted({round(step * (count - 1) / (most - 1)) for step in range(most)})

    files = sorted(path.glob("[!.]*.npz"), key=lambda each: (each.stat().st_size, each))
    feeds = []
    for file in [files[index] for index in spread(len(files))] if files else [path]:
        with np.load(file) as arrays:
            feeds.append(fit_feed(arrays, graph))
    if files:
        return feeds
    rows = spread(min(map(len, feeds[0].values())))
    return [{name: array[row : row + 1] for name, array in feeds[0].items()} for row in rows]


def add_labels(folder: Path, labels: list[str | None], checkpoint: Checkpoint, log: SampleLog) -> None:
    """Gives each sample its class, by the model's name for it or by its number; or gives none any."""
    classes = {str(number): number for number in range(checkpoint.class_count)}
    names = checkpoint.config.get("id2label") or dict(enumerate(checkpoint.config.get("label_names", ())))
    for number, name in names.items():
        classes |= {each.strip().casefold(): int(number) for each in (*str(name).split(","), str(name))}
    numbers = [classes[label.casefold()] for label in labels if label and label.casefold() in classes]
    if len(numbers) == len(labels):
        for path, number in zip(sorted(folder.iterdir()), numbers, strict=True):
            save_feed({"labels": [number]}, path, "a")
        log.labelled = len(numbers)
    elif any(labels):
        log.notes.append("The labels are not used, since some are missing or are not the model's classes.")
