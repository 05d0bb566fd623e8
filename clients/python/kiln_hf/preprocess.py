"""Passes raw samples through a model's own preprocessor."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import language, media, tables
from .checkpoint import Checkpoint
from .columns import read_texts
from .errors import INSTALL, USAGE, MissingPackage, Refusal, quoted, require
from .graph import Graph
from .samples import RawSample, SampleLog
from .tasks import Task

MOST_TEXTS, MOST_FILES, MOST_SECONDS = 2048, 512, 30
MOST_DECODED = 512  # Each is decoded in full, several times over.
SHOWN_CHARACTERS = 600
LOADERS = {"text": "AutoTokenizer", "image": "AutoImageProcessor", "audio": "AutoFeatureExtractor"}

# At the top level, some versions offer this class only with torchvision, which it does not need.
MODULES = {"AutoImageProcessor": "transformers.models.auto.image_processing_auto"}


@dataclass(frozen=True)
class Encoded:
    arrays: Mapping[str, Any]
    preview: dict[str, str]  # For the page: "place", and "text" or "jpeg".
    label: str | None


def load_pretrained(name: str, checkpoint: Checkpoint, **options: Any) -> Any:
    """transformers' NAME.from_pretrained, which runs a repository's code only if the user said so."""
    module = MODULES.get(name, "transformers")
    loader = getattr(require(module, "a checkpoint or a preprocessor"), name)
    try:
        return loader.from_pretrained(checkpoint.folder, trust_remote_code=checkpoint.trusts_code, **options)
    except ImportError as error:
        raise MissingPackage(f"{name} lacks a package; {INSTALL}. It says: {quoted(error)}") from None
    except Exception as error:
        if "trust_remote_code" in str(error) and not checkpoint.trusts_code:
            raise Refusal(
                f"{checkpoint.name} needs code of its own to be run; read it, then give --trust-remote-code",
                USAGE,
            ) from None
        raise Refusal(f"{name} cannot load {checkpoint.name}: {quoted(error)}") from None


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    """Without its files, one may load all the same, and know no word."""
    tokenizer = load_pretrained(LOADERS["text"], checkpoint)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise Refusal(f"{checkpoint.name} has no tokenizer; save it there, or name one with --preprocessor")
    return tokenizer


def load_preprocessor(checkpoint: Checkpoint, task: Task) -> Any:
    if checkpoint.is_timm:
        data = require("timm.data", "a timm model")
        transform = data.create_transform(
            **data.resolve_data_config(pretrained_cfg=checkpoint.config["pretrained_cfg"])
        )
        return lambda image, return_tensors: {"pixel_values": transform(image)[None].numpy()}
    if task.medium == "text":
        return load_tokenizer(checkpoint)
    return load_pretrained(LOADERS[task.medium], checkpoint)


def save_preprocessor(preprocessor: Any, checkpoint: Checkpoint, task: Task, folder: Path) -> None:
    """A timm model's is in config.json. Transcribing takes a tokenizer as well."""
    if not checkpoint.is_timm:
        preprocessor.save_pretrained(folder)
    if task.medium == "audio" and (task.has_decoder or (checkpoint.folder / "vocab.json").is_file()):
        load_pretrained("AutoTokenizer", checkpoint).save_pretrained(folder)


def _most_tokens(tokenizer: Any, checkpoint: Checkpoint) -> int:
    """RoBERTa and its kin, which pad with 1, count positions from 2."""
    config = checkpoint.config
    positions = config.get("max_position_embeddings", config.get("n_positions"))
    limits = [
        tokenizer.model_max_length,
        checkpoint.settings("sentence_bert_config.json").get("max_seq_length"),
        positions and positions - 2 * (config.get("pad_token_id") == 1),
        1 << 16,
    ]
    return int(min(limit for limit in limits if limit and limit > 0))


def _group_by_query(samples: list[RawSample], log: SampleLog) -> list[list[RawSample]]:
    """A query's passages, a few at a time: a verdict needs many samples, and an order needs two."""
    queries = defaultdict(list)
    for sample in {each.texts: each for each in samples}.values():
        queries[sample.texts[0]].append(sample)
    lone = [each[0] for each in queries.values() if len(each) == 1]
    if len(lone) > 1:
        log.notes.append(f"{len(lone)} queries have one passage, and are ordered among each other.")
    size = min(max(len(samples) // 64, 2), 8)
    groups = []
    for members in [*(each for each in queries.values() if len(each) > 1), lone]:
        count = max(len(members) // size, 1)
        groups += [members[start::count] for start in range(count)]
    for sample in (group[0] for group in groups if len(group) == 1):
        log.skip(sample.place, "its query has no other passage")
    return [group for group in groups if len(group) > 1]


def _encode_texts(
    tokenizer: Any, checkpoint: Checkpoint, graph: Graph, groups: list[list[RawSample]], log: SampleLog
) -> Iterator[Encoded]:
    most = _most_tokens(tokenizer, checkpoint)
    for group in groups:
        texts = [list(column) for column in zip(*(sample.texts for sample in group), strict=True)]
        log.used += len(group)
        log.truncated += sum(len(ids) > most for ids in tokenizer(*texts, verbose=False)["input_ids"])
        arrays = tokenizer(
            *texts,
            truncation=True,
            max_length=most,
            padding=len(group) > 1,
            return_attention_mask=True,
            return_token_type_ids=None if "token_type_ids" in graph.inputs else False,
            return_tensors="np",
        )
        # As Optimum fills in what a tokenizer does not give.
        zeros = arrays["input_ids"] * 0
        usual = {"token_type_ids": zeros, "position_ids": (zeros + 1).cumsum(-1) - 1}
        shown = "\n".join(" | ".join(sample.texts)[:SHOWN_CHARACTERS] for sample in group)
        preview = {"place": ", ".join(sample.place for sample in group), "text": shown.replace("\0", " ")}
        yield Encoded(usual | dict(arrays), preview, group[0].label)


def _encode_image(
    processor: Any, checkpoint: Checkpoint, file: Path, _: SampleLog
) -> tuple[Any, dict[str, str]]:
    config = checkpoint.config
    channels = config["pretrained_cfg"]["input_size"][0] if checkpoint.is_timm else config.get("num_channels")
    image = media.read_image(file, "L" if channels == 1 else "RGB")
    return processor(image, return_tensors="np"), {"jpeg": media.thumbnail(image)}


def _encode_audio(extractor: Any, _: Checkpoint, file: Path, log: SampleLog) -> tuple[Any, dict[str, str]]:
    wave, is_cut = media.read_audio(file, extractor.sampling_rate, MOST_SECONDS)
    log.truncated += is_cut
    options = {"sampling_rate": extractor.sampling_rate, "return_attention_mask": True}
    return extractor(wave, return_tensors="np", **options), {}


FILE_ENCODERS: dict[str, Callable[[Any, Checkpoint, Path, SampleLog], tuple[Any, dict[str, str]]]] = {
    "image": _encode_image,
    "audio": _encode_audio,
}


def read_raw_samples(path: Path, task: Task, columns: str | None, log: SampleLog) -> list[RawSample]:
    if task.medium == "text":
        if path.is_dir() or path.suffix.lower() not in tables.SUFFIXES:
            raise Refusal(f"{task.name} takes text in a .txt, .csv, .tsv or .jsonl file, not {path}", USAGE)
        chats = language.read_chats(path, log) if task.continues_text and columns is None else []
        most = MOST_DECODED if task.has_decoder or task.continues_text else MOST_TEXTS
        return log.thin(chats or read_texts(path, task, columns, log), most)
    if not path.is_dir():
        raise Refusal(f"{task.name} takes a folder of {task.medium} files, not {path}", USAGE)
    if columns is not None:
        raise Refusal(f"--columns is for a file of text, and {path} is a folder", USAGE)
    return log.thin(media.list_files(path), MOST_DECODED if task.has_decoder else MOST_FILES)


def encode(
    samples: list[RawSample],
    preprocessor: Any,
    checkpoint: Checkpoint,
    task: Task,
    graph: Graph,
    log: SampleLog,
) -> Iterator[Encoded]:
    if task.continues_text:
        for sample, feed in language.encode(preprocessor, checkpoint, graph, samples, log):
            shown = sample.texts[0][:SHOWN_CHARACTERS].replace("\0", " ")
            yield Encoded(feed, {"place": sample.place, "text": shown}, None)
        return
    if task.medium == "text":
        groups = _group_by_query(samples, log) if task.is_ranked else [[sample] for sample in samples]
        yield from _encode_texts(preprocessor, checkpoint, graph, groups, log)
        return
    for sample in samples:
        assert sample.file
        try:
            arrays, preview = FILE_ENCODERS[task.medium](preprocessor, checkpoint, sample.file, log)
        except media.Unreadable as error:
            log.skip(sample.place, str(error))
            continue
        log.used += 1
        yield Encoded(arrays, {"place": sample.place} | preview, sample.label)
