"""all-MiniLM-L6-v2, which is published as ONNX and so needs no exporter."""

import shutil

from tokenizers import Tokenizer
from zoo import hub, text

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def fetch(path):
    tokenizer = Tokenizer.from_file(hub.download(REPOSITORY, "tokenizer.json"))
    shutil.copyfile(hub.download(REPOSITORY, "onnx/model.onnx"), path)
    return lambda part: [text.encode(tokenizer, batch) for batch in text.batches(part)]
