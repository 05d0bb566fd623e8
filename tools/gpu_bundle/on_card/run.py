"""Tests and times Kiln on this machine's GPU. It needs the CUDA 13 libraries and NumPy; and PyTorch, for
the peer.

Each step is a process of its own, and a failed one does not stop the rest. RESULTS gets summary.md, which is
current after every step, and each step's log and files. The exit status is 1 if a step failed, and not for
a missed target.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import summary
from steps import ROOT, SKIPPED

LIMIT_S = 8 * 60 - 10
FILE_LIMIT_BYTES = 512 << 10  # Which keeps the whole folder far below 64 MiB.

# The most valuable first, each with the seconds that it may take.
STEPS = {
    "doctor": 30,
    "kernels": 60,
    "prepare bert": 60,
    "convert bert fp16 int8 fp8": 180,
    "time bert fp16": 30,
    "time bert int8": 30,
    "time bert fp8": 30,
    "peer bert": 45,
    "profile bert fp16": 20,
    "profile bert int8": 20,
    "profile bert fp8": 20,
    "stack": 15,
    "sanitize memcheck": 60,
    "prepare resnet": 20,
    "convert resnet fp16 int8": 60,
    "time resnet fp16": 20,
    "time resnet int8": 20,
    "peer resnet": 30,
    "profile resnet fp16": 15,
    "prepare decoder": 20,
    "convert decoder fp16 int8": 60,
    "time decoder fp16": 20,
    "time decoder int8": 20,
    "profile decoder int8": 15,
    "time bert fp32": 45,
    "sanitize racecheck": 90,
}


def run_step(words: list[str], folder: Path, scratch: Path, limit_s: float) -> tuple[str, str]:
    """Returns the outcome, and the last line of the log."""
    command = [sys.executable, str(ROOT / "steps.py"), str(scratch), *words]
    with (folder / "log.txt").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)
        try:
            outcome = {0: "passed", SKIPPED: "skipped"}.get(process.wait(limit_s), "FAILED")
        except subprocess.TimeoutExpired:
            outcome = "TIMED OUT"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return outcome, "".join((folder / "log.txt").read_text(errors="replace").splitlines()[-1:])[:300]


def shorten(path: Path) -> None:
    size = path.stat().st_size
    if size > FILE_LIMIT_BYTES:
        with path.open("rb") as file:
            start = file.read(FILE_LIMIT_BYTES // 2)
            file.seek(size - FILE_LIMIT_BYTES // 2)
            end = file.read()
        path.write_bytes(start + b"\n[cut]\n" + end)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a new or empty folder")
    parser.add_argument("--only", nargs="+", choices=STEPS, default=STEPS, metavar="STEP")
    parser.add_argument("--patience", type=float, default=1, help="multiplies every limit on time")
    options = parser.parse_args()
    results = options.results.resolve()
    results.mkdir(parents=True, exist_ok=True)
    if any(results.iterdir()):
        parser.error(f"{results} is not empty")

    deadline = time.monotonic() + LIMIT_S * options.patience
    done = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in (name for name in STEPS if name in options.only):
            folder = results / f"{len(done) + 1:02}-{name.replace(' ', '-')}"
            folder.mkdir()
            start = time.monotonic()
            limit_s = min(STEPS[name] * options.patience, deadline - start)
            outcome, note = "skipped", "no time was left"
            if limit_s > 0:
                outcome, note = run_step(name.split(), folder, Path(scratch), limit_s)
            found = folder / "figures.json"
            figures = json.loads(found.read_text() or "{}") if found.exists() else {}
            for path in folder.iterdir():
                shorten(path)
            done.append(summary.Step(name, folder.name, outcome, time.monotonic() - start, note, figures))
            print(f"{name}: {outcome}. {note}", flush=True)
            (results / "summary.md").write_text(summary.render(done))
    print(f"\n{summary.render(done)}")
    return any(step.outcome not in ("passed", "skipped") for step in done)


if __name__ == "__main__":
    sys.exit(main())
