"""What the benchmark runs: the zoo's models, on inputs of fixed sizes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from support.graphs import load_feeds
from tokenizers import Tokenizer
from zoo import text
from zoo.catalogue import Part, fetch


def _zoo_feeds(model):
    return lambda part, count: load_feeds(fetch(model) / part, count)


def _passages(length):
    def feeds(part, count):
        tokenizer = Tokenizer.from_pretrained("google-bert/bert-base-uncased")
        return text.passages(tokenizer, Part(part, count), length)

    return feeds


def _padded_batches(pairs: bool) -> Callable:
    def feeds(part: str, count: int) -> list:
        tokenizer = Tokenizer.from_pretrained("google-bert/bert-base-uncased")
        batches = text.mixed_batches(tokenizer, Part(part, count), 32, 128, pairs)
        return [{name: feed[name] for name in feed if pairs or name != "token_type_ids"} for feed in batches]

    return feeds


def _decoding_steps(part, count):
    return [feed for feed in _zoo_feeds("distilgpt2")(part, None) if feed["input_ids"].size == 1][:count]


@dataclass(frozen=True)
class Model:
    name: str  # In the zoo.
    feeds: Callable  # From a part's name and a count to feeds. These are to convert with.
    transformer: str | None  # Its kind, in the words of ONNX Runtime's transformer optimiser.
    heads: int = 12
    width: int = 768
    sample_count: int | None = 16  # How many every converter gets; None for all.
    static_ops: tuple | None = None  # What ONNX Runtime does best to quantise, if not all that it can.
    metric: str | None = None  # As --metric; None for relative L2.
    max_error: float | None = None  # Kiln's budget; None for the error of the faster peer.

    @property
    def path(self):
        return fetch(self.name) / "model.onnx"

    @property
    def label(self):
        return f"{self.name}-{self.sample_count or 'all'}"


MODELS = {
    model.name: model
    for model in (
        Model("minilm", _passages(128), "bert", width=384),
        Model("bert-base", _passages(128), "bert"),
        Model("distilgpt2", _decoding_steps, "gpt2"),
        Model("vit-base", _zoo_feeds("vit-base"), "vit"),
        Model("whisper-encoder", _zoo_feeds("whisper-encoder"), "bart", heads=6, width=384, sample_count=8),
        # The peers lose 0.009 on its padded batches, and a third of that on the samples that tune them.
        Model("reranker", _zoo_feeds("reranker"), "bert", width=384, max_error=0.008),
        Model("distilbert-sst2", _zoo_feeds("distilbert-sst2"), "bert"),
        Model("resnet-50", _zoo_feeds("resnet-50"), None, sample_count=64),
        Model("mobilenet-v2", _zoo_feeds("mobilenet-v2"), None, sample_count=64),
        Model("detector", _zoo_feeds("detector"), None, sample_count=64),
    )
}

# With all of the zoo's own samples.
ZOO_MODELS = {
    name: Model(
        name, _zoo_feeds(name), transformer, width=384 if name == "minilm" else 768, sample_count=None
    )
    for name, transformer in [
        ("minilm", "bert"),
        ("bert-base", "bert"),
        ("vit-base", "vit"),
        ("distilbert-sst2", "bert"),
        ("resnet-50", None),
        ("magika", None),
        ("ppocr-rec", None),
    ]
}
for name in ("magika", "ppocr-rec"):
    ZOO_MODELS[name] = replace(ZOO_MODELS[name], static_ops=("Conv", "MatMul"))
ZOO_MODELS["resnet-50"] = replace(ZOO_MODELS["resnet-50"], metric="top1", max_error=0.02)
# The errors of its images vary so much that 16 give no useful bound.
RESNET_OF_64 = replace(MODELS["resnet-50"], sample_count=64)
BY_LABEL = {model.label: model for model in (RESNET_OF_64, *MODELS.values(), *ZOO_MODELS.values())}

# Each is a model, and the feeds that it is timed and judged on.
WORKLOADS = {
    "bert-128": (MODELS["bert-base"], _passages(128)),
    "bert-512": (MODELS["bert-base"], _passages(512)),
    "bert-16": (MODELS["bert-base"], _passages(16)),
    "minilm-128": (MODELS["minilm"], _passages(128)),
    "minilm-16": (MODELS["minilm"], _passages(16)),
    "distilgpt2-step": (MODELS["distilgpt2"], _decoding_steps),
    "vit-base": (MODELS["vit-base"], _zoo_feeds("vit-base")),
    "whisper-encoder": (MODELS["whisper-encoder"], _zoo_feeds("whisper-encoder")),
    "reranker-32": (MODELS["reranker"], _padded_batches(pairs=True)),
    "classifier-32": (MODELS["distilbert-sst2"], _padded_batches(pairs=False)),
    "resnet-50": (MODELS["resnet-50"], _zoo_feeds("resnet-50")),
    "resnet-50-top1": (ZOO_MODELS["resnet-50"], _zoo_feeds("resnet-50")),
    "mobilenet-v2": (MODELS["mobilenet-v2"], _zoo_feeds("mobilenet-v2")),
    "detector": (MODELS["detector"], _zoo_feeds("detector")),
}
