"""Each measure once more, in NumPy, with no near-tie excused. Arrays have a row for each input."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def relative_l2(want: Array, got: Array) -> float:
    return float(np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want.astype(np.float64)))


def changed(want: Array, got: Array) -> float:
    return float(np.mean(want != got))


def top_k(want: Array, got: Array, k: int = 1) -> float:
    kept = np.argsort(-got, axis=-1, kind="stable")[..., :k] == want.argmax(-1)[..., None]
    return float(1 - kept.any(-1).mean())


def cosine(want: Array, got: Array) -> float:
    a, b = want.astype(np.float64), got.astype(np.float64)
    return float(1 - np.mean((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)))


def kl(want: Array, got: Array) -> float:
    a, b = want.astype(np.float64), got.astype(np.float64)
    log_p, log_q = (each - np.logaddexp.reduce(each, -1, keepdims=True) for each in (a, b))
    return float((np.exp(log_p) * (log_p - log_q)).sum(-1).mean())


def order(want: Array, got: Array) -> float:
    ahead, still = (each[:, :, None] > each[:, None, :] for each in (want, got))
    return float((ahead & ~still).sum() / ahead.sum())


def iou(want: Array, got: Array) -> float:
    return float(((want > 0.5) != (got > 0.5)).sum() / ((want > 0.5) | (got > 0.5)).sum())


def root_mean_square(want: Array, got: Array) -> float:
    return float(np.sqrt(np.mean((got - want) ** 2)))


def accuracy_drop(want: Array, got: Array, labels: Array) -> float:
    return float(np.mean(want.argmax(-1) == labels) - np.mean(got.argmax(-1) == labels))


def ctc(want: Array, got: Array) -> float:
    def decode(scores: Array) -> list[list[int]]:
        return [[key for key, _ in groupby(line) if key] for line in scores.argmax(-1).tolist()]

    return float(np.mean([a != b for a, b in zip(decode(want), decode(got), strict=True)]))


def _overlaps(a: Array, b: Array) -> Array:
    sides = np.minimum(a[:, None, 2:4], b[None, :, 2:4]) - np.maximum(a[:, None, :2], b[None, :, :2])
    shared = sides.clip(0).prod(-1)
    areas = [(x[:, 2:4] - x[:, :2]).prod(-1) for x in (a, b)]
    return np.asarray(shared / (areas[0][:, None] + areas[1] - shared) * (a[:, None, 4] == b[:, 4]))


def boxes(want: Sequence[Array], got: Sequence[Array]) -> float:
    """1 - F1. Each image is an array of rows: two corners and a class."""
    matches = total = 0
    for a, b in zip(want, got, strict=True):
        total += len(a) + len(b)
        overlaps = _overlaps(a, b)
        while overlaps.size and overlaps.max() >= 0.5:
            i, j = np.unravel_index(overlaps.argmax(), overlaps.shape)
            overlaps[i], overlaps[:, j] = 0, 0
            matches += 1
    return 1 - 2 * matches / total
