"""A model as the ecosystem saves it: a folder, here or on the hub, with config.json."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from .errors import USAGE, Refusal
from .graph import Graph, read_graph
from .hub import SCHEME, Snapshot, fetch_repository, parse_address

SMALL_FILES = ("*.json", "*.txt", "*.model", "*.codes", "README.md", "LICENSE*", "NOTICE*")
ONNX_FOLDERS = ("onnx/", "")
MODEL, ENCODER, DECODER = "model.onnx", "encoder_model.onnx", "decoder_model_merged.onnx"
WEIGHTS = (("model.safetensors", "model-*.safetensors"), ("pytorch_model.bin", "pytorch_model-*.bin"))
SETTINGS = ("config.json", "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json")
POOLINGS = {"mean_tokens": "mean", "mean_sqrt_len_tokens": "mean", "cls_token": "cls"}
POOLINGS |= {"max_tokens": "max", "lasttoken": "last"}


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    snapshot: Snapshot | None
    trusts_code: bool

    @property
    def name(self) -> str:
        """A hub cache's folder is named after its repository, as the hub's own is."""
        folder = self.folder.resolve()
        cached = re.search(r"/models--[^/]+?--([^/]+)/snapshots/[^/]+$", folder.as_posix())
        return cached[1] if cached else folder.name

    def settings(self, path: str) -> Any:
        """A JSON file's content, or an empty mapping if there is no such file."""
        file = self.folder / path
        try:
            return json.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
        except ValueError as error:
            raise Refusal(f"{file} is not JSON: {error}") from None

    @cached_property
    def config(self) -> dict[str, Any]:
        return dict(self.settings("config.json"))

    @property
    def is_timm(self) -> bool:
        return "pretrained_cfg" in self.config and "model_type" not in self.config

    @property
    def class_count(self) -> int:
        count = len(self.config.get("id2label", ())) or self.config.get("num_classes")
        return int(count or self.config.get("num_labels", 2))

    @cached_property
    def modules(self) -> list[tuple[str, str]]:
        """sentence-transformers' stages, each as its class's name and its folder."""
        stages = [(each["type"].rpartition(".")[2], each["path"]) for each in self.settings("modules.json")]
        for _, path in stages:
            if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
                raise Refusal(f"modules.json names '{path}', which is outside the model's folder")
        return stages

    @property
    def pooling(self) -> str:
        """The mean where nothing is stated, as in sentence-transformers."""
        for kind, path in self.modules:
            if kind == "Pooling":
                stated = self.settings(f"{path}/config.json")
                modes = [key.removeprefix("pooling_mode_") for key, on in stated.items() if on is True]
                modes = [mode for mode in modes if f"pooling_mode_{mode}" in stated]
                mode = stated.get("pooling_mode") or "+".join(POOLINGS.get(each, each) for each in modes)
                return POOLINGS.get(str(mode), str(mode))
        return "mean"

    def _fetch(self, *patterns: str) -> list[Path]:
        if self.snapshot:
            self.snapshot.fetch(*patterns)
        return sorted(path for each in patterns for path in self.folder.glob(each) if path.is_file())

    def weights(self) -> list[Path]:
        for patterns in WEIGHTS:
            if found := self._fetch(*patterns):
                return found
        return []

    def own_graph(self, name: str = MODEL) -> Graph | None:
        """Its own fp32 ONNX file. In a local folder, one that is older than the weights is stale."""
        for folder in ONNX_FOLDERS:
            for path in self._fetch(folder + name):
                newer = not self.snapshot and any(
                    each.stat().st_mtime > path.stat().st_mtime + 60 for each in self.weights()
                )
                if not newer and (graph := read_graph(path)).is_fp32:
                    if self.snapshot:
                        self.snapshot.fetch_external_files(graph)
                    return graph
        return None

    def companions(self) -> dict[str, Path]:
        """What a result needs of it, besides the preprocessor. A training folder holds much else."""
        patterns = [*SETTINGS, "generation_config.json", "LICENSE*", "NOTICE*"]
        for _, path in self.modules:
            if path:
                patterns += [f"{path}/{name}" for name in ("config.json", *(each[0] for each in WEIGHTS))]
        if self.trusts_code:
            classes = [each for each in self.config.get("auto_map", {}).values() if isinstance(each, str)]
            patterns += [f"{module}.py" for each in classes if (module := each.split(".")[0]).isidentifier()]
        return {path.relative_to(self.folder).as_posix(): path for path in self._fetch(*patterns)}

    @property
    def licence(self) -> str | None:
        card = self.folder / "README.md"
        text = card.read_text(encoding="utf-8", errors="replace") if card.is_file() else ""
        stated = re.search(r"^license: *([\w.-]+)\s*$", text.partition("\n---")[0], re.M)
        return stated[1] if stated else None


def open_checkpoint(source: str, trusts_code: bool) -> Checkpoint:
    if not source.startswith(SCHEME):
        if not Path(source).is_dir():
            raise Refusal(f"{source} is not a folder", USAGE)
        return Checkpoint(Path(source), None, trusts_code)
    address = parse_address(source)
    if address.path:
        raise Refusal(f"'{source}' should name a whole repository: hf://OWNER/REPO[@REVISION]", USAGE)
    snapshot = fetch_repository(address, *SMALL_FILES, *(["*.py"] if trusts_code else []))
    return Checkpoint(snapshot.folder, snapshot, trusts_code)
