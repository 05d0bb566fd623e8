"""Refusals, and the care that their text holds no secret."""

import importlib
import importlib.metadata
import os
import re
from typing import Any
from urllib.parse import quote, unquote

USAGE, INPUT, UNAVAILABLE = 1, 2, 9  # As in common/error.h.

# Unless the wheel is installed, pip would look for its name in an index, where it may be anyone's.
_COMMAND = (
    "pip install 'kiln-onnx[hf]'"
    if any(importlib.metadata.distributions(name="kiln-onnx"))
    else "pip install 'WHEEL[hf]' with the file from `make wheel`"
)
INSTALL = f"get it by {_COMMAND} (or set KILN_PYTHON to a Python that has it)"


def _secrets() -> list[str]:
    found = [os.environ.get(name, "").strip() for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")]
    for name, url in os.environ.items():
        if name == "HF_ENDPOINT" or name.lower().endswith("_proxy"):
            password = url.rpartition("@")[0].split("://")[-1].split(":", 1)[-1]
            # A parser that trips over a stray character quotes the part before it.
            found += [password, quote(password), unquote(password), re.split(r"[/?#@]", password)[0]]
    return sorted(filter(None, found), key=len, reverse=True)


def without_secrets(text: str) -> str:
    text = re.sub(r"(?<=://)\S*@", lambda match: _keep_revision(text, match), text)
    text = re.sub(r"\bhf_[A-Za-z0-9]{20,}", "***", text)
    for secret in _secrets():
        text = text.replace(secret, "***")
    return text


def _keep_revision(text: str, match: re.Match[str]) -> str:
    """In hf://OWNER/REPO@REVISION, what comes before the sign is no password."""
    return match[0] if text.endswith("hf://", 0, match.start()) else ""


class Refusal(Exception):
    def __init__(self, message: str, status: int = INPUT) -> None:
        self.message, self.status = without_secrets(" ".join(message.split())), status
        super().__init__(self.message)


class MissingPackage(Refusal):
    """Another Python may have it."""


def require(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingPackage(f"{purpose} needs Python's {error.name or module}; {INSTALL}") from None


def quoted(error: Exception) -> str:
    """A library's error, cut to fit a message."""
    return without_secrets(" ".join(str(error).split()))[:400] or type(error).__name__
