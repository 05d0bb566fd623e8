"""Compares Kiln's language models with ONNX Runtime's own int4: KL divergence, size and speed."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch

# isort: split
import onnxruntime as ort
from support import kiln
from support.llama import divergences
from support.table import Table
from zoo.catalogue import CACHE

from bench import machine, timing
from bench.runners import Feed, Runner

PROMPTS = Path(__file__).with_name("prompts.txt")
CHUNK, CONTEXTS = 512, (128, 1024)
PEER = "ort-int4"

# PyTorch comes first, here and above, since it needs a newer C++ library than ONNX Runtime would load.
BUILDER = "import torch, runpy; runpy.run_module('onnxruntime_genai.models.builder', run_name='__main__')"

# Each is `kiln convert` with these options.
CONVERSIONS = {
    "kiln-int4": ("--precision", "int4"),
    "kiln-int4-onnxruntime": ("--precision", "int4", "--target", "onnxruntime"),
    "kiln-int8": ("--precision", "int8"),
}


def convert(model: str, name: str, options: argparse.Namespace) -> Path:
    """The peer is the model builder of onnxruntime-genai, which rounds to nearest in blocks of 32."""
    folder = CACHE / "bench" / "llm" / model.replace("/", "--") / name
    if (folder / "model.onnx").exists() and (name == PEER or not options.reconvert):
        return folder
    command: list[Any] = [kiln.KILN, "convert", f"hf://{model}", "--samples", PROMPTS, "-o", f"{folder}/"]
    if name == PEER:
        command = [sys.executable, "-c", BUILDER, "-m", model, "-o", folder]
        command += ["-p", "int4", "-e", "cpu", "-c", folder.parent / "downloads"]
        command += ["--extra_options", "int4_accuracy_level=4", "hf_token=false"]
    folder.parent.mkdir(parents=True, exist_ok=True)
    environment = {"KILN_PYTHON": sys.executable} | os.environ
    subprocess.run([*command, *CONVERSIONS.get(name, ())], check=True, stdout=sys.stderr, env=environment)
    return folder


def open_session(name: str, folder: Path, threads: int) -> Any:
    options = kiln.session_options(threads)
    options.add_session_config_entry("session.force_spinning_stop", "1")
    is_stock = name == PEER or "onnxruntime" in name
    return (kiln.stock_session if is_stock else kiln.provider_session)(folder / "model.onnx", options)


def make_feed(session: Any, ids: np.ndarray, past: int = 0, room: int = 0) -> Feed:
    positions = np.arange(past, past + len(ids))[None]
    feed = {"input_ids": ids[None], "position_ids": positions}
    feed["attention_mask"] = np.ones((1, past + len(ids)), np.int64)
    for each in (each for each in session.get_inputs() if each.name not in feed):
        _, heads, _, size = each.shape
        feed[each.name] = np.full((1, heads, room, size), 0.1, np.float32)
    return {each.name: feed[each.name] for each in session.get_inputs()}


def stepper(session: Any, context: int) -> Runner:
    """One step after `context` tokens, with each past and present in one buffer."""
    feed = make_feed(session, np.array([100]), context, context + 64)
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feed.items()}
    binding = session.io_binding()
    binding.bind_output("logits")
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
        if name.startswith("past_key_values"):
            binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)

    def run(_: Feed, _kept: object = (feed, values)) -> list[np.ndarray]:
        session.run_with_iobinding(binding)
        return []

    return Runner(run)


def prompter(session: Any, ids: np.ndarray) -> Runner:
    feed = make_feed(session, ids)
    return Runner(lambda _: session.run(None, feed))


def held_out_text(model: str, chunks: int) -> np.ndarray:
    """Python's reference manual, which is unlike the prompts."""
    from transformers import AutoTokenizer

    text = "\n".join(topics[name] for name in sorted(topics))
    ids = np.array(AutoTokenizer.from_pretrained(model)(text, verbose=False)["input_ids"])
    return np.stack([part[:CHUNK] for part in np.array_split(ids, chunks)])


def measure_errors(model: str, folders: dict[str, Path], text: np.ndarray) -> None:
    """Against PyTorch in fp32, over the second half of each chunk, as llama.cpp does."""
    from transformers import AutoModelForCausalLM

    original = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    with torch.no_grad():
        want = [original(torch.from_numpy(ids[None])).logits[0, CHUNK // 2 :].numpy() for ids in text]
    table = Table({"model": 22, "MB": 6, "mean KL": 8, "99th percentile": 8, "same top token": 6})
    for name, folder in folders.items():
        session = open_session(name, folder, 0)
        got = [session.run(["logits"], make_feed(session, ids))[0][0, CHUNK // 2 :] for ids in text]
        each = np.concatenate(list(map(divergences, want, got)))
        same = np.mean([a.argmax(-1) == b.argmax(-1) for a, b in zip(want, got, strict=True)])
        figures = f"{each.mean():.3g}", f"{np.quantile(each, 0.99):.3g}", f"{same:.1%}"
        table.row(name, f"{size_bytes(folder) / 1e6:.1f}", *figures)


def size_bytes(folder: Path) -> int:
    return sum(
        path.stat().st_size for pattern in ("model.onnx*", "*.weights") for path in folder.glob(pattern)
    )


def read_bytes_per_second() -> float:
    """Of one thread, summing far more than the caches hold."""
    memory, times_s = np.ones(1 << 26, np.int64), []
    for _ in range(5):
        start_s = time.perf_counter()
        memory.max()
        times_s.append(time.perf_counter() - start_s)
    return memory.nbytes / min(times_s)


def measure_speeds(folders: dict[str, Path], prompt: np.ndarray, options: argparse.Namespace) -> None:
    table = Table({"work": 26, "threads": 1, "model": 22, "tokens/s": 6, f"over {PEER}": 18, "GB/s": 4})
    for threads in options.threads:
        sessions = {name: open_session(name, folder, threads) for name, folder in folders.items()}
        for context in (*CONTEXTS, 0) if options.prompt_rounds else CONTEXTS:
            runners = {
                name: stepper(each, context) if context else prompter(each, prompt)
                for name, each in sessions.items()
            }
            times_ms = timing.interleave(runners, {}, options.rounds if context else options.prompt_rounds)
            for name, each in times_ms.items():
                runs = 1000 / np.median(each)
                cache = make_feed(sessions[name], prompt[:1], room=context).values()
                read = size_bytes(folders[name]) + sum(array.nbytes for array in cache)
                table.row(
                    f"decoding after {context} tokens" if context else f"a prompt of {CHUNK} tokens",
                    threads,
                    name,
                    f"{runs * (1 if context else CHUNK):.0f}",
                    timing.speed_ratio(times_ms[PEER], each),
                    f"{read * runs / 1e9:.1f}" if context else "",
                )
    print(f"\nOne thread reads memory at {read_bytes_per_second() / 1e9:.1f} GB/s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CONVERSIONS), help="Kiln's conversions")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--prompt-rounds", type=int, default=25, help="0 leaves the prompt out")
    parser.add_argument("--chunks", type=int, default=8, help="of held-out text; 0 leaves the errors out")
    parser.add_argument("--reconvert", action="store_true")
    options = parser.parse_args()

    folders = {name: convert(options.model, name, options) for name in (PEER, *options.names)}
    print(f"{options.model} on {machine.describe()}")
    if options.chunks:
        measure_errors(options.model, folders, held_out_text(options.model, options.chunks))
    if options.threads:
        measure_speeds(folders, np.arange(100, 100 + CHUNK), options)


if __name__ == "__main__":
    main()
