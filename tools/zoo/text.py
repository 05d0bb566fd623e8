"""Real English, from the language reference that ships with Python for its help() command.

That text is by the Python Software Foundation and its contributors, under the PSF licence.
"""

import re
from pydoc_data.topics import topics

import numpy as np


def sentences(part):
    """The part's share of the reference's sentences of plain prose: about 200."""
    paragraphs = [paragraph for _, topic in sorted(topics.items()) for paragraph in topic.split("\n\n")]
    prose = [" ".join(paragraph.split()) for paragraph in paragraphs if not paragraph.startswith(" ")]
    found = [sentence for text in prose for sentence in re.split(r"(?<=\.) (?=[A-Z])", text)]
    plain = [sentence for sentence in found if re.fullmatch(r"[A-Z][A-Za-z ,;-]{30,240}\.", sentence)]
    return part.share(list(dict.fromkeys(plain)))


def batches(part):
    """Sentences in batches. Every fourth has two, so that padding is exercised."""
    pool = iter(sentences(part))
    return [[next(pool) for _ in range(2 if i % 4 == 3 else 1)] for i in range(part.count)]


def encode(tokenizer, texts):
    """A BERT-style feed, from a `tokenizers.Tokenizer`."""
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(texts)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(row, key) for row in rows], np.int64) for name, key in fields.items()}


def passages(tokenizer, part, length):
    """Feeds of exactly `length` tokens, with no padding."""
    tokenizer.enable_truncation(length)
    pool = sentences(part)
    return [encode(tokenizer, [" ".join(part.rng.permutation(pool))]) for _ in range(part.count)]


def mixed_batches(tokenizer, part, size: int, longest: int, pairs: bool) -> list:
    """Batches of passages of one to four sentences, cut at `longest` tokens and padded to the longest.

    With `pairs`, each follows a query of six words.
    """
    tokenizer.enable_truncation(longest)
    pool = sentences(part)

    def item() -> str | tuple[str, str]:
        passage = " ".join(part.rng.choice(pool, part.rng.integers(1, 5)))
        source = passage if part.rng.random() < 0.5 else part.rng.choice(pool)
        return (" ".join(source.split()[:6]), passage) if pairs else passage

    return [encode(tokenizer, [item() for _ in range(size)]) for _ in range(part.count)]
