"""Raw samples, and the count of what became of them."""

import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

NAMED_SKIPS = 20
T = TypeVar("T")
Message = tuple[str, str]  # A role, and what it says.


@dataclass(frozen=True)
class RawSample:
    place: str  # Where the user finds it: "line 12", or a path within the folder.
    texts: tuple[str, ...] = ()
    file: Path | None = None
    label: str | None = None
    messages: tuple[Message, ...] = ()


@dataclass
class SampleLog:
    """It goes into the report, so it holds no sample's content."""

    used: int = 0
    truncated: int = 0
    left_out: int = 0
    labelled: int = 0
    skips: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def skip(self, place: str, reason: str) -> None:
        self.skips.append({"place": place, "reason": reason})

    def thin(self, items: list[T], most: int) -> list[T]:
        """Keeps the same random ones each time, in their order."""
        if len(items) <= most:
            return items
        self.left_out += len(items) - most
        return [items[index] for index in sorted(random.Random(0).sample(range(len(items)), most))]

    def to_json(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("used", "truncated", "left_out", "labelled")}
        return counts | {"skipped": len(self.skips), "skips": self.skips[:NAMED_SKIPS], "notes": self.notes}
