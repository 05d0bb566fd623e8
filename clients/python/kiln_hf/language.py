"""Language models: prompts from text or chats, and the check of an export through its cache."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .checkpoint import Checkpoint
from .errors import Refusal, quoted, require
from .feeds import Feed
from .graph import Graph
from .samples import Message, RawSample, SampleLog
from .tables import read_lines

PAST = "past_key_values"
MOST_TOKENS, MOST_IN_ALL = 512, 32768
CHAT_FIELDS = ("messages", "conversations", "conversation")
ROLES = {"human": "user", "gpt": "assistant"}  # As ShareGPT has them.
PURPOSE = "a language model"


def has_cache(graph: Graph) -> bool:
    return any(name.startswith(PAST) for name in graph.inputs)


def context_length(checkpoint: Checkpoint) -> int | None:
    return checkpoint.config.get("max_position_embeddings") or checkpoint.config.get("n_positions")


def _read_message(message: Any) -> Message | None:
    if not isinstance(message, dict):
        return None
    role, content = message.get("role", message.get("from")), message.get("content", message.get("value"))
    if isinstance(content, list):
        content = "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return (ROLES.get(role, role), content) if isinstance(role, str) and isinstance(content, str) else None


def _read_chat(line: str) -> tuple[Message, ...]:
    try:
        record = json.loads(line)
    except ValueError:
        return ()
    if isinstance(record, dict):
        record = next((record[name] for name in CHAT_FIELDS if name in record), None)
    messages = list(map(_read_message, record)) if isinstance(record, list) else []
    return tuple(each for each in messages if each) if all(messages) else ()


def read_chats(path: Path, log: SampleLog) -> list[RawSample]:
    """Empty unless it is a .jsonl with messages."""
    lines = read_lines(path) if path.suffix.lower() in (".jsonl", ".ndjson") else []
    chats = [(f"line {number}", _read_chat(line)) for number, line in lines]
    if not any(messages for _, messages in chats):
        return []
    for place in (place for place, messages in chats if not messages):
        log.skip(place, "it has no list of messages, each with a role and text")
    return [
        RawSample(place, ("\n".join(text for _, text in messages),), messages=messages)
        for place, messages in chats
        if messages
    ]


def tokenize(tokenizer: Any, sample: RawSample) -> list[int]:
    """With a chat template, a plain text is the user's message. Without one, a chat is its texts."""
    if not tokenizer.chat_template:
        return list(tokenizer(sample.texts[0], verbose=False)["input_ids"])
    messages = [
        {"role": role, "content": text} for role, text in sample.messages or [("user", *sample.texts)]
    ]
    require("jinja2", "a chat template")
    asks = messages[-1]["role"] != "assistant"
    try:
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=asks)
    except Exception as error:
        raise Refusal(f"the model's chat template refuses {sample.place}: {quoted(error)}") from None
    return list(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def first_feed(ids: Any, graph: Graph) -> Feed:
    """For ids of shape [1, length], with an empty cache."""
    np = require("numpy", PURPOSE)
    positions = np.arange(ids.shape[1])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": positions[None]}
    feed |= {"cache_position": positions, "use_cache_branch": np.array([False])}
    for name in (name for name in graph.inputs if name.startswith(PAST)):
        feed[name] = np.zeros([1, *graph.shapes[name][1:]])
    return feed


def encode(
    tokenizer: Any, checkpoint: Checkpoint, graph: Graph, samples: list[RawSample], log: SampleLog
) -> Iterator[tuple[RawSample, Feed]]:
    np = require("numpy", PURPOSE)
    most = min(MOST_TOKENS, context_length(checkpoint) or MOST_TOKENS)
    prompts = []
    for sample in samples:
        if ids := tokenize(tokenizer, sample):
            prompts.append((sample, ids))
        else:
            log.skip(sample.place, "it has no token")
    total = sum(min(len(ids), most) for _, ids in prompts)
    for sample, ids in log.thin(prompts, len(prompts) * MOST_IN_ALL // max(total, 1)):
        log.used += 1
        log.truncated += len(ids) > most
        yield sample, first_feed(np.array([ids[:most]]), graph)


def export_error(session: Any, run_checkpoint: Callable[[Feed], Any], feed: Feed) -> float:
    """The export takes the last token through its cache, and PyTorch takes them all at once."""
    np = require("numpy", PURPOSE)
    names, ids = [each.name for each in session.get_outputs()], feed["input_ids"]
    by_token = ("input_ids", "position_ids", "cache_position")
    inputs, parts = dict(feed), []
    for start, end in ((0, ids.shape[1] - 1), (ids.shape[1] - 1, ids.shape[1])):
        if start == end:
            continue
        inputs |= {name: feed[name][..., start:end] for name in by_token if name in feed}
        if "attention_mask" in feed:
            inputs["attention_mask"] = feed["attention_mask"][:, :end]
        outputs = dict(zip(names, session.run(None, inputs), strict=True))
        parts.append(outputs.pop("logits"))
        inputs |= {name.replace("present", PAST): value for name, value in outputs.items()}
    want = run_checkpoint({"input_ids": ids})["logits"].numpy()
    errors = np.linalg.norm(np.concatenate(parts, 1) - want, axis=-1) / np.linalg.norm(want, axis=-1)
    return float(errors.max())
