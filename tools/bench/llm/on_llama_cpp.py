"""llama.cpp's formats, run through the bindings that come with its source."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from bench import timing
from bench.llm.contender import CHUNK, CONTEXTS, Contender
from bench.runners import Feed, Runner


class Context:
    def __init__(self, api: Any, model: Any, threads: int, has_flash_attention: bool) -> None:
        settings = api.llama_context_default_params()
        settings.n_ctx = settings.n_batch = max(CONTEXTS) + 256
        settings.n_threads = settings.n_threads_batch = threads or os.cpu_count()
        settings.flash_attn_type = int(has_flash_attention)
        self.api, self.handle = api, api.llama_init_from_model(model, settings)

    def run(self, ids: np.ndarray, past: int = 0, outputs: int = 1) -> None:
        """Forgets all but `past` tokens, and gives the logits of the last `outputs`."""
        batch = self.api.llama_batch_init(len(ids), 0, 1)
        batch.n_tokens = len(ids)
        for i, token in enumerate(ids.tolist()):
            batch.token[i], batch.pos[i], batch.logits[i] = token, past + i, i >= len(ids) - outputs
            batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
        self.api.llama_memory_seq_rm(self.api.llama_get_memory(self.handle), 0, past, -1)
        status = self.api.llama_decode(self.handle, batch)
        self.api.llama_batch_free(batch)
        assert status == 0, f"llama_decode gave {status}"

    def runner(self, ids: np.ndarray, past: int) -> Runner:
        def run(_: Feed) -> list[np.ndarray]:
            self.run(ids, past)
            return []

        if past:
            self.run(np.arange(100, 100 + past))
        return Runner(run)


class Session:
    def __init__(self, api: Any, path: Path, threads: int) -> None:
        self.api = api
        self.model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        self.contexts = [Context(api, self.model, threads, flash) for flash in (True, False)]

    def __del__(self) -> None:
        for context in self.contexts:
            self.api.llama_free(context.handle)
        self.api.llama_model_free(self.model)

    def _faster(self, ids: np.ndarray, past: int) -> Runner:
        """With flash attention or without."""
        runners = {str(i): context.runner(ids, past) for i, context in enumerate(self.contexts)}
        times_ms = timing.interleave(runners, {}, 9 if past else 1, warm_runs=1)
        return runners[min(runners, key=lambda name: np.median(times_ms[name]))]

    def logits(self, ids: np.ndarray) -> np.ndarray:
        self.contexts[0].run(ids, outputs=len(ids) // 2)
        shape = len(ids) // 2, self.api.llama_vocab_n_tokens(self.api.llama_model_get_vocab(self.model))
        return np.ctypeslib.as_array(self.api.llama_get_logits(self.contexts[0].handle), shape).copy()

    def prompter(self, ids: np.ndarray) -> Runner:
        return self._faster(ids, 0)

    def stepper(self, context: int) -> Runner:
        return self._faster(np.array([100]), context)

    def cache_bytes(self, context: int) -> int:
        layers, width, heads, kv_heads = (
            getattr(self.api, f"llama_model_n_{name}")(self.model)
            for name in ("layer", "embd", "head", "head_kv")
        )
        return 2 * layers * context * width // heads * kv_heads * np.dtype(np.float16).itemsize


def _make(path: Path, *command: Any) -> Path:
    """The command writes to the path's `.part`."""
    if not path.exists():
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
        if done.returncode:
            sys.exit(done.stderr)
        path.with_suffix(".part").rename(path)
    return path


def quantised(build: Path, checkpoint: Path, samples: Path, kind: str, folder: Path) -> Contender:
    """With an importance matrix from the samples. `build` is where scripts/llama_cpp.sh put it."""
    tools, text = build / "build" / "bin", folder / "samples.txt"
    text.write_text("\n\n".join(json.loads(line)["text"] for line in samples.read_text().splitlines()))
    converter = sys.executable, build / "source" / "convert_hf_to_gguf.py", checkpoint, "--outtype", "f32"
    exact = _make(folder / "fp32.gguf", *converter, "--outfile", folder / "fp32.part")
    measurer = tools / "llama-imatrix", "-m", exact, "-f", text, "-c", CHUNK, "--no-ppl"
    matrix = _make(folder / "imatrix.gguf", *measurer, "-o", folder / "imatrix.part")
    quantiser = tools / "llama-quantize", "--imatrix", matrix, exact
    path = _make(folder / f"{kind}.gguf", *quantiser, folder / f"{kind}.part", kind)

    os.environ["LLAMA_CPP_LIB_PATH"] = str(tools)
    sys.path += [str(build), str(build / "source" / "gguf-py")]
    api = importlib.import_module("llama_cpp")
    importlib.import_module("llama_cpp._logger").set_verbose(False)
    api.llama_backend_init()
    size_bytes = sum(tensor.n_bytes for tensor in importlib.import_module("gguf").GGUFReader(path).tensors)
    return Contender(size_bytes, lambda threads: Session(api, path, threads))
