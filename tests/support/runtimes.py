"""Runs a model on the other runtimes that `make test` installs, each in a process of its own."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

FOLDER = Path(os.environ.get("KILN_TEST_RUNTIMES", Path(sys.prefix).parent / "runtimes"))

ONNXRUNTIME = """
import onnxruntime
session = onnxruntime.InferenceSession(model)
answer = [session.run(None, feed)[0] for feed in feeds], onnxruntime.__version__
"""

# Without its converter, which is slow to import.
OPENVINO = """
sys.modules["openvino.tools.ovc"] = None
import openvino
compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
layers = [op.get_rt_info() for op in compiled.get_runtime_model().get_ordered_ops()]
kinds = [(info["layerType"].astype(str), info["runtimePrecision"].astype(str)) for info in layers]
answer = [compiled(feed)[0] for feed in feeds], kinds
"""

# Arrays travel as lists, since the runtimes have different versions of NumPy.
FRAME = """
import pickle, sys, numpy
model, feeds = pickle.load(sys.stdin.buffer)
feeds = [{name: numpy.array(*given) for name, given in feed.items()} for feed in feeds]
%s
pickle.dump(([output.tolist() for output in answer[0]], answer[1]), sys.stdout.buffer)
"""


def home(name):
    assert (FOLDER / name).is_dir(), f"{FOLDER / name} is missing; `make test` installs it"
    return FOLDER / name


def run(name, model, feeds):
    """The first output for each feed; and ONNX Runtime's version, or OpenVINO's layers and their types."""
    lists = [{key: (array.tolist(), array.dtype.name) for key, array in feed.items()} for feed in feeds]
    done = subprocess.run(
        [sys.executable, "-c", FRAME % (OPENVINO if name == "openvino" else ONNXRUNTIME)],
        input=pickle.dumps((str(model), lists)),
        env=os.environ | {"PYTHONPATH": str(home(name))},
        capture_output=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)
