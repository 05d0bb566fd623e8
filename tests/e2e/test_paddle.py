"""Paddle models against Paddle's own outputs.

Put a virtual environment with paddlepaddle 3 and paddle2onnx, version 1 or 2, on the PATH.
"""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.kiln import ROOT, convert, relative_l2, stock_session

CONVERTER = shutil.which("paddle2onnx")
pytestmark = pytest.mark.skipif(not CONVERTER, reason="paddle2onnx is not installed")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paddle")
    python = Path(CONVERTER).with_name("python")
    subprocess.run([python, ROOT / "tests/support/paddle_export.py"], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def is_version_1():
    code = "from importlib.metadata import version; print(version('paddle2onnx'))"
    return subprocess.check_output([Path(CONVERTER).with_name("python"), "-c", code]).startswith(b"1.")


def convert_paddle(models, name, precision, folder):
    options = ("--precision", precision, "--goal", "size", "--threads", 1)
    return convert(folder, models / name, models / "samples.npz", *options)


def error_against_paddle(models, name, result):
    assert result.verdict == "verified", result.stderr
    truth = np.load(models / f"{name}.truth.npz")
    return relative_l2(stock_session(result.output).run(None, {"x": truth["x"]})[0], truth["y"])


@pytest.mark.parametrize(
    ("name", "precision", "budget"),
    [("current", "fp32", 1e-4), ("current", "int8", 0.05), ("legacy", "fp32", 1e-4)],
)
def test_a_float_model_gives_paddles_outputs(models, is_version_1, tmp_path, name, precision, budget):
    if is_version_1 and name == "current":
        pytest.skip("paddle2onnx 1 does not read Paddle 3's format")
    assert error_against_paddle(models, name, convert_paddle(models, name, precision, tmp_path)) < budget


def test_a_quantised_model_gives_paddles_outputs(models, is_version_1, tmp_path):
    result = convert_paddle(models, "quantised", "int8", tmp_path)
    if not is_version_1 and result.status == 2:
        assert "paddle2onnx<2" in result.stderr
        pytest.skip("paddle2onnx 2 does not translate int8 models, and Kiln says so")
    assert error_against_paddle(models, "quantised", result) < 0.05
