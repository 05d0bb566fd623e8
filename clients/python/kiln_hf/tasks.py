"""The tasks: what each feeds a model, and how the result is judged. A new task is a row here."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from .checkpoint import Checkpoint
from .errors import USAGE, Refusal

Medium = Literal["text", "image", "audio"]


@dataclass(frozen=True)
class Task:
    name: str
    medium: Medium
    head: str  # As in transformers' AutoModel{head} and Optimum's ORTModel{head}.
    metric: Callable[[Checkpoint, str], str]  # For an output's name.
    budget: float
    terms: str  # What the budget means. It is formatted with the budget, and with 1 minus that.
    outputs: tuple[str, ...] = ("logits",)  # A graph for this task has one of them.
    texts: tuple[int, ...] = (1,)  # How many a sample can have.
    has_classes: bool = False
    is_ranked: bool = False  # Several pairs of one query make a sample.
    pipeline: str = ""  # The exporter's name for it, if that is another.


def _always(metric: str) -> Callable[[Checkpoint, str], str]:
    return lambda _checkpoint, _output: metric


def _pooled(checkpoint: Checkpoint, output: str) -> str:
    """Pooling of another kind is judged by every token's cosine."""
    is_pooled = output not in ("last_hidden_state", "token_embeddings")
    is_known = checkpoint.pooling in ("mean", "cls", "max", "last")
    return f"pooled-{checkpoint.pooling}" if is_known and not is_pooled else "cosine"


def _ctc(checkpoint: Checkpoint, _output: str) -> str:
    return f"ctc:{int(checkpoint.config.get('pad_token_id') or 0)}"


TOP1, CHANGED = _always("top1"), "at most {0:.3g}% of answers change"
SEQUENCE, CLASSIFY = "ForSequenceClassification", "text-classification"
SIMILAR = "the mean cosine to the original's embedding is at least {1:.6g}"

# fmt: off
TASKS = {task.name: task for task in (
    Task(CLASSIFY, "text", SEQUENCE, TOP1, 0.02, CHANGED, texts=(1, 2), has_classes=True),
    Task("multi-label-classification", "text", SEQUENCE, _always("iou:0"), 0.05,
         "at most {0:.3g}% of the labels that either model gives differ", texts=(1, 2), pipeline=CLASSIFY),
    Task("regression", "text", SEQUENCE, _always("l2"), 0.05,
         "the scores move by at most {0:.3g}%, in relative L2", texts=(1, 2), pipeline=CLASSIFY),
    Task("reranking", "text", SEQUENCE, _always("order"), 0.03,
         "at most {0:.3g}% of the pairs of a query's passages swap places", texts=(2,), is_ranked=True,
         pipeline=CLASSIFY),
    Task("token-classification", "text", "ForTokenClassification", TOP1, 0.005,
         "at most {0:.3g}% of tokens change their label"),
    Task("question-answering", "text", "ForQuestionAnswering", TOP1, 0.03,
         "at most {0:.3g}% of spans change their start, and as many their end", ("start_logits",), (2,)),
    Task("fill-mask", "text", "ForMaskedLM", TOP1, 0.03, "at most {0:.3g}% of predicted tokens change"),
    Task("feature-extraction", "text", "", _pooled, 0.005, SIMILAR,
         ("last_hidden_state", "token_embeddings", "sentence_embedding")),
    Task("image-feature-extraction", "image", "", _always("cosine"), 0.005, SIMILAR, ("last_hidden_state",),
         pipeline="feature-extraction"),
    Task("image-classification", "image", "ForImageClassification", TOP1, 0.05, CHANGED, has_classes=True),
    Task("object-detection", "image", "ForObjectDetection", _always("boxes"), 0.05,
         "F1 against the original's boxes is at least {1:.6g}", ("pred_boxes",)),
    Task("audio-classification", "audio", "ForAudioClassification", TOP1, 0.03, CHANGED, has_classes=True),
    Task("automatic-speech-recognition", "audio", "ForCTC", _ctc, 0.05,
         "at most {0:.3g}% of transcripts change"),
)}
# fmt: on
SYNONYMS = {"embeddings": "feature-extraction", "sentence-similarity": "feature-extraction"}
SYNONYMS |= {"text-ranking": "reranking", "ner": "token-classification", "detection": "object-detection"}
DECODERS = ("ForConditionalGeneration", "ForCausalLM", "LMHeadModel", "EncoderDecoderModel", "MTModel")


def _medium(checkpoint: Checkpoint) -> Medium:
    settings = checkpoint.settings("preprocessor_config.json")
    if "sampling_rate" in settings:
        return "audio"
    return "image" if settings or checkpoint.is_timm else "text"


def _read_task(checkpoint: Checkpoint) -> Task:
    config, medium = checkpoint.config, _medium(checkpoint)
    architecture = "".join((config.get("architectures") or [])[:1])
    if checkpoint.is_timm:
        return TASKS["image-classification"]
    if architecture.endswith(SEQUENCE):
        problem = config.get("problem_type")
        if medium == "audio":
            return TASKS["audio-classification"]
        if problem in ("regression", "multi_label_classification"):
            return TASKS[problem.replace("_", "-")]
        return TASKS["reranking" if checkpoint.class_count == 1 else CLASSIFY]
    if checkpoint.modules:
        return TASKS["feature-extraction"]
    if architecture.endswith(DECODERS):
        raise Refusal(
            f"{checkpoint.name} generates text step by step ({architecture}). Kiln converts checkpoints "
            "that export to one ONNX file and answer in one run; it cannot yet judge a decoding loop"
        )
    for task in TASKS.values():
        if task.medium == medium and architecture.removesuffix("WithTeacher").endswith(task.head or "Model"):
            return task
    raise Refusal(
        f"cannot tell the task of {checkpoint.name} ({architecture or 'config.json names no architecture'}); "
        f"give --task, one of {', '.join(TASKS)}",
        USAGE,
    )


def find_task(name: str) -> Task:
    if (task := TASKS.get(SYNONYMS.get(name, name))) is None:
        raise Refusal(f"--task cannot be '{name}'; it is one of {', '.join(TASKS)}", USAGE)
    return task


def choose_task(checkpoint: Checkpoint, name: str | None) -> Task:
    task = _read_task(checkpoint) if name is None else find_task(name)
    if checkpoint.config.get("is_encoder_decoder") and task.head in ("", "ForCTC"):
        raise Refusal(f"{checkpoint.name} has an encoder and a decoder, which Kiln cannot yet judge together")
    return task


def borrow_task(preprocessor: Checkpoint, outputs: list[str]) -> tuple[Task, bool]:
    """For a bare ONNX file, and whether the task is known to be its own.

    The preprocessor is often a base model's, which fills masks, and says nothing of what was tuned from it.
    """
    with contextlib.suppress(Refusal):
        task = _read_task(preprocessor)
        if task.name != "fill-mask" and set(task.outputs) & set(outputs):
            return task, True
    return replace(TASKS[f"{_medium(preprocessor)}-classification"], name="the model"), False
