"""Feeds of other batch sizes and lengths, made from a model's fresh samples apart from Kiln's probes."""

from collections.abc import Callable, Iterator

import numpy as np
import onnxruntime as ort
from support.kiln import worst_error

Feed = dict[str, np.ndarray]
Axes = dict[str, list[int]]

FEEDS_FOR_EACH_SIZE = 8


def _open_axes(session: ort.InferenceSession, feed: Feed) -> tuple[Axes, Axes]:
    """Each input's batch axis, and its lengths or sides. Channels are too few to count as a side."""
    batch: Axes = {}
    lengths: Axes = {}
    for port in session.get_inputs():
        free = [axis for axis, size in enumerate(port.shape) if not isinstance(size, int)]
        batch[port.name] = free[:1] if free and free[0] < 2 else []
        is_channel = [feed[port.name].ndim == 4 and size == 3 for size in feed[port.name].shape]
        lengths[port.name] = [a for a in free if a not in batch[port.name] and not is_channel[a]]
    return batch, lengths


def _resize(array: np.ndarray, axes: list[int], size_of: Callable[[int, int], int]) -> np.ndarray:
    """Cuts or repeats each axis, and keeps its last step: a text ends with its delimiter."""
    for axis in axes:
        was = array.shape[axis]
        if was:
            steps = np.arange(max(size_of(axis, was), 1)) % max(was - 1, 1)
            steps[-1] = was - 1
            array = array.take(steps, axis)
    return array


def _scaled(feed: Feed, lengths: Axes, factor: float) -> Feed:
    return {name: _resize(a, lengths[name], lambda _, was: int(was * factor)) for name, a in feed.items()}


def _stack(arrays: list[np.ndarray], batch: list[int], lengths: list[int]) -> np.ndarray:
    if not batch:
        return arrays[0]
    cut = [_resize(a, lengths, lambda axis, _: min(b.shape[axis] for b in arrays)) for a in arrays]
    return np.concatenate(cut, batch[0])


def _variants(session: ort.InferenceSession, feeds: list[Feed]) -> Iterator[tuple[str, list[Feed]]]:
    batch, lengths = _open_axes(session, feeds[0])
    for count in (2, 8) if any(batch.values()) else ():
        groups = [feeds[i : i + count] for i in range(0, 2 * FEEDS_FOR_EACH_SIZE, count)]
        stacked = []
        for group in filter(None, groups):
            try:
                stacked.append({n: _stack([f[n] for f in group], batch[n], lengths[n]) for n in group[0]})
            except ValueError:  # A prompt and a cached step share no batch.
                continue
        yield f"batches of {count}", stacked
    has_sides = any(len(axes) > 1 for axes in lengths.values())
    for factor in (0.5, 2 if has_sides else 4) if any(lengths.values()) else ():
        yield f"{factor}x the length", [_scaled(f, lengths, factor) for f in feeds[:FEEDS_FOR_EACH_SIZE]]


def errors(
    reference: ort.InferenceSession, sessions: list[ort.InferenceSession], feeds: list[Feed]
) -> dict[str, float]:
    """The worst session's relative L2 at each other size. Feeds that the original refuses are left out."""
    found = {}
    for label, variants in _variants(reference, feeds):
        accepted, want = [], []
        for feed in variants:
            try:
                want.append(reference.run(None, feed))
                accepted.append(feed)
            except Exception:  # ONNX Runtime's errors have no narrower base class.
                continue
        if accepted:
            got = ([session.run(None, feed) for feed in accepted] for session in sessions)
            found[label] = float(np.max([worst_error(outputs, want) for outputs in got]))
    return found
