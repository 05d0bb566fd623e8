"""Crops of the photographs that scikit-image ships, and rendered text."""

import textwrap
from pathlib import Path

import numpy as np
import skimage
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from zoo import text

# skimage.data documents each one's author and licence.
PHOTOGRAPHS = (
    *("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"),
    *("coins.png", "clock_motion.png", "brick.png", "grass.png", "hubble_deep_field.jpg", "retina.jpg"),
)


def to_tensor(image, mean=0.5, deviation=0.5):
    """Normalised, as [1, 3, height, width]."""
    pixels = (np.asarray(image) / 255 - mean) / deviation
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def photograph_crops(part, side):
    """There are too few photographs to halve, so the parts differ in their crops."""
    photographs = [Image.open(Path(skimage.data_dir, name)).convert("RGB") for name in PHOTOGRAPHS]
    for i in range(part.count):
        photograph = photographs[i % len(photographs)]
        size = min(photograph.size) * part.rng.uniform(0.5, 0.95)
        left, top = (part.rng.uniform(0, extent - size) for extent in photograph.size)
        yield photograph.resize((side, side), box=(left, top, left + size, top + size))


def _scanned(lines, size, origin, font_size, rng):
    """Dark text on tinted paper, a little skewed, blurred and noisy."""
    paper, ink = (tuple(rng.integers(*levels, 3).tolist()) for levels in ((200, 256), (0, 70)))
    image = Image.new("RGB", size, paper)
    font = ImageFont.load_default(font_size)
    ImageDraw.Draw(image).multiline_text(origin, "\n".join(lines), ink, font, spacing=font_size * 0.8)
    image = image.rotate(rng.uniform(-1.5, 1.5), Image.Resampling.BILINEAR, fillcolor=paper)
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.8))))
    return Image.fromarray((pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8))


def pages(part, size):
    for sentence in text.sentences(part)[: part.count]:
        font_size = int(part.rng.integers(14, 26))
        lines = textwrap.wrap(sentence, int(1.7 * size[0] / font_size))
        yield _scanned(lines, size, part.rng.integers(8, 40, 2).tolist(), font_size, part.rng)


def text_lines(part, size):
    """Lines cut close round their text, as a detector gives them: of the height in `size`, and no wider."""
    width, height = size
    per_line = int(2.2 * width / height)
    lines = [line for sentence in text.sentences(part) for line in textwrap.wrap(sentence, per_line)]
    for i in part.rng.permutation(len(lines))[: part.count]:
        font_size = int(part.rng.integers(20, 44))
        font, margin = ImageFont.load_default(font_size), font_size // 5
        box = (int(font.getlength(lines[i])) + 2 * margin, sum(font.getmetrics()) + margin)
        image = _scanned([lines[i]], box, (margin, margin // 2), font_size, part.rng)
        yield image.resize((min(round(box[0] * height / box[1]), width), height), Image.Resampling.BILINEAR)


def to_line_tensor(line, width):
    """With zeros on the right up to `width`, as PaddleOCR batches its lines."""
    return np.pad(to_tensor(line), [(0, 0), (0, 0), (0, 0), (0, width - line.width)])
