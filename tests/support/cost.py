"""Measures the time and memory that a command and all its descendants take. Linux only."""

import contextlib
import re
import resource
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

SAMPLING_INTERVAL_S = 0.2


@dataclass
class Cost:
    status: int
    wall_s: float
    cpu_s: float
    peak_bytes: int  # Resident, mapped files included.
    private_peak_bytes: int  # The part that no file backs, and that the system cannot drop.


def _read(path):
    with contextlib.suppress(OSError):  # The process may have ended.
        return path.read_text()
    return ""


def _family(pid):
    yield pid
    with contextlib.suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in _read(children).split():
                yield from _family(child)


def _sizes(pid):
    text = _read(Path(f"/proc/{pid}/smaps_rollup")) + _read(Path(f"/proc/{pid}/status"))
    return {name: 1024 * int(size) for name, size in re.findall(r"^(\w+):\s+(\d+) kB", text, re.MULTILINE)}


def _children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command, log):
    """Runs `command` with its output in the file `log`.

    A page that several processes share counts once. A peak between two samples still shows, in the
    high-water mark of the process that had it.
    """
    start_s, cpu_start_s = time.monotonic(), _children_cpu_s()
    peak = private_peak = 0
    words = [str(word) for word in command]
    with open(log, "w") as output, subprocess.Popen(words, stdout=output, stderr=output) as process:
        while process.returncode is None:
            family = [_sizes(pid) for pid in _family(process.pid)]
            peak = max(peak, sum(p.get("Pss", 0) for p in family), *(p.get("VmHWM", 0) for p in family))
            private_peak = max(
                private_peak, sum(p.get("Pss_Anon", 0) + p.get("Pss_Shmem", 0) for p in family)
            )
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(SAMPLING_INTERVAL_S)
    wall_s, cpu_s = time.monotonic() - start_s, _children_cpu_s() - cpu_start_s
    return Cost(process.returncode, wall_s, cpu_s, peak, private_peak)
