"""The zoo's models, and the cache that holds them.

A model's folder has model.onnx, samples/ to convert with, and fresh/ to judge the result on.
"""

import importlib
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from support.graphs import save_feeds
from support.kiln import BUILD

CACHE = Path(os.environ.get("KILN_ZOO", BUILD / "zoo")).resolve()
SAMPLE_COUNTS = {"samples": 64, "fresh": 32}


@dataclass(frozen=True)
class Entry:
    # MODULE.FUNCTION, imported on demand because most need the zoo's own environment. It writes the
    # model to the path that it is given, and returns a function from a Part to that part's feeds.
    maker: str
    attention_blocks: int = 0
    arguments: dict = field(default_factory=dict)
    # The task's own measure and its int8 budget, as --metric and --max-error; None for relative L2.
    metric: str | None = None
    max_error: float | None = None
    # Times SAMPLE_COUNTS. A share of 2% is under one sample of the 16 that 64 leave held out.
    sample_multiple: int = 1

    @property
    def task_options(self):
        return ("--metric", self.metric, "--max-error", self.max_error) if self.metric else ()


MODELS = {
    "minilm": Entry("minilm.fetch", 6),
    "bert-2-eager": Entry("exported.bert", 2, {"layers": 2}),
    "bert-2-sdpa": Entry("exported.bert", 2, {"layers": 2, "attention": "sdpa"}),
    "bert-2-dynamo": Entry("exported.bert", 2, {"layers": 2, "attention": "sdpa", "dynamo": True}),
    "bert-base": Entry("exported.bert", 12),
    "distilbert-sst2": Entry("exported.distilbert_sst2", 6, metric="top1", max_error=0.01, sample_multiple=2),
    "reranker": Entry("exported.reranker", 6),
    "distilgpt2": Entry("exported.distilgpt2", 6),
    "t5-small": Entry("exported.t5_small", 18),
    "vit-base": Entry("exported.vit_base", 12),
    "whisper-encoder": Entry("speech.whisper_encoder", 4),
    "resnet-50": Entry("exported.resnet_50", metric="top1", max_error=0.02, sample_multiple=4),
    "mobilenet-v2": Entry("convnets.mobilenet_v2", metric="top1", max_error=0.02, sample_multiple=4),
    "detector": Entry("convnets.detector"),
    "ppocr-det": Entry("packaged.ocr_detector", metric="iou:0.3", max_error=0.02),
    "ppocr-cls": Entry("packaged.ocr_classifier", metric="top1", max_error=0.02, sample_multiple=8),
    "ppocr-rec": Entry("packaged.ocr_recogniser", 2, metric="ctc", max_error=0.02, sample_multiple=8),
    "magika": Entry("packaged.magika", metric="top1", max_error=0.02, sample_multiple=8),
    "silero-vad": Entry("packaged.silero_vad", sample_multiple=4),
}


class Part:
    """The making of samples/ or fresh/. Each draws on its own half of the raw material."""

    def __init__(self, name, count=None):
        self.index = list(SAMPLE_COUNTS).index(name)
        self.count = count or SAMPLE_COUNTS[name]
        self.rng = np.random.default_rng(self.index)

    def share(self, items):
        """This part's half of `items`, shuffled."""
        half = items[self.index :: 2]
        return [half[i] for i in self.rng.permutation(len(half))]


def fetch(name):
    """Returns the model's folder, making it first if need be. It appears whole or not at all."""
    folder = CACHE / name
    if folder.exists():
        return folder
    entry = MODELS[name]
    module, function = entry.maker.split(".")
    make = getattr(importlib.import_module(f"zoo.{module}"), function)

    unfinished = CACHE / f".{name}.{os.getpid()}"
    unfinished.mkdir(parents=True)
    try:
        feeds_of = make(unfinished / "model.onnx", **entry.arguments)
        for part, count in SAMPLE_COUNTS.items():
            save_feeds(feeds_of(Part(part, count * entry.sample_multiple)), unfinished / part)
        unfinished.rename(folder)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    return folder
