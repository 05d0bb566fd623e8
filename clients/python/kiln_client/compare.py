"""Two reports side by side: what `kiln compare --json` prints."""

import json
from pathlib import Path
from typing import Any

from .connection import KilnError, Message, Status, StrPath

VERIFIER_VERSION = 2
_SPEEDS = "so the speeds cannot be set against each other."
_ERRORS = "so the errors cannot be set against each other."

# The topic, where a side has the value, what a difference spoils, and how that is said. The first of a
# topic's rows that differs speaks for it.
_CONTRASTS: list[tuple[str, str, set[str], str]] = [
    (
        "samples",
        "hashes.samples",
        {"error", "speed"},
        "The samples differ, so neither the errors nor the speeds can be set against each other.",
    ),
    ("samples", "samples.held_out", {"error"}, f"The held-out samples differ, {_ERRORS}"),
    ("samples", "samples.seed", {"error"}, f"The held-out samples differ, {_ERRORS}"),
    ("measure", "measure", {"error"}, f"The measures differ, {_ERRORS}"),
    ("machine", "hardware.device", {"speed"}, f"The machines differ, {_SPEEDS}"),
    ("machine", "hardware.architecture", {"speed"}, f"The machines differ, {_SPEEDS}"),
    ("machine", "hardware.cores", {"speed"}, f"The machines differ, {_SPEEDS}"),
    ("machine", "hardware.threads", {"speed"}, f"The machines' numbers of threads differ, {_SPEEDS}"),
    ("runtime", "versions.onnxruntime", {"speed"}, f"The versions of ONNX Runtime differ, {_SPEEDS}"),
    ("runtime", "target", {"speed"}, f"The targets differ, {_SPEEDS}"),
    (
        "source",
        "hashes.graph",
        set(),
        "The sources' graphs differ. Each error and speed-up is against its own source.",
    ),
    (
        "source",
        "hashes.source",
        set(),
        "The sources differ. Each error is against its own source, so it does not say which model is"
        " the better.",
    ),
    ("verifier", "earlier_verifier", set(), "One verdict is the earlier verifier's, which asked for less."),
]

_FIGURES = {
    "target": "target.name",
    "source_bytes": "size.source_bytes",
    "converted_bytes": "size.converted_bytes",
    "speedup": "latency.speedup",
    "stock_speedup": "latency.stock_speedup",
    "converted_ms": "latency.converted_ms",
    "lowered_macs": "lowered.macs",
}
_COPIED = (
    "name",
    "verdict",
    "reason",
    "precision",
    "budget",
    "error",
    "hashes",
    "samples",
    "hardware",
    "versions",
)


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def names_a_file(operand: StrPath) -> bool:
    """A report that was set aside no longer ends in .json."""
    path = Path(operand)
    return (
        not isinstance(operand, str)
        or path.suffix.lower() == ".json"
        or (".json." in path.name and path.exists())
    )


def _read(path: StrPath) -> Message:
    try:
        report: Message = json.loads(Path(path).read_bytes())
    except ValueError:
        report = {}
    if not isinstance(_at(report, "verdict"), str):
        raise KilnError(Status.INPUT, f"{path} is not one of Kiln's reports")
    return report


def _describe(label: str, report: Message) -> Message:
    outputs = report.get("outputs") or []
    return {
        "label": label,
        **{key: report.get(key) for key in _COPIED},
        **{key: _at(report, path) for key, path in _FIGURES.items()},
        "earlier_verifier": report.get("verifier", 1) < VERIFIER_VERSION,
        "measure": ",".join(dict.fromkeys(filter(None, (each.get("measure") for each in outputs)))) or None,
        "rel_l2": max((each["rel_l2"] for each in outputs if each.get("rel_l2") is not None), default=None),
        "noisy": _at(report, "latency.noisy") is True,
        "job": None,
        "version": None,
    }


def _caveats(a: Message, b: Message) -> tuple[dict[str, str], set[str]]:
    messages: dict[str, str] = {}
    spoiled: set[str] = set()
    for topic, path, spoils, message in _CONTRASTS:
        left, right = _at(a, path), _at(b, path)
        if left is not None and right is not None and left != right:
            messages.setdefault(topic, message)
            spoiled |= spoils
    if a["noisy"] or b["noisy"]:
        messages["timing"] = f"A timing was noisy, {_SPEEDS}"
        spoiled.add("speed")
    return messages, spoiled


def _layers(report: Message) -> dict[str, Message]:
    return {
        layer.get("name", ""): {key: layer.get(key) for key in ("precision", "method", "error")}
        for layer in report.get("layers") or []
    }


def _are_alike(a: Message | None, b: Message | None) -> bool:
    return a is not None and b is not None and all(a[key] == b[key] for key in ("precision", "method"))


def compare(a: StrPath | Message, b: StrPath | Message) -> Message:
    """Takes reports, or their files. `Client.compare` also takes versions and jobs."""
    reports = [each if isinstance(each, dict) else _read(each) for each in (a, b)]
    labels = [side if isinstance(each, dict) else str(each) for side, each in (("a", a), ("b", b))]
    left, right = map(_describe, labels, reports)
    messages, spoiled = _caveats(left, right)
    first, second = map(_layers, reports)
    names = list(first | second)
    differing = [name for name in names if not _are_alike(first.get(name), second.get(name))]
    return {
        "schema": 1,
        "a": left,
        "b": right,
        "comparable": {
            aspect: aspect not in spoiled and left[key] is not None and right[key] is not None
            for aspect, key in (("error", "error"), ("speed", "speedup"))
        },
        "caveats": [{"topic": topic, "message": message} for topic, message in messages.items()],
        "layers": [{"name": name, "a": first.get(name), "b": second.get(name)} for name in differing],
        "layers_alike": len(names) - len(differing),
    }
