"""Who takes part. A contender is a converter of conversions.py, and what runs its output."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench import runners


@dataclass(frozen=True)
class Contender:
    converter: str | None  # None for the original.
    load: Callable[[Path, int], runners.Runner]
    is_peer: bool = False  # Speeds are given over the fastest of these.
    by_default: bool = True


CONTENDERS = {
    "fp32": Contender(None, runners.stock),
    "openvino-fp32": Contender(None, runners.openvino_fixed, by_default=False),
    "ort-dynamic": Contender("ort-dynamic", runners.stock, is_peer=True, by_default=False),
    "ort-best": Contender("ort-best", runners.stock, is_peer=True),
    "openvino": Contender("openvino", runners.openvino, is_peer=True),
    "openvino-fixed": Contender("openvino", runners.openvino_fixed, is_peer=True),
    "kiln-stock": Contender("kiln", runners.stock),
    "kiln": Contender("kiln", runners.provider),
}
