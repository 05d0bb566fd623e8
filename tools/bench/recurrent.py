"""Times int8 LSTMs and GRUs beside fp32 and ONNX Runtime's dynamic quantiser, which leaves a GRU alone."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from onnxruntime.quantization import QuantType, quantize_dynamic
from support import kiln
from support.graphs import Graph, random_feeds, save_model
from support.table import Table

from bench import machine, runners, timing

LAYERS = [("LSTM", 128, 1), ("LSTM", 256, 2), ("LSTM", 768, 1), ("GRU", 256, 2)]
STEPS, BATCHES = 32, (1, 16)


def build(cell: str, units: int, directions: int) -> Graph:
    g = Graph()
    columns = units * (4 if cell == "LSTM" else 3)
    weights = [g.weight(directions, columns, units, scale=units**-0.5) for _ in range(2)]
    bias = g.weight(directions, 2 * columns, scale=0.1)
    attributes = {"direction": "bidirectional" if directions == 2 else "forward", "hidden_size": units}
    attributes |= {"linear_before_reset": 1} if cell == "GRU" else {}
    states = g.op(cell, g.input("x", ["t", "n", units]), *weights, bias, **attributes)
    g.output(states, ["t", directions, "n", units], name="states")
    return g


def convert_all(g: Graph, folder: Path) -> dict[str, Path]:
    paths = {"fp32": save_model(g.model(), folder / "fp32.onnx"), "peer": folder / "peer.onnx"}
    quantize_dynamic(paths["fp32"], paths["peer"], weight_type=QuantType.QInt8)
    samples = random_feeds(g.model(), 32, t=8, n=1)
    goal = "speed" if g.nodes[0].op_type == "LSTM" else "size"  # The runtime has no GRU in int8.
    for target in ("kiln", "onnxruntime"):
        done = kiln.convert(folder, paths["fp32"], samples, "--goal", goal, "--target", target, name=target)
        if done.status:
            raise SystemExit(done.stdout + done.stderr)
        paths[target] = done.output
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=25)
    options = parser.parse_args()
    print(machine.describe(), flush=True)
    speeds = dict.fromkeys(("kiln over fp32", "kiln over the peer", "onnxruntime over the peer"), 16)
    table = Table({"layer": 14, "threads": 0, "batch": 0} | speeds)
    for cell, units, directions in LAYERS:
        with tempfile.TemporaryDirectory() as folder:
            paths = convert_all(build(cell, units, directions), Path(folder))
            for threads in options.threads:
                loaded = {
                    name: (runners.provider if name == "kiln" else runners.stock)(path, threads)
                    for name, path in paths.items()
                }
                for batch in BATCHES:
                    feed = {"x": np.random.default_rng(0).standard_normal((STEPS, batch, units), np.float32)}
                    ms = timing.interleave(loaded, feed, options.rounds)
                    pairs = (("fp32", "kiln"), ("peer", "kiln"), ("peer", "onnxruntime"))
                    ratios = (timing.speed_ratio(ms[a], ms[b]) for a, b in pairs)
                    table.row(f"{cell} {directions} x {units}", threads, batch, *ratios)


if __name__ == "__main__":
    main()
