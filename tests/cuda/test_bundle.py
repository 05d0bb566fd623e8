"""The GPU bundle, rehearsed on the emulator with tiny models."""

import json
import os
import re
import subprocess
import sys

import pytest
from gpu_bundle import pack
from support import kiln

TESTS = kiln.BUILD / "tests"
ZOO_PYTHON = kiln.ROOT / ".deps" / "zoo" / "bin" / "python"


@pytest.fixture
def bundle(tmp_path):
    root = tmp_path / "kiln-cuda"
    pack.fill(root, list((TESTS / "emulated").iterdir()), [kiln.CPU_PROVIDER], is_tiny=True)
    (root / "lib" / "libkiln_cuda.so").symlink_to(TESTS / "libkiln_cuda_emulated.so")
    script(root / "bin" / "cuda_hardware", f"exec {TESTS / 'cuda_hardware_emulated'} check 1")
    return root


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def sabotage(root, program, text):
    """Has `text` run in the program's place, with the program as $real."""
    real = (root / "bin" / program).rename(root / "bin" / f"real-{program}")
    script(root / "bin" / program, f"real={real}\n{text}")


def rehearse(root, *steps, patience=10):
    results = root.parent / "results"
    command = [sys.executable, root / "run.py", results, "--patience", str(patience), "--only", *steps]
    environment = os.environ | {"PATH": f"{root / 'bin'}:{os.environ['PATH']}"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    summary = (results / "summary.md").read_text()
    rows = re.findall(r"^\| \d\d-(\S+) \| ([^|]+) \| \d+ \| (.*) \|$", summary, re.MULTILINE)
    return done.returncode, {name: (outcome, note) for name, outcome, note in rows}, summary, results


def test_every_workload_is_converted_checked_and_profiled_but_not_timed(bundle):
    steps = ["doctor", "kernels", "prepare bert", "convert bert fp16 int8 fp8", "time bert int8"]
    steps += ["profile bert int8", "prepare resnet", "convert resnet fp16 int8", "time resnet fp16"]
    steps += ["prepare decoder", "convert decoder fp16 int8", "time decoder int8", "time bert fp32"]
    status, rows, summary, results = rehearse(bundle, *steps)
    assert status == 0 and [outcome for outcome, _ in rows.values()] == ["passed"] * len(steps), summary
    assert "padded 4" in rows["time-bert-int8"][1] and "step 4" in rows["time-decoder-int8"][1]
    assert re.search(r"\| GEMM int8>int32 \S+ \| cuBLASLt algorithm .* \| 1 \|  \|", summary)
    assert "| epilogue+norm+quantise | kernel |" in summary
    assert "## Times" not in summary and "## Targets" not in summary

    report = json.loads(next(results.glob("*-convert-bert-*/fp8-report.json")).read_text())
    assert report["placement"]["host_ops"] == {} and report["latency"]["speedup"] is None


def test_it_goes_on_past_failures_and_names_each(bundle):
    script(bundle / "bin" / "cuda_hardware", "yes noise | head -c 3000000; kill -SEGV $$")
    script(bundle / "bin" / "compute-sanitizer", 'echo "Invalid __global__ read, by $2"; exit 1')
    sabotage(bundle, "kiln", 'case "$*" in worker*int8*) exit 9;; esac; exec $real "$@"')
    wrong = '$real "$@" || exit; case "$*" in time*fp8*) head -c 64 /dev/zero 1<>"$5.0";; esac'
    sabotage(bundle, "bundle_timer", wrong)
    steps = ["kernels", "prepare bert", "convert bert fp16 int8 fp8", "sanitize memcheck"]
    status, rows, summary, results = rehearse(
        bundle, *steps, *(f"time bert {p}" for p in ("fp16", "int8", "fp8"))
    )

    assert status == 1 and summary.startswith("# Kiln on a GPU: 4 of 7 steps failed"), summary
    assert rows["kernels"] == ("FAILED", "cuda_hardware ended with status -11")
    assert rows["convert-bert-fp16-int8-fp8"] == ("FAILED", "the worker for int8 ended with status 9")
    assert (rows["time-bert-fp16"][0], rows["time-bert-int8"][0]) == ("passed", "skipped")
    assert rows["time-bert-fp8"][0] == "FAILED" and "off the reference" in rows["time-bert-fp8"][1]
    assert "by memcheck" in next(results.glob("*-sanitize-memcheck/log.txt")).read_text()
    assert (results / "01-kernels" / "log.txt").stat().st_size < 600_000


def test_a_step_that_hangs_is_ended_with_all_that_it_started(bundle):
    script(bundle / "bin" / "cuda_hardware", f"exec flock {bundle / 'lock'} sleep 600")
    status, rows, _, _ = rehearse(bundle, "kernels", "time bert fp16", patience=0.05)
    assert status == 1 and rows["kernels"][0] == "TIMED OUT" and "time-bert-fp16" in rows
    assert subprocess.run(["flock", "--timeout", "30", bundle / "lock", "true"]).returncode == 0


CHECK_PEER = """
import sys, numpy, pathlib, peer, steps
name, folder = sys.argv[1], pathlib.Path(sys.argv[2])
network = peer.load(name, folder / "weights.bin", steps.layout_of(folder), "cpu")
for feed in steps.timed_feeds(folder).values():
    assert steps.error_of(feed, [peer.time_network(network, dict(numpy.load(feed)))[1]]) < 0.01
"""


@pytest.mark.skipif(not ZOO_PYTHON.exists(), reason="PyTorch comes with `make setup-zoo`")
@pytest.mark.parametrize("name", ["bert", "resnet"])
def test_the_peer_computes_the_same_network(bundle, tmp_path, name):
    subprocess.run([sys.executable, "steps.py", tmp_path, "prepare", name], cwd=bundle, check=True)
    subprocess.run([ZOO_PYTHON, "-c", CHECK_PEER, name, tmp_path / name], cwd=bundle, check=True)
