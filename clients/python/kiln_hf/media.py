"""Folders of pictures or of sound, whose subfolders name classes."""

import base64
import io
import os
from pathlib import Path
from typing import Any

from .errors import require
from .samples import RawSample

THUMBNAIL_PIXELS = 160


class Unreadable(Exception):
    """Its text goes into the report, so it holds no path."""


def list_files(folder: Path) -> list[RawSample]:
    samples, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(
            name for name in folders if name[0] != "." and os.path.realpath(Path(parent, name)) not in seen
        )
        for path in (Path(parent, name) for name in sorted(names) if name[0] != "."):
            place = os.fsencode(path.relative_to(folder)).decode(errors="replace")
            label = path.parent.name if path.parent != folder else None
            samples.append(RawSample(place, file=path, label=label))
    return samples


def _check_regular(path: Path) -> None:
    if not path.is_file():
        raise Unreadable("it is not a regular file")


def read_image(path: Path, mode: str) -> Any:
    """Upright, and without transparency, as transformers' pipelines load it."""
    pillow, operations = (require(f"PIL.{name}", "reading pictures") for name in ("Image", "ImageOps"))
    _check_regular(path)
    try:
        with pillow.open(path) as opened:
            image = operations.exif_transpose(opened)
            if image.mode.startswith("I;16"):  # Converting it directly would clip it at 255.
                image = image.convert("I").point(lambda value: value / 257)
            return image.convert(mode)
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        raise Unreadable(f"Pillow cannot read it ({type(error).__name__})") from None


def thumbnail(image: Any) -> str:
    """A JPEG in base64, with none of the picture's metadata."""
    small, content = image.copy(), io.BytesIO()
    small.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    small.info.clear()
    small.save(content, "JPEG")
    return base64.b64encode(content.getvalue()).decode()


def read_audio(path: Path, rate: int, most_seconds: int) -> tuple[Any, bool]:
    """One channel at `rate`, and whether it was cut short."""
    soundfile, soxr = (require(name, "reading audio") for name in ("soundfile", "soxr"))
    _check_regular(path)
    try:
        with path.open("rb") as content, soundfile.SoundFile(content) as sound:
            wave = sound.read(most_seconds * sound.samplerate, dtype="float32", always_2d=True)
            own_rate, is_cut = sound.samplerate, sound.frames > most_seconds * sound.samplerate
    except (OSError, soundfile.SoundFileError):
        raise Unreadable("libsndfile cannot read it") from None
    if len(wave) * 10 < own_rate:
        raise Unreadable("it is shorter than a tenth of a second")
    return soxr.resample(wave.mean(axis=1), own_rate, rate), is_cut
