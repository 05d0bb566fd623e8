"""How a model generates text, as data for the worker's loop. docs/internals/generation.md has the format."""

import json
import re
from pathlib import Path
from typing import Any

from .checkpoint import Checkpoint
from .errors import Refusal, require

MOST_NEW_TOKENS = 256  # Where the model states no limit. transformers' own, 20, would cut most texts short.
PURPOSE = "a model that generates text"


def _listed(tokens: Any) -> list[int]:
    return [] if tokens is None else [tokens] if isinstance(tokens, int) else list(tokens)


def stated_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """As transformers reads them: older checkpoints have them in config.json."""
    stated = checkpoint.settings("generation_config.json") or checkpoint.config
    return {key: value for key, value in stated.items() if value is not None}


def _languages(stated: dict[str, Any]) -> list[int]:
    """The one that is set, or all of them, for the model to choose from."""
    known = stated["lang_to_id"]
    if "language" not in stated:
        return sorted(known.values())
    codes = require("transformers.models.whisper.tokenization_whisper", PURPOSE).TO_LANGUAGE_CODE
    language = str(stated["language"]).lower()
    token = language if language in known else f"<|{codes.get(language, language)}|>"
    if token not in known:
        raise Refusal(f"generation_config.json names the language '{language}', which the model lacks")
    return [known[token]]


def _forced(stated: dict[str, Any], config: dict[str, Any]) -> list[list[int]]:
    """For each of the first new tokens, those that it may be."""
    pairs = stated.get("forced_decoder_ids") or config.get("forced_decoder_ids") or []
    forced = [_listed(token) for _, token in pairs]
    if "lang_to_id" in stated and ("language" in stated or "task" in stated or not forced or not forced[0]):
        task = stated.get("task_to_id", {}).get(stated.get("task", "transcribe"))
        rest = forced[1:] if "language" not in stated and "task" not in stated else [_listed(task)]
        forced = [_languages(stated), *rest]
    plain = _listed(stated.get("no_timestamps_token_id"))
    if plain and plain not in forced:
        forced.append(plain)
    return [each for each in forced or [_listed(stated.get("forced_bos_token_id"))] if each]


def _pieces(tokenizer: Any) -> list[str]:
    """What each token adds to a text, as a character for each byte."""
    spelling = require("transformers.convert_slow_tokenizer", PURPOSE).bytes_to_unicode()
    byte_of = {character: byte for byte, character in spelling.items()}
    silent = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    silent |= {tokenizer.eos_token_id, tokenizer.pad_token_id}
    before = tokenizer.tokenize("a")  # A text's first token loses its space.
    skipped = len(tokenizer.convert_tokens_to_string(before))

    def spell(token: str) -> bytes:
        text: str = tokenizer.convert_tokens_to_string([*before, token])[skipped:]
        if "\ufffd" in text and (byte := re.fullmatch(r"<0x([0-9A-F]{2})>", token)):
            return bytes.fromhex(byte[1])
        if "\ufffd" in text and set(token) <= set(byte_of):  # Part of a character.
            return bytes(map(byte_of.__getitem__, token))
        return text.encode()

    tokens = enumerate(tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))))
    return ["" if at in silent or token is None else spell(token).decode("latin-1") for at, token in tokens]


def describe(checkpoint: Checkpoint, tokenizer: Any) -> dict[str, Any]:
    """For greedy decoding under the checkpoint's own rules."""
    stated, config = stated_settings(checkpoint), checkpoint.config

    def token(name: str) -> list[int]:
        return _listed(stated.get(f"{name}_token_id", config.get(f"{name}_token_id")))

    start = (token("decoder_start") or token("bos")) if config.get("is_encoder_decoder") else []
    if config.get("is_encoder_decoder") and not start:
        raise Refusal(f"{checkpoint.name} states no decoder_start_token_id, so it cannot generate")
    most = stated.get("max_new_tokens") or stated.get("max_length", len(start) + MOST_NEW_TOKENS) - len(start)
    positions = config.get("max_target_positions") or config.get("max_position_embeddings")
    banned = [words[0] for words in stated.get("bad_words_ids", []) if len(words) == 1]
    return {
        "start": start,
        "end": token("eos"),
        "pad": (token("pad") or token("eos") or [0])[0],
        "min_tokens": max(stated.get("min_new_tokens") or stated.get("min_length", 0) - len(start), 0),
        "max_tokens": min(most, positions - len(start)) if positions else most,
        "forced": _forced(stated, config),
        "forced_last": _listed(stated.get("forced_eos_token_id")),
        "suppressed": [*stated.get("suppress_tokens", []), *banned],
        "suppressed_first": stated.get("begin_suppress_tokens", []),
        "no_repeat_ngram": stated.get("no_repeat_ngram_size", 0),
        "repetition_penalty": stated.get("repetition_penalty", 1),
        "pieces": _pieces(tokenizer),
    }


def save(settings: dict[str, Any], scratch: Path) -> Path:
    (path := scratch / "generation.json").write_text(json.dumps(settings, sort_keys=True))
    return path
