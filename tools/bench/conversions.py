"""Converts a model with each tool, measures what that costs, and keeps the results for the next run."""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from support import cost, kiln
from support.graphs import load_feeds, save_feeds
from zoo import measures
from zoo.catalogue import CACHE

from bench import peers, runners, timing
from bench.workloads import Model

# Each is `kiln convert` with these options.
KILN_CONVERTERS: dict[str, tuple[str, ...]] = {
    "kiln": (),
    "kiln-onnxruntime": ("--target", "onnxruntime"),
    "kiln-openvino": ("--target", "openvino"),
}
CONVERTERS = ("ort-best", "ort-dynamic", "openvino", *KILN_CONVERTERS)

# The faster of these sets Kiln's budget. Each has a way to run any sample, and one to run fastest.
BUDGET_PEERS = {
    "ort-best": (runners.stock, runners.stock),
    "openvino": (runners.openvino, runners.openvino_fixed),
}


@dataclasses.dataclass
class Conversion:
    folder: Path
    output: Path
    cost: cost.Cost
    cached: bool

    @property
    def size_bytes(self):
        return sum(file.stat().st_size for file in self.folder.glob("model.*"))

    @property
    def report(self):
        path = self.folder / "report.json"
        return json.loads(path.read_text()) if path.exists() else None

    @property
    def outcome(self):
        if not (report := self.report):
            return f"no model; see {self.folder / 'log'}" if self.cost.status else "unchecked"
        if self.cost.status:
            return f"{report['verdict']}: {report['reason']}"
        return f"{report['verdict']}, {report['lowered']['macs']:.0%} of MACs lowered"


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Several runs may share a cache."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / f".{folder.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _cached(output: Path) -> Conversion | None:
    record = output.parent / "cost.json"
    if not record.exists():
        return None
    return Conversion(output.parent, output, cost.Cost(**json.loads(record.read_text())), cached=True)


def _convert(command: Sequence[object], output: Path) -> Conversion:
    folder = output.parent
    print(f"converting into {folder}", file=sys.stderr, flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    taken = cost.measure(command, folder / "log")
    shutil.rmtree(folder / "store", ignore_errors=True)
    if taken.status == 0:
        (folder / "cost.json").write_text(json.dumps(dataclasses.asdict(taken)))
    return Conversion(folder, output, taken, cached=False)


def _samples(model: Model) -> Path:
    folder = CACHE / "bench" / model.label / "samples"
    with _locked(folder):
        if not folder.exists():
            unfinished = folder.with_name(".samples")
            save_feeds(model.feeds("samples", model.sample_count), unfinished).rename(folder)
    return folder


def with_peer(peer: str, model: Model, again: bool = False) -> Conversion:
    samples = _samples(model)
    folder = samples.parent / f"{peer}-{_digest(peers.settings(peer, model))}"
    output = folder / ("model.xml" if peer == "openvino" else "model.onnx")
    command = [sys.executable, "-m", "bench.peers", peer, model.label, samples, output]
    with _locked(folder):
        return (not again and _cached(output)) or _convert(command, output)


def _try_peers(model: Model, converted: dict[str, Conversion]) -> dict[str, dict[str, float]]:
    feeds = load_feeds(_samples(model))
    want = [*map(runners.stock(model.path, 1).run, feeds)]
    loaded = {peer: load(converted[peer].output, 1) for peer, (load, _) in BUDGET_PEERS.items()}
    errors = {peer: measures.error(model.metric, [*map(r.run, feeds)], want) for peer, r in loaded.items()}
    loaded = {peer: load(converted[peer].output, 1) for peer, (_, load) in BUDGET_PEERS.items()}
    times_ms = timing.interleave(loaded, feeds[0], rounds=5)
    return {peer: {"error": errors[peer], "ms": times_ms[peer].min()} for peer in BUDGET_PEERS}


def error_of_faster_peer(model: Model) -> float:
    """On the samples that every tool is given."""
    converted = {peer: with_peer(peer, model) for peer in BUDGET_PEERS}
    for peer, each in converted.items():
        if each.cost.status:
            sys.exit(f"{peer}, which sets Kiln's budget, gave no model; see {each.folder / 'log'}")
    key = _digest(model.metric, [each.folder.name for each in converted.values()])
    record = _samples(model).parent / f"peers-{key}.json"
    with _locked(record):
        if not record.exists():
            record.write_text(json.dumps(_try_peers(model, converted)))
    return float(min(json.loads(record.read_text()).values(), key=lambda peer: peer["ms"])["error"])


def _kiln_command(model: Model, options: Sequence[object], folder: Path) -> list[object]:
    command = [kiln.KILN, "convert", model.path, "--samples", _samples(model), *options]
    command += ["-o", folder / "model.onnx", "--report", folder / "report.json", "--store", folder / "store"]
    return [*command, "--allow-unproven"]  # Every converter gets the same few samples.


def _replay(model: Model, searched: Conversion) -> bool:
    """Writes the model anew from its recipe. The cost stays that of the search."""
    folder = searched.folder / "replay"
    command = _kiln_command(model, ["--recipe", searched.folder / "recipe.json"], folder)
    if _convert(command, folder / "model.onnx").cost.status:
        return False
    for file in folder.glob("model.*"):
        file.replace(searched.folder / file.name)
    return True


def with_kiln(
    model: Model,
    options: Sequence[object],
    converter: str = "kiln",
    again: bool = False,
    keeps_file: bool = False,
) -> Conversion:
    """A rebuilt Kiln replays the cached recipe, unless `keeps_file`. Only `again` forces a new search."""
    options = [*KILN_CONVERTERS[converter], *map(str, options)]
    folder = _samples(model).parent / f"{converter}-{_digest(options)}"
    output, stamp = folder / "model.onnx", folder / "build"
    build = hashlib.sha256(kiln.KILN.read_bytes()).hexdigest()
    with _locked(folder):
        found = None if again else _cached(output)
        if found and (keeps_file or stamp.read_text() == build):
            return found
        if not (found and _replay(model, found)):
            command = _kiln_command(model, [*options, "--save-recipe", folder / "recipe.json"], folder)
            found = _convert(command, output)
        stamp.write_text(build)
        return found
