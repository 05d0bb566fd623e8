"""Generates a model of several gigabytes, and checks that it converts within twice its size in memory."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from support import cost, graphs
from support.kiln import KILN


def generate(folder, size_bytes, width):
    """A stack of residual layers, written a weight at a time."""
    g = graphs.Graph()
    x = g.input("x", ["batch", width])
    with open(folder / "weights.data", "wb") as data:
        while data.tell() < size_bytes:
            weight = onnx.TensorProto(name=g.fresh_name("weight"), dims=[width, width])
            weight.data_type, weight.data_location = weight.FLOAT, weight.EXTERNAL
            place = {"location": "weights.data", "offset": data.tell(), "length": 4 * width * width}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            g.initializers.append(weight)
            data.write(g.rng.standard_normal((width, width), np.float32) * np.float32(0.2 * width**-0.5))
            x = g.Add(x, g.MatMul(g.Relu(x), weight.name))
        written_bytes = data.tell()
    g.output(x, ["batch", width], name="y")
    model = g.model()
    graphs.save_model(model, folder / "model.onnx")
    graphs.save_feeds(graphs.random_feeds(model, 16, batch=1), folder / "samples")
    return written_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `kiln convert`.")
    parser.add_argument("--gigabytes", type=float, default=3)
    parser.add_argument("--width", type=int, default=4096)
    options, others = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        size_bytes = generate(folder, options.gigabytes * 1e9, options.width)
        command = [KILN, "convert", folder / "model.onnx", "--samples", folder / "samples", "--goal", "size"]
        command += ["-o", folder / "out.onnx", "--report", folder / "out.json", "--store", folder / "store"]
        taken = cost.measure([*command, *others], folder / "log")
        if taken.status != 0:
            sys.exit((folder / "log").read_text())
        verdict = json.loads((folder / "out.json").read_text())["verdict"]

    print(f"model:       {size_bytes / 1e9:.2f} GB, {verdict} in {taken.wall_s:.0f} s")
    print(
        f"peak memory: {taken.peak_bytes / 1e9:.2f} GB, {taken.peak_bytes / size_bytes:.2f} times the model"
    )
    print(f"             {taken.private_peak_bytes / 1e9:.2f} GB without mapped files")
    return int(taken.peak_bytes > 2 * size_bytes)


if __name__ == "__main__":
    sys.exit(main())
