"""What the benchmark asks of a converted language model, on whatever runtime."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bench.runners import Runner

CHUNK, CONTEXTS = 512, (128, 1024)


class Session(Protocol):
    def logits(self, ids: np.ndarray) -> np.ndarray:
        """After each token of the second half."""

    def prompter(self, ids: np.ndarray) -> Runner: ...

    def stepper(self, context: int) -> Runner:
        """One step after that many tokens."""

    def cache_bytes(self, context: int) -> int: ...


@dataclass
class Contender:
    size_bytes: int  # Without the tokenizer.
    open: Callable[[int], Session]  # On so many threads.
