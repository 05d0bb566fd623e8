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
    budget: float | None  # None for the measure's own, which goes by the precision.
    terms: str  # What the budget means. It is formatted with the budget, and with 1 minus that.
    outputs: tuple[str, ...] = ("logits",)  # A graph for this task has one of them.
    texts: tuple[int, ...] = (1,)  # How many a sample can have.
    has_classes: bool = False
    is_ranked: bool = False  # Several pairs of one query make a sample.
    pipeline: str = ""  # The exporter's name for it, if that is another.
    has_decoder: bool = False  # An encoder and a decoder, in a file each.
    continues_text: bool = False  # A decoder alone, with its cache.


def _always(metric: str) -> Callable[[Checkpoint, str], str]:
    return lambda _checkpoint, _output: metric


def _pooled(checkpoint: Checkpoint, output: str) -> str:
    """Pooling of another kind is judged by every token's cosine."""
    is_known = checkpoint.pooling in ("mean", "cls", "max", "last")
    if output in ("last_hidden_state", "token_embeddings", "sentence_embedding") and is_known:
        return f"pooled-{checkpoint.pooling}"
    return "cosine"


def _ctc(checkpoint: Checkpoint, _output: str) -> str:
    return f"ctc:{int(checkpoint.config.get('pad_token_id') or 0)}"


TOP1, CHANGED = _always("top1"), "at most {0:.3g}% of answers change"
SEQUENCE, CLASSIFY = "ForSequenceClassification", "text-classification"
SIMILAR = "the mean cosine to the original's embedding is at least {1:.6g}"
WER, WORDS = _always("wer"), "at most {0:.3g}% of words differ from the original's"
TEXT_TO_TEXT = "text2text-generation-with-past"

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
    Task("speech-to-text", "audio", "ForSpeechSeq2Seq", WER, 0.10, WORDS, has_decoder=True,
         pipeline="automatic-speech-recognition-with-past"),
    Task("translation", "text", "ForSeq2SeqLM", WER, 0.15, WORDS, has_decoder=True, pipeline=TEXT_TO_TEXT),
    Task("summarization", "text", "ForSeq2SeqLM", WER, 0.30, WORDS, has_decoder=True, pipeline=TEXT_TO_TEXT),
    Task("text-generation", "text", "ForCausalLM", _always("kl"), None, "", continues_text=True,
         pipeline="text-generation-with-past"),
)}
# fmt: on
SYNONYMS = {"embeddings": "feature-extraction", "sentence-similarity": "feature-extraction"}
SYNONYMS |= {"text-ranking": "reranking", "ner": "token-classification", "detection": "object-detection"}
SYNONYMS |= {"text2text-generation": "translation"}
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
    if architecture.endswith(DECODERS) and config.get("is_encoder_decoder") and medium != "image":
        is_for_summaries = set(config.get("task_specific_params") or ()) == {"summarization"}
        text_task = "summarization" if is_for_summaries else "translation"
        return TASKS["speech-to-text" if medium == "audio" else text_task]
    if architecture.endswith(("ForCausalLM", "LMHeadModel")) and medium == "text":
        return TASKS["text-generation"]
    if architecture.endswith(DECODERS):
        raise Refusal(
            f"{checkpoint.name} generates text step by step ({architecture}), which Kiln can judge only "
            "for a language model, or an encoder of text or sound with its decoder"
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
    has_decoder = checkpoint.config.get("is_encoder_decoder")
    if has_decoder and task.head == "ForCTC":  # The hub has one name for both kinds.
        return TASKS["speech-to-text"]
    if has_decoder and not task.head:
        raise Refusal(f"{checkpoint.name} has an encoder and a decoder, so it cannot do {task.name}")
    if task.has_decoder and not has_decoder:
        raise Refusal(f"{task.name} takes an encoder and a decoder, which {checkpoint.name} lacks", USAGE)
    return task


def refine_task(checkpoint: Checkpoint, task: Task, texts: list[str]) -> Task:
    """A model of several tasks, as T5 is, is told which one by a prefix."""
    summaries = (checkpoint.config.get("task_specific_params") or {}).get("summarization", {})
    prefix = summaries.get("prefix", "summarize").strip().casefold()
    asks_for_summaries = texts and all(text.casefold().startswith(prefix) for text in texts)
    return TASKS["summarization"] if task.name == "translation" and asks_for_summaries else task


def borrow_task(preprocessor: Checkpoint, outputs: list[str]) -> tuple[Task, bool]:
    """For a bare ONNX file, and whether the task is known to be its own.

    The preprocessor is often a base model's, which fills masks, and says nothing of what was tuned from it.
    """
    with contextlib.suppress(Refusal):
        task = _read_task(preprocessor)
        suits = not task.continues_text or any(name.startswith("present") for name in outputs)
        if suits and task.name != "fill-mask" and not task.has_decoder and set(task.outputs) & set(outputs):
            return task, True
    return replace(TASKS[f"{_medium(preprocessor)}-classification"], name="the model"), False
