"""Compares each --target with its runtime's own quantiser, on that runtime: speed and error."""

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from support.graphs import load_feeds
from support.table import Table
from zoo import measures

from bench import conversions, machine, runners, timing, workloads
from bench.conversions import Conversion
from bench.workloads import Model

WORKLOADS = workloads.WORKLOADS | {"resnet-50": (workloads.RESNET_OF_64, workloads.WORKLOADS["resnet-50"][1])}

Loader = Callable[[Path, int], runners.Runner]


@dataclass(frozen=True)
class Target:
    peer: str
    loaders: dict[str, Loader]  # By what the table calls each. The first runs any shape.
    work: dict[str, float]  # Each workload's budget for Kiln, as a share of the peer's error.


# A budget bounds the error with 95% confidence, while the peer's figure is a mean. ResNet-50's error
# varies so much by image that its bound is half as much again. The table gives both real errors.
TARGETS = {
    "onnxruntime": Target(
        "ort-best",
        {"": runners.stock},
        dict.fromkeys(("bert-128", "bert-16", "minilm-128", "minilm-16"), 0.5),
    ),
    "openvino": Target(
        "openvino",
        {"": runners.openvino, ", fixed shape": runners.openvino_fixed},
        {"bert-128": 1, "resnet-50": 1.5},
    ),
}


def errors_of(model: Model, load: Loader, paths: list[Path], feeds: list[runners.Feed]) -> list[float]:
    want = [*map(runners.stock(model.path, 0).run, feeds)]
    return [measures.error(model.metric, [*map(load(path, 1).run, feeds)], want) for path in paths]


def convert(name: str, work: str, options: argparse.Namespace) -> tuple[Conversion, Conversion]:
    target, model = TARGETS[name], WORKLOADS[work][0]
    share = target.work.get(work, min(target.work.values()))
    peer = conversions.with_peer(target.peer, model)
    record = peer.folder / f"error-{model.metric or 'l2'}.json"
    if not record.exists():
        feeds = load_feeds(peer.folder.parent / "samples")
        record.write_text(json.dumps(errors_of(model, target.loaders[""], [peer.output], feeds)[0]))
    budget = ["--max-error", f"{share * json.loads(record.read_text()):.3g}"]
    ours = conversions.with_kiln(model, budget, f"kiln-{name}", options.reconvert, options.keep_files)
    return peer, ours


def measure(name: str, work: str, paths: list[Path], options: argparse.Namespace, table: Table) -> None:
    model, feeds_of = WORKLOADS[work]
    loaders, feeds = TARGETS[name].loaders, feeds_of("fresh", options.error_samples)
    errors = [f"{error:.3g}" for error in errors_of(model, loaders[""], paths, feeds)]
    for manner, load in loaders.items():
        for threads in options.threads:
            both = {"peer": load(paths[0], threads), "kiln": load(paths[1], threads)}
            times_ms = timing.interleave(both, feeds[0], options.rounds)
            medians = (f"{np.median(each):.1f}" for each in times_ms.values())
            table.row(name + manner, work, threads, *medians, timing.speed_ratio(*times_ms.values()), *errors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--work", nargs="+", choices=WORKLOADS, help="by default each target's own")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--error-samples", type=int, default=8)
    parser.add_argument("--reconvert", action="store_true", help="search anew, even if a recipe is cached")
    parser.add_argument(
        "--keep-files", action="store_true", help="run a cached file even if Kiln was rebuilt"
    )
    parser.add_argument("--convert-only", action="store_true", help="fill the cache, for a quiet run later")
    options = parser.parse_args()

    print(machine.describe(), flush=True)
    jobs = [(name, work) for name in options.targets for work in options.work or TARGETS[name].work]
    converted = {(name, work): convert(name, work, options) for name, work in jobs}
    if failed := [each for pair in converted.values() for each in pair if each.cost.status]:
        sys.exit(f"a conversion gave no model; see {failed[0].folder / 'log'}")
    if options.convert_only:
        return 0
    figures = {"peer ms": 0, "Kiln ms": 0, "speed over the peer": 0, "peer's error": 0, "Kiln's error": 0}
    table = Table({"target": 21, "work": 10, "threads": 0} | figures)
    for (name, work), pair in converted.items():
        measure(name, work, [each.output for each in pair], options, table)
    print("\nA speed is the median of the rounds' ratios, with their quartiles. Error is relative L2.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
