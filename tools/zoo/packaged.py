"""Pretrained ONNX models that their makers ship inside Python packages."""

import json
import shutil
import sys
from collections import defaultdict
from importlib.metadata import distribution
from itertools import zip_longest
from pathlib import Path

import numpy as np
from support.kiln import stock_session
from zoo import images, speech

FILE_TYPES = (".py", ".h", ".json", ".txt", ".png", ".so", ".html", ".cmake", ".yaml", ".md", ".gz", ".pc")


def _shipped(package, path):
    return Path(distribution(package).locate_file(f"{package}/{path}"))


def ocr_detector(path):
    shutil.copyfile(_shipped("rapidocr", "models/ch_PP-OCRv4_det_infer.onnx"), path)
    return lambda part: [{"x": images.to_tensor(page)} for page in images.pages(part, (320, 256))]


def ocr_classifier(path):
    """Tells whether a line is upside down, as half of the samples are."""
    shutil.copyfile(_shipped("rapidocr", "models/ch_ppocr_mobile_v2.0_cls_infer.onnx"), path)
    return lambda part: [
        {"x": images.to_line_tensor(line.rotate(180 * (i % 2)), 192)}
        for i, line in enumerate(images.text_lines(part, (192, 48)))
    ]


def ocr_recogniser(path):
    shutil.copyfile(_shipped("rapidocr", "models/ch_PP-OCRv4_rec_infer.onnx"), path)
    return lambda part: [
        {"x": images.to_line_tensor(line, 320)} for line in images.text_lines(part, (320, 48))
    ]


def magika(path):
    """Tells a file's type from its two ends. The files are those of the running environment."""
    shutil.copyfile(_shipped("magika", "models/standard_v3_3/model.onnx"), path)
    config = json.loads(_shipped("magika", "models/standard_v3_3/config.min.json").read_text())
    by_type = defaultdict(list)
    for file in sorted(Path(sys.prefix).rglob("*")):
        if file.suffix in FILE_TYPES and file.is_file() and 256 < file.stat().st_size < 2**20:
            by_type[file.suffix].append(file)

    def ends(file):
        content = file.read_bytes().strip()
        head, tail = content[: config["beg_size"]], content[-config["end_size"] :]
        gap = [config["padding_token"]] * (config["beg_size"] + config["end_size"] - len(head) - len(tail))
        return {"bytes": np.array([[*head, *gap, *tail]], np.int32)}

    def feeds(part):
        one_of_each = zip_longest(*(part.share(files) for files in by_type.values()))
        return [
            ends(file) for file in [file for files in one_of_each for file in files if file][: part.count]
        ]

    return feeds


def silero_vad(path):
    """Detects speech in a stream. A sample is one step, with the state that the steps before left."""
    shutil.copyfile(_shipped("silero_vad", "data/silero_vad.onnx"), path)
    session = stock_session(path)
    rate, step, context = speech.RATE, 512, 64

    def feeds(part):
        audio = speech.recording(part, speech.utterances(part, 3))
        state, steps = np.zeros((2, 1, 128), np.float32), []
        for start in range(context, len(audio) - step, step):
            window = audio[None, start - context : start + step]
            steps.append({"input": window, "state": state, "sr": np.array(rate, np.int64)})
            state = session.run(None, steps[-1])[1]
        return [steps[i] for i in part.rng.choice(len(steps), part.count, replace=False)]

    return feeds
