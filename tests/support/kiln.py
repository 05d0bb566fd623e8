"""Runs the kiln command and its models the way a user does."""

import functools
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from support.graphs import save_feeds, save_model

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("KILN_BUILD_DIR", ROOT / "build")).resolve()
KILN = BUILD / "bin" / "kiln"
PYTHONPATH = f"{ROOT / 'tools'}:{ROOT / 'tests'}"  # For a tool that a test starts.
CPU_PROVIDER = BUILD / "lib" / "libkiln_cpu.so"


def run(*arguments, timeout=300, **options):
    """Runs `kiln ARGUMENTS` and captures its output as text."""
    command = [str(word) for word in (KILN, *arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


@dataclass
class Conversion:
    status: int
    stdout: str
    stderr: str
    report: dict | None  # None if no report was written.
    output: Path  # Exists only if a model was handed out.

    @property
    def verdict(self):
        return self.report["verdict"] if self.report else None

    @property
    def error(self):
        """The largest relative L2 among the report's outputs."""
        return max(output["rel_l2"] for output in self.report["outputs"])


def convert(folder, model, samples=None, *options, name="converted", timeout=300):
    """Runs `kiln convert` with its files and its store in `folder`.

    `model` is a path or a ModelProto; `samples` is a path, a list of feeds, or None, which allows an
    unproven result. Conversions that share a folder share a store, and need different names.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(model, onnx.ModelProto):
        model = save_model(model, folder / f"{name}-input" / "model.onnx")
    if isinstance(samples, list):
        samples = save_feeds(samples, folder / f"{name}-input" / "samples")
    options = ("--allow-unproven", *options) if samples is None else ("--samples", samples, *options)

    output, report = folder / f"{name}.onnx", folder / f"{name}.json"
    files = ("-o", output, "--report", report, "--store", folder / "store")
    done = run("convert", model, *options, *files, timeout=timeout)
    parsed = json.loads(report.read_text()) if report.exists() else None
    return Conversion(done.returncode, done.stdout, done.stderr, parsed, output)


def session_options(threads=1):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return options


def _source(model):
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)


def stock_session(model, options=None):
    """ONNX Runtime with nothing of Kiln's. `model` is a path or a ModelProto."""
    return ort.InferenceSession(_source(model), options or session_options(), ["CPUExecutionProvider"])


@functools.cache
def _provider_devices():
    ort.register_execution_provider_library("KilnCPU", str(CPU_PROVIDER))
    devices = [device for device in ort.get_ep_devices() if "Kiln" in device.ep_name]
    assert devices, f"{CPU_PROVIDER} offers no device"
    return devices


def provider_session(model, options=None):
    """ONNX Runtime with Kiln's CPU provider."""
    options = options or session_options()
    options.add_provider_for_devices(_provider_devices(), {})
    return ort.InferenceSession(_source(model), options)


def relative_l2(got, want):
    """|got - want| / |want|, for two arrays or two lists of arrays. NaN stays NaN."""
    if not isinstance(want, list):
        got, want = [got], [want]
    difference = norm = 0.0
    for a, b in zip(got, want, strict=True):
        assert np.shape(a) == np.shape(b), f"shape {np.shape(a)} should be {np.shape(b)}"
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
        difference += np.sum((a - b) ** 2)
        norm += np.sum(b**2)
    return float(np.sqrt(difference / max(norm, 1e-30)))


def worst_error(got, want):
    """The largest relative L2 of any output. Each argument has one list of outputs a sample."""
    pairs = zip(zip(*got, strict=True), zip(*want, strict=True), strict=True)
    return float(np.max([relative_l2(list(a), list(b)) for a, b in pairs]))


def session_error(session, reference, feeds):
    """`worst_error` between two sessions."""
    return worst_error(*([each.run(None, feed) for feed in feeds] for each in (session, reference)))
