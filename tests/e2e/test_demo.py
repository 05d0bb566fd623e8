"""The demo, the manual's Python, and a real pretrained model."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest
from support import graphs, kiln
from zoo import catalogue, check, hub

# The runtime would fall back to its own kernels without a word.
COUNT_CALLS = """
import ctypes, numpy
session.run(None, {"x": numpy.ones((2, 64), numpy.float32)})
print(ctypes.CDLL("/opt/kiln/lib/libkiln_cpu.so").kiln_provider_calls(b"QuantLinear"))
"""


def run_demo(folder, *arguments, **variables):
    command = [sys.executable, "-m", "zoo.demo", "--folder", folder, "--goal", "size", *arguments]
    environment = os.environ | {"PYTHONPATH": kiln.PYTHONPATH} | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads((folder / "report.json").read_text())["verdict"] == "verified"
    return done.stdout, kiln.stock_session(folder / "model.int8.onnx")


def test_without_the_hub_the_demo_says_so_and_generates_a_model(tmp_path):
    with socket.socket() as deaf:  # Bound but not listening, so connections are refused.
        deaf.bind(("127.0.0.1", 0))
        printed, session = run_demo(
            tmp_path,
            HF_ENDPOINT=f"http://127.0.0.1:{deaf.getsockname()[1]}",
            HF_HUB_CACHE=str(tmp_path / "hub"),
            KILN_ZOO=str(tmp_path / "zoo"),
        )
    assert "cannot fetch Xenova/all-MiniLM-L6-v2" in printed
    assert session.get_inputs()[0].shape == ["batch", "length", 256]
    assert not any((tmp_path / "zoo").iterdir())


def test_the_demo_takes_the_users_model(tmp_path):
    model = graphs.mlp()
    path = graphs.save_model(model, tmp_path / "my model.onnx")
    samples = graphs.save_feeds(graphs.random_feeds(model), tmp_path / "my samples")
    _, session = run_demo(tmp_path, "--model", path, "--samples", samples)
    assert session.get_inputs()[0].shape == ["batch", 64]


@pytest.mark.parametrize("page", ["guide.md", "providers.md"])
def test_the_manuals_python_runs_a_model_through_the_provider(tmp_path, page):
    blocks = re.findall(r"```python\n(.*?)```", (kiln.ROOT / "docs" / page).read_text(), re.DOTALL)
    (snippet,) = (block for block in blocks if "register_execution_provider_library" in block)

    model = graphs.mlp()
    result = kiln.convert(tmp_path, model, graphs.random_feeds(model), "--goal", "size")
    snippet = re.sub(r'"[^"]*\.onnx"', repr(str(result.output)), snippet)
    snippet = (snippet + COUNT_CALLS).replace("/opt/kiln", str(kiln.BUILD))
    done = subprocess.run([sys.executable, "-c", snippet], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "2\n", done.stderr


def test_minilm_is_verified_and_right_on_fresh_sentences(tmp_path):
    try:
        catalogue.fetch("minilm")
    except hub.Unreachable as error:
        pytest.skip(str(error))
    result = check.convert("minilm", "int8", 0.10, 32, tmp_path, "--goal", "size")
    assert result.verdict == "verified", result.stderr
    assert result.report["lowered"]["macs"] >= 0.5
    _, faults = check.judge("minilm", result, 0.10)
    assert not faults
