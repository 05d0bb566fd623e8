"""Recipes and converted models, as kiln writes them, and manifests."""

import json
import tempfile
from pathlib import Path

import onnx
from support import kiln
from support.graphs import random_feeds

OPTIONS = {
    "int8": ["--scaling", "static", "--smooth", "on", "--correct-bias", "on"],
    "qdq": ["--format", "qdq"],
    "fp8": ["--precision", "fp8"],
    "fp16": ["--precision", "fp16"],
}


def convert(model):
    models, recipes, feeds = [], [], random_feeds(onnx.load(model), 24)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "saved.json")
        common = [
            "--goal",
            "size",
            "--max-error",
            "1",
            "--allow-unproven",
            "--threads",
            "1",
            "--save-recipe",
            path,
        ]
        for name, options in OPTIONS.items():
            done = kiln.convert(folder, model, feeds, *common, *options, name=name)
            assert done.status == 0, done.stderr
            models.append((f"good-{name}", done.output.read_bytes()))
            recipes.append((f"good-{name}", json.dumps(json.loads(path.read_text())).encode()))
    first_format = json.loads(recipes[0][1]) | {"kiln_recipe": 1, "tensors": []}
    recipes.append(("good-format-1", json.dumps(first_format).encode()))
    return models, [*recipes, ("bad-cut", recipes[0][1][:-9])]


def manifests():
    def manifest(*models):
        return json.dumps({"version": 1, "models": models}).encode()

    queue = {"name": "b", "priority": 5, "memory": "8G", "timeout": 60, "recipe": "r.json"}
    search = {"max_error": 0.02, "goal": "size", "quant-bounds": "-127,127", "scaling": "static"}
    yield "good-paths", manifest({"model": "a/onnx/model.onnx"}, {"model": "b.onnx", "samples": "s"} | queue)
    yield "good-marked", b"\xef\xbb\xbf" + manifest({"model": "a", "precision": "int8,fp16"} | search)
    shapes = ["x:[1,3,8,8],ids:[2]", "x:1x3x8x8", "x:1,3,8,8 ids:2,2", "ids:[]"]
    for metric, spec in zip(["top5", "iou:0.5", "accuracy:labels", "ctc:0"], shapes, strict=True):
        yield f"good-{metric[:3]}", manifest({"model": "a", "input-shapes": spec, "metric": metric})
    yield "bad-key", manifest({"model": "a", "precison": "int8"})
