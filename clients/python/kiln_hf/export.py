"""Exports a checkpoint with optimum-onnx, keeps the export, and checks it against PyTorch."""

import hashlib
import importlib.metadata
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from .checkpoint import DECODER, ENCODER, MODEL, Checkpoint
from .errors import Refusal, quoted, require
from .feeds import Feed
from .graph import Graph, read_graph
from .language import export_error
from .preprocess import load_pretrained
from .tasks import Task

CACHE_VERSION = 1
TOLERANCE = 1e-3  # In relative L2. Rounding in another order gives a hundredth of it, or less.
CHECKED_STEPS = 6
PURPOSE = "exporting a checkpoint"


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return ""


def _hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def _decode(decoder: Any, states: Any, feed: Feed, config: Any) -> tuple[Any, Any]:
    """The first tokens of a greedy decoding, and the logits after each."""
    np = require("numpy", PURPOSE)
    shapes = {each.name: each.shape for each in decoder.get_inputs()}
    inputs = {"encoder_hidden_states": states, "encoder_attention_mask": feed.get("attention_mask")}
    for name in (name for name in shapes if name.startswith("past_key_values")):
        inputs[name] = np.zeros((len(states), shapes[name][1], 0, shapes[name][3]), np.float32)
    tokens, logits = [np.full((len(states), 1), config.decoder_start_token_id or 0, np.int64)], []
    for step in range(CHECKED_STEPS):
        inputs |= {"input_ids": tokens[-1], "use_cache_branch": np.array([step > 0])}
        inputs["cache_position"] = np.array([step], np.int64)
        results = decoder.run(None, {name: inputs[name] for name in shapes})
        outputs = dict(zip((each.name for each in decoder.get_outputs()), results, strict=True))
        logits.append(outputs.pop("logits"))
        tokens.append(logits[-1].argmax(-1))
        for name in (name for name in outputs if not step or ".encoder." not in name):
            inputs[name.replace("present", "past_key_values")] = outputs[name]
    return np.concatenate(tokens[:-1], 1), np.concatenate(logits, 1)


@dataclass
class Export:
    checkpoint: Checkpoint
    task: Task
    say: Callable[[str], None]

    @cached_property
    def folder(self) -> Path:
        """Named after all that the export depends on."""
        weights = self.checkpoint.weights()
        if not weights:
            raise Refusal(
                f"{self.checkpoint.name} has no weights in safetensors, and no fp32 model.onnx for "
                f"{self.task.name}"
            )
        snapshot, local = self.checkpoint.snapshot, self.checkpoint.folder
        files = [*weights, local / "config.json", *sorted(local.glob("*.py"))]
        content = [snapshot.repository, snapshot.commit] if snapshot else list(map(_hash_file, files))
        tools = [_version(each) for each in ("optimum-onnx", "transformers", "torch", "timm")]
        key = json.dumps([CACHE_VERSION, content, self.task.head, self.checkpoint.trusts_code, tools])
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kiln", "exports")
        return cache / hashlib.sha256(key.encode()).hexdigest()[:32]

    @property
    def exporter(self) -> str:
        return f"optimum-onnx {_version('optimum-onnx')}"

    def _load(self) -> Any:
        torch = require("torch", PURPOSE)
        if self.checkpoint.is_timm:
            source = f"local-dir:{self.checkpoint.folder}"
            return require("timm", PURPOSE).create_model(source, pretrained=True, exportable=True).eval()
        model, loading = load_pretrained(
            f"AutoModel{self.task.head}", self.checkpoint, dtype=torch.float32, output_loading_info=True
        )
        # transformers fills what is missing with random numbers. A base model's pooler is not exported.
        missing = [key for key in loading["missing_keys"] if self.task.head or "pooler." not in key]
        if missing:
            raise Refusal(
                f"{self.checkpoint.name} was not trained for {self.task.name}: it has no {min(missing)}"
            )
        return model.eval()

    def _write(self, folder: Path) -> None:
        exporter = require("optimum.exporters.onnx", PURPOSE)
        model = self._load()  # The exporter alters it, so the check loads its own.
        self.say(f"exporting {self.checkpoint.name} with {self.exporter}")
        try:
            if self.checkpoint.is_timm:  # main_export would look for it on the hub.
                exporter.onnx_export_from_model(model, folder, task=self.task.name, do_validation=False)
                return
            del model
            exporter.main_export(
                str(self.checkpoint.folder),
                folder,
                task=self.task.pipeline or self.task.name,
                library_name="transformers",
                dtype="fp32",
                monolith=not (self.task.has_decoder or self.task.continues_text),
                trust_remote_code=self.checkpoint.trusts_code,
                do_validation=False,
            )
        except Exception as error:
            raise Refusal(f"optimum-onnx cannot export {self.checkpoint.name}: {quoted(error)}") from None
        for spare in ("decoder_model.onnx*", "decoder_with_past_model.onnx*"):  # The merged one has both.
            for path in folder.glob(spare):
                path.unlink()

    def graph(self, name: str = MODEL) -> Graph:
        if not self.folder.is_dir():
            self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".part-", dir=self.folder.parent) as part:
                self._write(Path(part, "export"))
                if not self.folder.is_dir():  # Another command may have been faster.
                    Path(part, "export").rename(self.folder)
        if not (self.folder / name).is_file():
            raise Refusal(f"optimum-onnx makes no {name} of {self.checkpoint.name}")
        return read_graph(self.folder / name)

    def _run_checkpoint(self, model: Any, feed: Feed) -> Any:
        torch = require("torch", PURPOSE)
        tensors = {name: torch.from_numpy(array) for name, array in feed.items()}
        with torch.no_grad():
            if self.checkpoint.is_timm:
                return {"logits": model(*tensors.values())}
            return model(**tensors, return_dict=True)

    def _measure_parts(self, feeds: list[Feed]) -> float:
        """Decodes a few tokens through the cache. PyTorch then gets them all at once."""
        np, runtime = require("numpy", PURPOSE), require("onnxruntime", PURPOSE)
        self.say(f"checking the export against PyTorch on {len(feeds)} samples")
        encoder, decoder = (
            runtime.InferenceSession(str(self.folder / name), providers=["CPUExecutionProvider"])
            for name in (ENCODER, DECODER)
        )
        model, errors = self._load(), []
        for feed in feeds:
            tokens, got = _decode(decoder, encoder.run(None, feed)[0], feed, model.config)
            want = self._run_checkpoint(model, feed | {"decoder_input_ids": tokens})["logits"].numpy()
            errors.append(np.linalg.norm(got - want) / np.linalg.norm(want))
        return float(np.max(errors))

    def _measure(self, graph: Graph, feeds: list[Feed]) -> float:
        np, runtime = require("numpy", PURPOSE), require("onnxruntime", PURPOSE)
        self.say(f"checking the export against PyTorch on {len(feeds)} samples")
        session = runtime.InferenceSession(str(graph.path), providers=["CPUExecutionProvider"])
        model, errors = self._load(), []
        if self.task.continues_text:
            run = partial(self._run_checkpoint, model)
            return float(np.max([export_error(session, run, feed) for feed in feeds]))
        for feed in feeds:
            wanted = self._run_checkpoint(model, feed)
            for name, got in zip(graph.outputs, session.run(None, feed), strict=True):
                want = wanted[name].numpy().astype(np.float64)
                same_shape = got.shape == want.shape
                errors.append((name, ((got - want) ** 2).sum() if same_shape else np.inf, (want**2).sum()))
        # A lone score near zero has no relative error of its own, so the typical size is the floor.
        typical = {
            name: np.median([size for each, _, size in errors if each == name]) for name in graph.outputs
        }
        return float(np.sqrt(np.max([part / max(size, typical[name], 1e-12) for name, part, size in errors])))

    def check(self, graph: Graph, feeds: list[Feed]) -> dict[str, float]:
        """Refuses an export that strays from the checkpoint. A pass is kept with the export."""
        digest = hashlib.sha256(_hash_file(graph.path).encode())
        for array in (array for feed in feeds for array in feed.values()):
            digest.update(repr(array.shape).encode() + array.tobytes())
        record = self.folder / f"check-{digest.hexdigest()[:32]}"
        recorded = record.read_text() if record.is_file() else ""
        if recorded:
            error = float(recorded)
        else:
            error = self._measure_parts(feeds) if self.task.has_decoder else self._measure(graph, feeds)
            error = float(f"{error:.2g}")
        if not error <= TOLERANCE:
            raise Refusal(
                f"the export of {self.checkpoint.name} differs from PyTorch by {error:g} in relative L2, so "
                f"no verdict would hold for the checkpoint; it is kept in {self.folder}"
            )
        if not recorded:
            record.write_text(repr(error))
        return {"samples": len(feeds), "error": error}
