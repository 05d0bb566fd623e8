"""The text that every tool is calibrated on, and other text with PyTorch's logits for it."""

import json
import multiprocessing
import sysconfig
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from bench.llm.contender import CHUNK

SAMPLES, SAMPLE_TOKENS = 64, 192
MANUAL_CHUNKS, LICENCE_CHUNKS = 8, 4
HELD_OUT = ("manual", "licence")


def manual() -> str:
    """Python's reference manual. Its topics overlap, so each paragraph is kept once."""
    return "\n\n".join(dict.fromkeys(part for name in sorted(topics) for part in topics[name].split("\n\n")))


def _write(checkpoint: Path, folder: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    licence_text = Path(sysconfig.get_path("stdlib"), "LICENSE.txt").read_text()
    reference, licence = (
        np.array(tokenizer(t, verbose=False)["input_ids"]) for t in (manual(), licence_text)
    )
    parts = np.array_split(reference, SAMPLES)
    assert len(parts[-1]) >= SAMPLE_TOKENS + CHUNK and len(licence) >= LICENCE_CHUNKS * CHUNK
    held_out = (
        np.stack([part[-CHUNK:] for part in parts[:: SAMPLES // MANUAL_CHUNKS]]),
        licence[: LICENCE_CHUNKS * CHUNK].reshape(-1, CHUNK),
    )
    original = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    for name, chunks in zip(HELD_OUT, held_out, strict=True):
        with torch.no_grad():
            runs = (original(torch.from_numpy(ids[None]), logits_to_keep=CHUNK // 2) for ids in chunks)
            np.savez(folder / name, ids=chunks, logits=[run.logits[0].numpy() for run in runs])
    passages = [json.dumps({"text": tokenizer.decode(part[:SAMPLE_TOKENS])}) for part in parts]
    (folder / "samples.jsonl").write_text("\n".join(passages))


def prepare(checkpoint: Path, folder: Path) -> Path:
    """Returns the samples. PyTorch has a process of its own, or llama.cpp would share its OpenMP."""
    if not (folder / "samples.jsonl").exists():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(_write, checkpoint, folder).result()
    return folder / "samples.jsonl"
