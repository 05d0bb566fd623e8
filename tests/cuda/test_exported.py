"""PyTorch's own exports keep their activations on the emulated GPU, before and after conversion."""

import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support import graphs, kiln

PYTHON = Path(sys.prefix).with_name("zoo") / "bin" / "python"
NAMES = ["bert-eager", "bert-sdpa", "bert-dynamo", "gpt2", "vit", "resnet"]

pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="it needs PyTorch: make setup-zoo")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    environment = os.environ | {"PYTHONPATH": kiln.PYTHONPATH, "HF_HUB_OFFLINE": "1"}
    subprocess.run(
        [PYTHON, Path(__file__).with_name("export_models.py"), folder], env=environment, check=True
    )
    return folder


def expect_on_device(gpu, path, samples, tolerance):
    stock = kiln.stock_session(path)
    for feed in graphs.load_feeds(samples, 2):
        assert kiln.relative_l2(gpu.run_on_device(path, feed), stock.run(None, feed)) < tolerance
        assert gpu.last_run()["slow_paths"] == []


def count_kernels(graph):
    """A layer whose weight is only stored narrow runs as its body."""
    stored = {tensor.name for tensor in graph.initializer}
    fused = [node for node in graph.node if node.domain == "ai.kiln"]
    return sum(not node.op_type.startswith("Linear") or node.input[1] in stored for node in fused)


@pytest.mark.parametrize("name", NAMES)
def test_as_exported(gpu, exported, name):
    expect_on_device(gpu, exported / name / "model.onnx", exported / name / "samples", 1e-5)


# Against the same file on the stock runtime, which does not round fp16. That can tip a code.
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 3e-3), ("int8", 1e-2), ("fp8", 3e-2)]
)
@pytest.mark.parametrize("name", NAMES)
def test_as_converted(gpu, exported, tmp_path, name, precision, tolerance):
    samples = exported / name / "samples"
    options = ("--precision", precision, "--device", "cpu", "--threads", 1)
    options += () if precision == "fp32" else ("--activations", "fp16")
    options += ("--goal", "size", "--max-error", 0.5)
    done = kiln.convert(tmp_path, exported / name / "model.onnx", samples, *options)
    assert done.verdict == "verified", done.stderr
    assert ("Attention" in done.report["ops"]) == (name != "resnet")
    calls = gpu.fused_calls()
    expect_on_device(gpu, done.output, samples, tolerance)
    assert gpu.fused_calls() - calls == 2 * 3 * count_kernels(onnx.load(done.output).graph) > 0
