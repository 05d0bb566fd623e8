"""Job options, from Python's values to the text of the kiln command's flags."""

import json
import numbers
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from .connection import KilnError, Status

Option = str | float | Iterable[str | int] | Mapping[str, Iterable[int]] | None


def _text(name: str, value: object) -> str:
    if isinstance(value, bool | np.bool_):
        words = ("false", "true") if name == "allow-unproven" else ("off", "on")
        return words[bool(value)]
    if isinstance(value, str | numbers.Real):
        return str(value)
    if isinstance(value, Mapping) and name == "input-shapes":
        return ",".join(f"{key}:{'x'.join(map(str, shape))}" for key, shape in value.items())
    if isinstance(value, list | tuple | set | frozenset):
        items = [_text(name, item) for item in value]
        items = items if isinstance(value, list | tuple) else sorted(items)  # For the cache's sake.
        return "|".join(f"({item})" for item in items) if name == "keep-nodes" else ",".join(items)
    raise KilnError(
        Status.USAGE, f"{name} takes text, a number or a list of them, not {type(value).__name__}"
    )


def option_texts(options: Mapping[str, Option]) -> dict[str, str]:
    """An option that is None is left out."""
    named = {key.replace("_", "-"): value for key, value in options.items() if value is not None}
    return {name: _text(name, value) for name, value in named.items()}


def follow_recipe(options: dict[str, str], path: Path) -> dict[str, str]:
    """Adds the recipe's precision and target, and refuses what contradicts it. The job names a faulty one."""
    try:
        recipe = json.loads(path.read_text(encoding="utf-8-sig"))
        precision, seed = recipe["precision"], recipe["seed"]
    except (ValueError, TypeError, KeyError):
        return options
    if not isinstance(precision, str) or not isinstance(seed, int):
        return options
    target = str(recipe.get("target", "tensorrt" if recipe.get("flat_qdq") else "kiln"))
    settled = {"precision": precision, "seed": str(seed), "target": target}
    settled["format"] = {"kiln": "fused", "tensorrt": "qdq"}.get(target, f"that of {target}")
    for name, value in settled.items():
        if options.get(name, value) not in (value, "auto"):
            raise KilnError(
                Status.USAGE, f"{name}={options[name]} does not go with a recipe whose {name} is {value}"
            )
    return options | {"precision": precision, "target": target}
