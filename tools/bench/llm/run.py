"""Compares Kiln's language models with llama.cpp's and ONNX Runtime's: KL divergence, size and speed."""

import argparse
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from support.llama import divergences
from support.table import Table
from zoo.catalogue import CACHE

from bench import machine, timing
from bench.llm import on_llama_cpp, on_onnxruntime, texts
from bench.llm.contender import CHUNK, CONTEXTS, Contender

# Each is `kiln convert` with these options, in which a peer's name stands for its size.
CONVERSIONS = {
    "int4": "--precision int4",
    "int4-larger": "--precision int4 --max-size {Q4_K_M}",
    "int4-onnxruntime": "--precision int4 --target onnxruntime",
    "int8": "--precision int8",
}
FORMATS = ("Q4_0", "Q4_K_M", "Q8_0")
TIMED_PEERS, TIMED = ("ort-int4", "Q4_0"), ("int4", "int4-onnxruntime")


def prepare(folder: Path, options: argparse.Namespace) -> dict[str, Contender]:
    checkpoint = Path(snapshot_download(options.model, allow_patterns=["*.json", "*.safetensors", "*.txt"]))
    samples = texts.prepare(checkpoint, folder)
    contenders = {"ort-int4": on_onnxruntime.runtimes_own(checkpoint, folder / "ort-int4")}
    for kind in FORMATS:
        contenders[kind] = on_llama_cpp.quantised(options.llama_cpp, checkpoint, samples, kind, folder)
    sizes = {name: each.size_bytes for name, each in contenders.items()}
    table = Table({"conversion": 16, "seconds": 0, "peak GB": 0})
    for name in options.conversions:
        if options.reconvert:
            shutil.rmtree(folder / name, ignore_errors=True)
        flags = CONVERSIONS[name].format(**sizes).split()
        taken = on_onnxruntime.convert(f"hf://{options.model}", samples, flags, folder / name)
        table.row(name, f"{taken.wall_s:.0f}", f"{taken.peak_bytes / 1e9:.1f}")
        contenders[name] = on_onnxruntime.kilns(folder / name)
    return contenders


def measure_errors(folder: Path, contenders: dict[str, Contender]) -> None:
    """Against PyTorch in fp32, over the second half of each chunk, as llama.cpp does."""
    held_out = {text: dict(np.load(folder / f"{text}.npz")) for text in texts.HELD_OUT}
    table = Table({"model": 16, "MB": 6, "text": 7, "mean KL": 0, "99th percentile": 0, "same top token": 0})
    for name, contender in contenders.items():
        session = contender.open(0)
        for text, reference in held_out.items():
            each, same = [], []
            for ids, want in zip(reference["ids"], reference["logits"], strict=True):
                got = session.logits(ids)
                each.append(divergences(want, got))
                same.append(want.argmax(-1) == got.argmax(-1))
            figures = f"{np.mean(each):.3g}", f"{np.quantile(each, 0.99):.2g}", f"{np.mean(same):.1%}"
            table.row(name, f"{contender.size_bytes / 1e6:.1f}", text, *figures)


def read_bytes_per_second(threads: int) -> float:
    """Of a plain loop on each thread, over far more than the caches hold."""
    parts, times_s = np.ones((threads, 1 << 26), np.int64), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(9):
            start_s = time.perf_counter()
            list(pool.map(np.max, parts))
            times_s.append(time.perf_counter() - start_s)
    return parts.nbytes / min(times_s)


def measure_speeds(contenders: dict[str, Contender], options: argparse.Namespace) -> None:
    ratios = {f"over {peer}": 16 for peer in TIMED_PEERS}
    table = Table({"work": 26, "threads": 0, "model": 16, "tokens/s": 0, **ratios, "of memory's speed": 0})
    for threads in options.threads:
        sessions = {name: each.open(threads) for name, each in contenders.items()}
        bandwidth = read_bytes_per_second(threads)
        for context in (*CONTEXTS, 0):
            rounds = options.rounds if context else options.prompt_rounds
            runners = {
                name: each.stepper(context) if context else each.prompter(np.arange(100, 100 + CHUNK))
                for name, each in sessions.items()
                if rounds
            }
            times_ms = timing.interleave(runners, {}, rounds, turn_s=0.1)
            for name, each in times_ms.items():
                runs = 1000 / np.median(each)
                read = runs * (contenders[name].size_bytes + sessions[name].cache_bytes(context))
                table.row(
                    f"decoding after {context} tokens" if context else f"a prompt of {CHUNK} tokens",
                    threads,
                    name,
                    f"{runs * (1 if context else CHUNK):.0f}",
                    *(timing.speed_ratio(times_ms[peer], each) for peer in TIMED_PEERS),
                    # The runtime's own model holds a table in fp32, of which a step reads one row.
                    f"{read / bandwidth:.0%} of {bandwidth / 1e9:.1f} GB/s"
                    * (context and name != "ort-int4"),
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="its folder")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--conversions", nargs="*", choices=list(CONVERSIONS), default=list(CONVERSIONS))
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2], help="none leaves speed out")
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--prompt-rounds", type=int, default=25, help="0 leaves the prompt out")
    parser.add_argument("--no-errors", action="store_true")
    parser.add_argument("--reconvert", action="store_true")
    options = parser.parse_args()

    print(f"{options.model} on {machine.describe()}")
    folder = CACHE / "bench" / "llm" / options.model.replace("/", "--")
    folder.mkdir(parents=True, exist_ok=True)
    contenders = prepare(folder, options)
    if not options.no_errors:
        measure_errors(folder, contenders)
    if options.threads:
        measure_speeds({n: each for n, each in contenders.items() if n in TIMED_PEERS + TIMED}, options)


if __name__ == "__main__":
    main()
