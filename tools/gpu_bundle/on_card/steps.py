"""One step of run.py: steps.py SCRATCH STEP [ARGUMENT...].

A step writes its files into the current folder, and its figures into figures.json. Its last line of output
says how it went.
"""

import contextlib
import json
import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent
SKIPPED = 77
CUDA_HOME = os.environ.get("CUDA_HOME", "/usr/local/cuda")
LIBRARY_PATH = (ROOT / "lib", f"{CUDA_HOME}/lib64", os.environ.get("LD_LIBRARY_PATH"))
ENVIRONMENT = os.environ | {"LD_LIBRARY_PATH": ":".join(str(path) for path in LIBRARY_PATH if path)}

# What a timed result may differ by from the reference. A converted model gets a multiple of the error that
# its job found on the CPU, for other inputs.
FP32_TOLERANCE, PEER_TOLERANCE, ERROR_MULTIPLE = 1e-3, 0.03, 4


class Failure(Exception):
    pass


class Skip(Exception):
    pass


def command(program: str, *arguments: object) -> list[str]:
    return [str(word) for word in (ROOT / "bin" / program, *arguments)]


def run(words: list[str]) -> str:
    """Returns its stdout, which goes to the log too."""
    done = subprocess.run(words, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True)
    print(done.stdout, end="", flush=True)
    if done.returncode:
        raise Failure(f"{Path(words[0]).name} ended with status {done.returncode}")
    return done.stdout


def record(**figures: Any) -> None:
    Path("figures.json").write_text(json.dumps(figures))


def needed(path: Path) -> Path:
    if not path.exists():
        raise Skip(f"an earlier step did not make {path.parent.name}/{path.name}")
    return path


def layout_of(folder: Path) -> dict[str, Any]:
    return json.loads(needed(folder / "layout.json").read_text())


def timed_feeds(folder: Path) -> dict[str, Path]:
    cases = layout_of(folder)["cases"]
    return {f"{case} {size}": folder / f"{case}-{size}.npz" for case in cases for size in cases[case]}


def doctor(scratch: Path) -> None:
    if shutil.which("nvidia-smi"):
        subprocess.run(["nvidia-smi", "-q"])
    said = run(command("kiln", "doctor"))
    if "cuda:0" not in said:
        raise Failure("there is no GPU")


def kernels(scratch: Path) -> None:
    run(command("cuda_hardware", "check"))


def sanitize(scratch: Path, tool: str) -> None:
    program = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:{CUDA_HOME}/bin")
    if not program:
        raise Skip("there is no compute-sanitizer")
    run([program, "--tool", tool, "--error-exitcode", "1", *command("cuda_hardware", "check", 1)])


def stack(scratch: Path) -> None:
    record(**json.loads(run(command("cuda_hardware", "stack"))))


def prepare(scratch: Path, name: str) -> None:
    """Draws the weights, runs the reference on each case, and makes the feeds to time."""
    folder = Path(shutil.copytree(ROOT / "models" / name, scratch / name))
    layout, rng = layout_of(folder), np.random.default_rng(0)
    with (folder / "weights.bin").open("wb") as file:
        for weight in layout["weights"]:
            values = rng.standard_normal(math.prod(weight["shape"]), np.float32)
            (values * np.float32(weight["scale"])).tofile(file)
    for case, sizes in layout["cases"].items():
        items = dict(np.load(folder / f"{case}.npz"))
        for size in sizes:
            feed = {key: array[np.arange(size) % len(array)] for key, array in items.items()}
            np.savez(folder / f"{case}-{size}.npz", **feed)
    feeds = [folder / f"{case}.npz" for case in layout["cases"]]
    run(command("bundle_timer", "reference", folder / "model.onnx", *feeds))
    print(f"the reference ran on {len(feeds)} cases")


@contextlib.contextmanager
def background(log: str, *words: object) -> Iterator[subprocess.Popen[bytes]]:
    with (
        Path(log).open("w") as file,
        subprocess.Popen(command("kiln", *words), env=ENVIRONMENT, stdout=file, stderr=file) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def convert(scratch: Path, name: str, *precisions: str) -> None:
    """Lowers every layer, through a broker and a worker for each precision."""
    folder, faults = needed(scratch / name), []
    endpoint = f"ipc://{folder}/broker"
    broker = ("--broker", endpoint)
    threads = max(len(os.sched_getaffinity(0)) // len(precisions), 1)
    options = ("--samples", folder / "samples.npz", "--device", "cuda", "--goal", "size")
    options += ("--max-error", 0.9, "--allow-unproven", *broker)
    with contextlib.ExitStack() as started:
        server = started.enter_context(
            background("broker.log", "broker", "--store", folder / "store", "--listen", endpoint)
        )
        running = {}
        for each in precisions:
            duties = ("--device", "cuda", "--precision", each, "--threads", threads)
            worker = started.enter_context(background(f"{each}-worker.log", "worker", *broker, *duties))
            job = ("--precision", each, "-o", folder / f"{each}.onnx", "--report", folder / f"{each}.json")
            client = started.enter_context(
                background(f"{each}-job.log", "convert", folder / "model.onnx", *job, *options)
            )
            running[each] = worker, client
        while running:
            time.sleep(0.1)
            for each, (worker, client) in list(running.items()):
                watched = {"broker": server, "worker": worker, "job": client}
                ended = next((role for role, process in watched.items() if process.poll() is not None), None)
                if not ended:
                    continue
                if ended != "job" or client.returncode:
                    faults.append(f"the {ended} for {each} ended with status {watched[ended].returncode}")
                if (folder / f"{each}.json").exists():
                    shutil.copy(folder / f"{each}.json", f"{each}-report.json")
                del running[each]
    if faults:
        raise Failure("; ".join(faults))
    print(f"converted to {', '.join(precisions)}")


def error_of(feed: Path, outputs: list[np.ndarray]) -> float:
    """The relative L2 of the worst item of the worst output, or infinity."""
    case = feed.stem.rpartition("-")[0]
    with np.load(feed) as timed, np.load(feed.with_stem(case)) as distinct:
        size, items = (len(arrays[arrays.files[0]]) for arrays in (timed, distinct))
    worst = 0.0
    for index, output in enumerate(outputs):
        want = np.fromfile(needed(feed.with_name(f"{case}.npz.{index}")), np.float32).reshape(items, -1)
        want = want[np.arange(size) % items]
        if output.size != want.size or not np.isfinite(output).all():
            return math.inf
        errors = np.linalg.norm(output.reshape(size, -1) - want, axis=1) / np.linalg.norm(want, axis=1)
        worst = max(worst, float(errors.max()))
    return worst if outputs else math.inf


def judge(timings: dict[str, tuple[float, float]], tolerance: float) -> None:
    """Each timing is milliseconds and an error. That of a wrong result is dropped."""
    record(**{label: ms for label, (ms, error) in timings.items() if error <= tolerance})
    errors = ", ".join(f"{label}: {error:.2g}" for label, (_, error) in timings.items())
    if any(not error <= tolerance for _, error in timings.values()):
        raise Failure(f"a result is off the reference by more than {tolerance:.2g} ({errors})")
    print(f"errors {errors}")


def time_model(scratch: Path, name: str, precision: str) -> None:
    folder, tolerance = scratch / name, FP32_TOLERANCE
    feeds = timed_feeds(folder)
    model = needed(folder / ("model.onnx" if precision == "fp32" else f"{precision}.onnx"))
    if precision != "fp32":
        runs = json.loads(model.with_suffix(".json").read_text())["runs"]
        tolerance += ERROR_MULTIPLE * max(each["error"] for each in runs if each["name"] != "fused")
    timings = {}
    medians = run(command("bundle_timer", "time", model, *feeds.values())).split()
    for (label, feed), median in zip(feeds.items(), medians, strict=True):
        paths = sorted(folder.glob(f"{feed.name}.*"), key=lambda path: int(path.suffix[1:]))
        timings[label] = float(median), error_of(feed, [np.fromfile(path, np.float32) for path in paths])
        for path in paths:
            path.unlink()
    judge(timings, tolerance)


def profile(scratch: Path, name: str, precision: str) -> None:
    """Of each case's largest batch."""
    folder, profiles = scratch / name, {}
    feeds = {f"{case} {sizes[-1]}" for case, sizes in layout_of(folder)["cases"].items()}
    paths = {label: feed for label, feed in timed_feeds(folder).items() if label in feeds}
    run(command("bundle_timer", "profile", needed(folder / f"{precision}.onnx"), *paths.values()))
    for label, feed in paths.items():
        profiles[label] = json.loads(feed.with_suffix(".profile").read_text())
    record(**profiles)
    print(f"launches: {', '.join(str(sum(row['calls'] for row in rows)) for rows in profiles.values())}")


def time_peer(scratch: Path, name: str) -> None:
    try:
        import peer
    except ImportError as missing:
        raise Skip(str(missing)) from None
    if not peer.has_gpu():
        raise Skip("PyTorch finds no GPU")
    folder, timings = scratch / name, {}
    network = peer.load(name, folder / "weights.bin", layout_of(folder))
    for label, feed in timed_feeds(folder).items():
        median_ms, output = peer.time_network(network, dict(np.load(feed)))
        timings[label] = median_ms, error_of(feed, [output])
    judge(timings, PEER_TOLERANCE)


def main(scratch: str, step: str, *arguments: str) -> int:
    steps = {each.__name__: each for each in (doctor, kernels, sanitize, stack, prepare, convert, profile)}
    try:
        (steps | {"time": time_model, "peer": time_peer})[step](Path(scratch), *arguments)
    except (Failure, Skip) as reason:
        print(reason)
        return SKIPPED if isinstance(reason, Skip) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
