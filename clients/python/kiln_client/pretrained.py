"""Opens a result's folder with the ecosystem's own classes, on Kiln's provider."""

import json
from pathlib import Path
from typing import Any

from kiln_hf.errors import Refusal, require
from kiln_hf.tasks import find_task

from .connection import KilnError, Status, StrPath
from .outputs import DECODER, MODEL, REPORT
from .provider import session_options

PURPOSE = "loading a folder"


def _choose_class(folder: Path) -> Any:
    report = json.loads((folder / REPORT).read_bytes()) if (folder / REPORT).is_file() else {}
    if "task" not in report:
        raise Refusal(f"{folder} has no report that names a task; give the class to load it with")
    task = find_task(report["task"]["name"])
    if task.is_ranked:
        return require("sentence_transformers", PURPOSE).CrossEncoder
    if task.name == "feature-extraction" and (folder / "modules.json").is_file():
        return require("sentence_transformers", PURPOSE).SentenceTransformer
    models = require("optimum.onnxruntime", PURPOSE)
    return getattr(models, f"ORTModel{task.head or 'ForFeatureExtraction'}", models.ORTModelForCustomTasks)


def load(folder: StrPath, cls: Any = None, *, device: str = "cpu", threads: int = 0, **options: Any) -> Any:
    """A `SentenceTransformer`, a `CrossEncoder` or the task's `ORTModelFor…`; or `cls`, one of those.

    `options` go to that class.
    """
    has_parts = Path(folder, DECODER).is_file()
    if not has_parts and not Path(folder, MODEL).is_file():
        raise KilnError(Status.INPUT, f"{folder} has no {MODEL}")
    try:
        cls = cls or _choose_class(Path(folder))
    except Refusal as refusal:
        raise KilnError(refusal.status, refusal.message) from None
    # Without the empty list, Optimum names the CPU provider, and that replaces the options' own.
    session = {"session_options": session_options(device, threads), "providers": []}
    session |= {} if has_parts else {"file_name": MODEL}
    if hasattr(cls, "from_pretrained"):
        return cls.from_pretrained(str(folder), **session, **options)
    session |= options.pop("model_kwargs", {})
    return cls(str(folder), backend="onnx", device="cpu", model_kwargs=session, **options)
