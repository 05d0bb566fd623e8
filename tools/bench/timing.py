"""Loads converted models, and times them in turns so that the machine's drift falls on all alike."""

import platform
import re
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
from support import kiln

TURN_S = 0.1


def describe_machine():
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = ", ".join(f"{package} {version(package)}" for package in ("onnxruntime", "openvino", "nncf"))
    return f"{named[1] if named else platform.machine()}; {peers}"


def _options(threads):
    options = kiln.session_options(threads)
    # An idle pool that kept spinning would take a core from the next in turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


# A loader returns a function from a feed to a list of outputs.


def load_stock(path, threads):
    session = kiln.stock_session(path, _options(threads))
    return lambda feed: session.run(None, feed)


def load_provider(path, threads):
    session = kiln.provider_session(path, _options(threads))
    return lambda feed: session.run(None, feed)


def load_openvino(path, threads):
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": 1,
        "INFERENCE_PRECISION_HINT": "f32",  # Or what is not int8 becomes bf16 where the CPU has it.
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda feed: list(request.infer(feed, share_inputs=True).to_tuple())


def _turn_ms(run, feed):
    """The median of as many runs as fit in a turn, and of one at least."""
    times_s = []
    while sum(times_s) < TURN_S:
        start_s = time.perf_counter()
        run(feed)
        times_s.append(time.perf_counter() - start_s)
    return 1000 * np.median(times_s)


def interleave(runners, feed, rounds):
    """Returns each runner's milliseconds in each round. The order changes from round to round."""
    rng = np.random.default_rng(0)
    times_ms = {name: np.empty(rounds) for name in runners}
    for run in runners.values():
        run(feed)
    for i in range(rounds):
        for name in rng.permutation(list(runners)):
            times_ms[name][i] = _turn_ms(runners[name], feed)
    return times_ms


def speed_ratio(baseline_ms, times_ms):
    """The median of the rounds' ratios, and their quartiles."""
    low, median, high = np.percentile(baseline_ms / times_ms, [25, 50, 75])
    return f"{median:.2f} ({low:.2f}-{high:.2f})"
