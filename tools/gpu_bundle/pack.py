"""Packs what a GPU machine needs to test and time Kiln: programs, their libraries, and run.py.

The models travel without weights. run.py draws those there, so it needs no package but PyTorch.
"""

import json
import math
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import onnx
from support import graphs, kiln

LIMIT_BYTES = 60_000_000
SIZES = {
    "bert-large": {"layers": 24, "width": 1024, "heads": 16, "vocabulary": 30522, "length": 512},
    "bert-tiny": {"layers": 2, "width": 64, "heads": 2, "vocabulary": 100, "length": 32},
}


class WeightlessGraph(graphs.Graph):
    """Its weights lie in weights.bin, in the order of `self.weights`."""

    def __init__(self):
        super().__init__()
        self.weights, self.count = [], 0

    def weight(self, *shape, scale=None, name=None):
        tensor = onnx.TensorProto(
            name=self.fresh_name("weight"), data_type=onnx.TensorProto.FLOAT, dims=shape
        )
        tensor.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": "weights.bin", "offset": 4 * self.count, "length": 4 * math.prod(shape)}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.initializers.append(tensor)
        self.weights.append({"shape": shape, "scale": scale or shape[0] ** -0.5})
        self.count += math.prod(shape)
        return tensor.name

    def layer_norm(self, x, width):
        return self.LayerNormalization(x, np.ones(width, np.float32), self.weight(width, scale=0.1))


def write_bert(folder, layers, width, heads, vocabulary, length):
    """From token ids to the pooled output. `bert` in run.py is the same network."""
    g = WeightlessGraph()
    ids = g.input("ids", ["batch", "length"], np.int64)
    words = g.Gather(g.weight(vocabulary, width, scale=1), ids)
    positions = g.Slice(g.weight(length, width, scale=1), [0], g.Slice(g.Shape(ids), [1], [2]), [0])
    x = g.layer_norm(g.Add(words, positions), width)
    for _ in range(layers):
        x = g.layer_norm(g.Add(g.self_attention(x, width, heads), x), width)
        x = g.layer_norm(g.Add(g.linear(g.gelu(g.linear(x, width, 4 * width)), 4 * width, width), x), width)
    g.output(g.Tanh(g.linear(g.Gather(x, 0, axis=1), width, width)), ["batch", width], name="pooled")

    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(g.model().SerializeToString())
    layout = {"layers": layers, "heads": heads, "length": length, "weights": g.weights}
    (folder / "layout.json").write_text(json.dumps(layout))
    # Short samples, since the reference runs on the CPU.
    np.savez(folder / "samples.npz", ids=g.rng.integers(0, vocabulary, (16, 16)))


def environment_libraries(program):
    """Those that a bare machine lacks. The C library and CUDA's are the machine's own."""
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    found = (Path(path) for path in re.findall(r"=> (/\S+)", listing))
    return [path for path in found if path.resolve().is_relative_to(Path(sys.prefix).resolve())]


def fill(root):
    contents = {
        "bin": [kiln.KILN, kiln.BUILD / "tests" / "cuda_hardware", kiln.BUILD / "tests" / "bundle_timer"],
        "lib": [kiln.CPU_PROVIDER, kiln.BUILD / "lib" / "libkiln_cuda.so"],
        ".": [Path(__file__).with_name("run.py"), kiln.ROOT / "LICENSE"],
    }
    for program in contents["bin"] + contents["lib"]:
        contents["lib"] += environment_libraries(program)
    for folder, paths in contents.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for path in paths:
            shutil.copy(path, root / folder / path.name)
    for name, sizes in SIZES.items():
        write_bert(root / "models" / name, **sizes)


def main(archive):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch) / "kiln-cuda"
        fill(root)
        with tarfile.open(archive, "w:xz", preset=1) as tar:
            tar.add(root, root.name)
    size = archive.stat().st_size
    print(f"{archive}: {size / 1e6:.1f} MB")
    print(f"On the GPU machine: tar xf {archive.name} && python3 kiln-cuda/run.py")
    if size > LIMIT_BYTES:
        sys.exit(f"The bundle is over its limit of {LIMIT_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
