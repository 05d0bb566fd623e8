"""The bundle's summary.md: what failed, the targets, the times, and where the time went."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass
class Step:
    name: str
    folder: str
    outcome: str
    seconds: float
    note: str
    figures: dict[str, Any]


def table(title: str, header: str, rows: Iterable[Iterable[object]]) -> str:
    lines = [f"| {' | '.join(str(cell).replace('|', '/') for cell in row)} |\n" for row in rows]
    rule = "|---" * (header.count("|") + 1)
    return f"## {title}\n\n| {header} |\n{rule}|\n{''.join(lines)}\n" if lines else ""


def ratios(figures: dict[str, dict[str, Any]]) -> Iterator[tuple[str, float, float]]:
    """Each target whose two sides were measured: its name, the ratio and the least that meets it."""

    def ms(step: str) -> dict[str, float]:
        return {label: value for label, value in figures.get(step, {}).items() if value > 0}

    for name in ("bert", "resnet"):
        ours, peer = ms(f"time {name} fp16"), ms(f"peer {name}")
        for label in (label for label in ours if label in peer):
            yield f"{name} fp16, {label}, over PyTorch", peer[label] / ours[label], 1
    half = ms("time bert fp16")
    for label in [label for label in half if label.startswith("full")][-1:]:
        narrow = [
            ms(f"time bert {each}")[label] for each in ("int8", "fp8") if label in ms(f"time bert {each}")
        ]
        if narrow:
            yield f"the better of int8 and fp8, {label}, over fp16", half[label] / min(narrow), 1.4
    if stack := figures.get("stack"):
        yield "stack_transpose_quant, over a copy", stack["stack_gb_s"] / stack["copy_gb_s"], 0.8


def render(steps: list[Step]) -> str:
    figures = {step.name: step.figures for step in steps}
    failed = [step for step in steps if step.outcome not in ("passed", "skipped")]
    text = f"# Kiln on a GPU: {len(failed)} of {len(steps)} steps failed\n\n"
    text += table("Failures", "step | outcome | why", ((s.folder, s.outcome, s.note) for s in failed))
    targets = (
        (work, f"{ratio:.2f}", least, "met" if ratio >= least else "MISSED")
        for work, ratio, least in ratios(figures)
    )
    text += table("Targets", "work | speed | target | ", targets)
    times = (
        (step.name, label, f"{ms:.2f}")
        for step in steps
        if step.name.startswith(("time", "peer"))
        for label, ms in step.figures.items()
        if ms > 0
    )
    text += table("Times, of results that match the reference", "step | case and batch | ms", times)
    text += table(
        "Steps", "step | outcome | s | note", ((s.folder, s.outcome, round(s.seconds), s.note) for s in steps)
    )
    for step in (step for step in steps if step.name.startswith("profile")):
        for label, rows in step.figures.items():
            longest = sorted(rows, key=lambda row: -row["ms"])
            cells = (
                (row["name"], row["path"], row["calls"], f"{row['ms']:.3f}" if row["ms"] else "")
                for row in longest
            )
            text += table(f"{step.name}, {label}", "kernel | path | calls | ms", cells)
    return text
