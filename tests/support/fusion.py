"""Repairs and fuses models as `--precision fp32` does, without a service or a verification."""

import collections
import subprocess
import tempfile
from pathlib import Path

import onnx
from support.kiln import BUILD


class FusionError(Exception):
    pass


class Fuser:
    """Calling it on a ModelProto or a path gives the fused ModelProto, and sets `notes`."""

    def __init__(self):
        self.notes = []
        self._folder = tempfile.TemporaryDirectory()
        self._driver = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._driver:
            self._driver.communicate()
        self._folder.cleanup()

    def __call__(self, model):
        source, target = (Path(self._folder.name) / name for name in ("in.onnx", "out.onnx"))
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, source)
        else:
            source = model
        if not self._driver:
            pipe = subprocess.PIPE
            self._driver = subprocess.Popen(
                BUILD / "tests" / "fuse_driver", stdin=pipe, stdout=pipe, text=True
            )
        print(source, target, sep="\t", file=self._driver.stdin, flush=True)
        self.notes = []
        while (line := self._driver.stdout.readline().strip()).startswith("note: "):
            self.notes.append(line.removeprefix("note: "))
        if not line:
            line, self._driver = f"the driver ended with status {self._driver.wait()}", None
        if line != "ok":
            raise FusionError(line)
        return onnx.load(target)


def count_ops(model):
    """The main graph's nodes by type, with fused ops under their family's name."""
    return collections.Counter(
        node.op_type.rsplit("_", 1)[0] if node.domain == "ai.kiln" else node.op_type
        for node in model.graph.node
    )
