"""Converts a model with each tool, measures what that costs, and keeps the results for the next run."""

import dataclasses
import hashlib
import json
import shutil
import sys
from pathlib import Path

from support import cost, kiln
from support.graphs import load_feeds, save_feeds
from zoo.catalogue import CACHE

CONVERTERS = ("ort-best", "ort-dynamic", "openvino", "kiln")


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


def _fingerprint(command, files):
    digest = hashlib.sha256(" ".join(map(str, command)).encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _convert(command, output, key, again):
    """Runs `command` unless it has already run under the same key."""
    folder = output.parent
    record = folder / "cost.json"
    if record.exists() and not again:
        saved = json.loads(record.read_text())
        if saved["key"] == key:
            return Conversion(folder, output, cost.Cost(**saved["cost"]), cached=True)

    print(f"converting into {folder}", file=sys.stderr, flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    taken = cost.measure(command, folder / "log")
    shutil.rmtree(folder / "store", ignore_errors=True)
    record.write_text(json.dumps({"key": key, "cost": dataclasses.asdict(taken)}))
    return Conversion(folder, output, taken, cached=False)


def _samples(model):
    folder = CACHE / "bench" / model.label / "samples"
    return save_feeds(model.feeds("samples", model.sample_count), folder)


def with_peer(peer, model, again=False):
    samples = _samples(model)
    output = samples.parent / peer / ("model.xml" if peer == "openvino" else "model.onnx")
    command = [sys.executable, "-m", "bench.peers", peer, model.label, samples, output]
    # The environment's file pins the peers' versions.
    key = _fingerprint([peer], [Path(__file__).with_name("peers.py"), kiln.ROOT / "environment-zoo.yml"])
    return _convert(command, output, key, again)


def error_on_samples(model, conversion):
    """The error of an ONNX conversion on the samples that every tool is given."""
    record = conversion.folder / "error.json"
    if not record.exists():
        sessions = map(kiln.stock_session, (conversion.output, model.path))
        record.write_text(json.dumps(kiln.session_error(*sessions, load_feeds(_samples(model)))))
    return json.loads(record.read_text())


def with_kiln(model, options, again=False):
    samples = _samples(model)
    folder = samples.parent / "kiln"
    command = [kiln.KILN, "convert", model.path, "--samples", samples, *options, "-o", folder / "model.onnx"]
    command += ["--report", folder / "report.json", "--store", folder / "store"]
    command += ["--allow-unproven"]  # Every converter gets the same few samples; the tables give the verdict.
    key = _fingerprint(options, [kiln.KILN, kiln.CPU_PROVIDER])
    return _convert(command, folder / "model.onnx", key, again)
