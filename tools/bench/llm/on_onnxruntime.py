"""Kiln's conversions and ONNX Runtime's own int4."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from support import cost, kiln

from bench.llm.contender import Contender
from bench.runners import Feed, Runner

# PyTorch comes first, since it needs a newer C++ library than ONNX Runtime would load.
BUILDER = "import torch, runpy; runpy.run_module('onnxruntime_genai.models.builder', run_name='__main__')"


class Session:
    def __init__(self, folder: Path, threads: int, has_provider: bool) -> None:
        options = kiln.session_options(threads)
        options.add_session_config_entry("session.force_spinning_stop", "1")
        open_session = kiln.provider_session if has_provider else kiln.stock_session
        self.session = open_session(folder / "model.onnx", options)

    def _feed(self, ids: np.ndarray, past: int = 0, room: int = 0) -> Feed:
        feed = {"input_ids": ids[None], "position_ids": np.arange(past, past + len(ids))[None]}
        feed["attention_mask"] = np.ones((1, past + len(ids)), np.int64)
        for each in (each for each in self.session.get_inputs() if each.name not in feed):
            _, heads, _, size = each.shape
            feed[each.name] = np.full((1, heads, room, size), 0.1, np.float32)
        return {each.name: feed[each.name] for each in self.session.get_inputs()}

    def _runner(self, ids: np.ndarray, past: int) -> Runner:
        """With each past and present in one buffer."""
        feed = self._feed(ids, past, past + len(ids) + 64)
        values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feed.items()}
        binding = self.session.io_binding()
        binding.bind_output("logits")
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
            if name.startswith("past_key_values"):
                binding.bind_ortvalue_output(name.replace("past_key_values", "present"), value)

        def run(_: Feed, _kept: object = (feed, values)) -> list[np.ndarray]:
            self.session.run_with_iobinding(binding)
            return []

        return Runner(run)

    def logits(self, ids: np.ndarray) -> np.ndarray:
        return self.session.run(["logits"], self._feed(ids))[0][0, len(ids) // 2 :]

    def prompter(self, ids: np.ndarray) -> Runner:
        return self._runner(ids, 0)

    def stepper(self, context: int) -> Runner:
        return self._runner(np.array([100]), context)

    def cache_bytes(self, context: int) -> int:
        return sum(array.nbytes for array in self._feed(np.array([100]), room=context).values())


def _contender(folder: Path, has_provider: bool) -> Contender:
    files = [*folder.glob("model.onnx*"), *folder.glob("*.weights")]
    size_bytes = sum(path.stat().st_size for path in files)
    return Contender(size_bytes, lambda threads: Session(folder, threads, has_provider))


def runtimes_own(checkpoint: Path, folder: Path) -> Contender:
    """By the model builder of onnxruntime-genai, which rounds to nearest in blocks of 32."""
    if not (folder / "genai_config.json").exists():
        command: list[Any] = [sys.executable, "-c", BUILDER, "-i", checkpoint, "-o", folder, "-p", "int4"]
        command += ["-e", "cpu", "-c", folder / "cache"]
        command += ["--extra_options", "int4_accuracy_level=4", "hf_token=false"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
    return _contender(folder, False)


def convert(model: str | Path, samples: Path, options: list[str], folder: Path) -> cost.Cost:
    """A folder that is there is used again, with what its conversion took."""
    record, log = (folder.with_name(f"{folder.name}.{suffix}") for suffix in ("cost", "log"))
    if not (record.exists() and (folder / "model.onnx").exists()):
        os.environ.setdefault("KILN_PYTHON", sys.executable)
        taken = cost.measure(
            [kiln.KILN, "convert", model, "--samples", samples, *options, "-o", f"{folder}/"], log
        )
        if taken.status != 0:
            sys.exit(log.read_text())
        record.write_text(json.dumps(dataclasses.asdict(taken)))
    return cost.Cost(**json.loads(record.read_text()))


def kilns(folder: Path) -> Contender:
    return _contender(folder, json.loads((folder / "report.json").read_text())["target"]["name"] == "kiln")
