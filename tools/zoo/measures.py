"""The zoo's task measures, written apart from Kiln's own. None of them excuses a near-tie."""

import itertools

import numpy as np
from support.kiln import worst_error


def _rows(outputs):
    """Of the first output."""
    return [row for each in outputs for row in each[0]]


def _top1(got, want):
    return np.mean([a.argmax(-1) != b.argmax(-1) for a, b in zip(_rows(got), _rows(want), strict=True)])


def _decode(line):
    return [symbol for symbol, _ in itertools.groupby(line.argmax(-1)) if symbol]


def _ctc(got, want):
    return np.mean([_decode(a) != _decode(b) for a, b in zip(_rows(got), _rows(want), strict=True)])


def _iou(got, want, threshold):
    a, b = (np.concatenate([row.ravel() for row in _rows(each)]) > float(threshold) for each in (got, want))
    return 1 - np.sum(a & b) / np.sum(a | b)


def error(metric, got, want):
    """`metric` is as --metric takes it, or None. The others have one list of outputs a sample."""
    name, *arguments = (metric or "l2").split(":")
    return float({"l2": worst_error, "top1": _top1, "ctc": _ctc, "iou": _iou}[name](got, want, *arguments))
