"""Tests and times Kiln on this machine's GPU. It needs the CUDA 13 libraries and PyTorch.

It runs the kernel tests, converts BERT-large through a broker and workers, times the results
against PyTorch, and prints a table. It exits with 1 if a step fails, and not for a missed target.
"""

import argparse
import contextlib
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.nn import functional

ROOT = Path(__file__).resolve().parent
BATCHES = (1, 8, 32)
PRECISIONS = ("fp16", "int8", "fp8")
WARM_UPS, RUNS, SKIPPED = 3, 11, 77
LIMIT_S = 8 * 60
START = time.monotonic()

CUDA_HOME = os.environ.get("CUDA_HOME", "/usr/local/cuda")
LIBRARY_PATH = (ROOT / "lib", f"{CUDA_HOME}/lib64", os.environ.get("LD_LIBRARY_PATH"))
ENVIRONMENT = os.environ | {"LD_LIBRARY_PATH": ":".join(str(path) for path in LIBRARY_PATH if path)}


def say(text):
    print(f"[{time.monotonic() - START:3.0f} s] {text}", flush=True)


def command(program, *arguments):
    return [str(word) for word in (ROOT / "bin" / program, *arguments)]


def run(*words, allowed=(0,)):
    left_s = max(LIMIT_S - (time.monotonic() - START), 1)
    try:
        done = subprocess.run(
            command(*words), env=ENVIRONMENT, capture_output=True, text=True, timeout=left_s
        )
    except subprocess.TimeoutExpired:
        sys.exit(f"{words[0]} {words[1]} was still running after {LIMIT_S} s in all.")
    if done.returncode not in allowed:
        sys.exit(f"{words[0]} {words[1]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def draw_weights(folder, layout):
    """Writes weights.bin, and returns views of it."""
    counts = [math.prod(weight["shape"]) for weight in layout["weights"]]
    flat = torch.from_file(str(folder / "weights.bin"), shared=True, size=sum(counts), dtype=torch.float32)
    torch.manual_seed(0)
    return [
        part.view(weight["shape"]).normal_(0, weight["scale"])
        for part, weight in zip(flat.split(counts), layout["weights"], strict=True)
    ]


def bert(weights, layout, ids):
    """The network of pack.py, which lists the weights in the order that they are used."""
    rest = iter(weights)

    def linear(x):
        return functional.linear(x, next(rest).T, next(rest))

    def norm(x):
        return functional.layer_norm(x, x.shape[-1:], None, next(rest))

    x = norm(functional.embedding(ids, next(rest)) + next(rest)[: ids.shape[1]])
    for _ in range(layout["layers"]):
        q, k, v = (linear(x).unflatten(2, (layout["heads"], -1)).transpose(1, 2) for _ in "qkv")
        x = norm(linear(functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)) + x)
        x = norm(linear(functional.gelu(linear(x))) + x)
    return linear(x[:, 0]).tanh()


@torch.inference_mode()
def time_pytorch(weights, layout, device):
    """As bundle_timer does: from host input to host output."""
    dtype = torch.float16 if device == "cuda" else torch.float32
    weights = [weight.to(device, dtype) for weight in weights]
    # Matrices after the two embeddings get the memory layout of nn.Linear.
    weights[2:] = [weight.T.contiguous().T if weight.ndim == 2 else weight for weight in weights[2:]]
    medians = []
    for batch in BATCHES:
        ids, times_ms = torch.randint(100, (batch, layout["length"])), []
        for _ in range(WARM_UPS + RUNS):
            start = time.perf_counter()
            bert(weights, layout, ids.to(device)).float().cpu()
            times_ms.append(1e3 * (time.perf_counter() - start))
        medians.append(statistics.median(times_ms[WARM_UPS:]))
    return medians


@contextlib.contextmanager
def background(log, *words):
    """Shows what the server said if anything fails while it runs."""
    with log.open("w") as file, subprocess.Popen(command(*words), env=ENVIRONMENT, stderr=file) as process:
        try:
            yield
        except BaseException:
            print(f"The end of {log.name}:\n{log.read_text()[-2000:]}", file=sys.stderr)
            raise
        finally:
            process.kill()


def convert(folder, device):
    """Lowers every layer, with a worker for each precision. Returns the models' paths."""
    endpoint = f"ipc://{folder}/broker"
    broker, models = ("--broker", endpoint), {}
    options = ("--samples", folder / "samples.npz", "--device", device, "--goal", "size", "--max-error", 0.9)
    options += ("--activations", "fp16", "--allow-unproven")
    scaling = {precision: () if precision == "fp16" else ("--scaling", "row") for precision in PRECISIONS}
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            background(
                folder / "broker.log", "kiln", "broker", "--store", folder / "store", "--listen", endpoint
            )
        )
        threads = max(len(os.sched_getaffinity(0)) // len(PRECISIONS), 1)
        for precision in PRECISIONS:
            duties = ("--device", device, "--precision", precision, "--threads", threads)
            stack.enter_context(background(folder / f"{precision}.log", "kiln", "worker", *broker, *duties))
        jobs = {
            precision: run(
                "kiln",
                "submit",
                folder / "model.onnx",
                "--precision",
                precision,
                *options,
                *scaling[precision],
                *broker,
            )
            for precision in PRECISIONS
        }
        for precision, submitted in jobs.items():
            job, model = submitted.stdout.strip(), folder / precision / "model.onnx"
            model.parent.mkdir()
            taken = (job, *broker, "--allow-unproven")
            run("kiln", "wait", *taken)
            run("kiln", "fetch", *taken, "-o", model, "--report", model.with_suffix(".json"))
            report = json.loads(model.with_suffix(".json").read_text())
            say(
                f"{precision}: {report['verdict']}, relative L2 {report['outputs'][0]['rel_l2']:.3g}, "
                f"{report['lowered']['macs']:.0%} of multiply-adds lowered {report.get('placement', '')}"
            )
            models[precision] = model
    return models


def print_table(times, length, stack, is_rehearsal):
    def row(work, measure, ratio, least):
        outcome = "not a GPU result" if is_rehearsal else "met" if ratio >= least else "MISSED"
        print(f"| {work} | {measure} | {ratio:.2f} | {least:.2f} | {outcome} |")

    print(f"\n| ms | {' | '.join(f'[{batch}, {length}]' for batch in BATCHES)} |\n|---|---|---|---|")
    for name, medians in times.items():
        print(f"| {name} | {' | '.join(f'{median:.2f}' for median in medians)} |")
    print("\n| work | speed against | ratio | target | |\n|---|---|---|---|---|")
    for name, other in (("fp16", "PyTorch"), ("int8", "fp32"), ("fp8", "fp32")):
        for i, batch in enumerate(BATCHES):
            row(f"{name} [{batch}, {length}]", other, times[other][i] / times[name][i], 1)
    best = min(times["int8"][-1], times["fp8"][-1])
    row(f"int8 or fp8 [{BATCHES[-1]}, {length}]", "fp16", times["fp16"][-1] / best, 1.25)
    if stack:
        ratio = stack["stack_gb_s"] / stack["copy_gb_s"]
        row("stack_transpose_quant 8 x [7168, 2048]", f"a copy at {stack['copy_gb_s']} GB/s", ratio, 0.8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="use the CPU and a tiny model")
    is_rehearsal = parser.parse_args().rehearse
    device, name = ("cpu", "bert-tiny") if is_rehearsal else ("cuda", "bert-large")

    print(run("kiln", "doctor").stdout, end="")
    check = run("cuda_hardware", "check", allowed=(0, SKIPPED))
    if check.returncode == SKIPPED and not is_rehearsal:
        sys.exit(f"{check.stderr}Use --rehearse to try the other steps on the CPU.")
    say(f"kernel tests: {check.stderr.strip() or 'passed'}")
    stack = json.loads(run("cuda_hardware", "stack", allowed=(check.returncode,)).stdout or "null")

    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(ROOT / "models" / name, Path(scratch) / name)
        layout = json.loads((folder / "layout.json").read_text())
        times = {"PyTorch": time_pytorch(draw_weights(folder, layout), layout, device)}
        torch.cuda.empty_cache()
        say(f"timed PyTorch {torch.__version__} on {device}")
        for precision, model in ({"fp32": folder / "model.onnx"} | convert(folder, device)).items():
            lines = run("bundle_timer", model, device, layout["length"], *BATCHES).stdout.split()
            times[precision] = [float(line) for line in lines]
    say(f"timed {name} on {device}")
    print_table(times, layout["length"], stack, is_rehearsal)


if __name__ == "__main__":
    main()
