"""A Hugging Face hub on loopback, and tiny checkpoints that need no PyTorch."""

import contextlib
import hashlib
import http.server
import json
import os
import re
import sys
import threading
from urllib.parse import unquote, urlsplit

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WORDS = [f"w{index}" for index in range(59)] + ["café"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]


def commit_of(revision):
    return hashlib.sha1(revision.encode()).hexdigest()


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the server's FOLDER/OWNER/REPO/REVISION/, unless it has a `refusal`: a status."""

    def find(self, repository, revision):
        folders = list((self.server.folder / repository).glob("*"))
        return next((each for each in folders if revision in (each.name, commit_of(each.name))), None)

    def describe(self, folder, repository, kind):
        files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
        if kind == "revision":
            siblings = [{"rfilename": name} for name in files]
            return {"id": repository, "sha": commit_of(folder.name), "siblings": siblings}
        return [
            {"type": "file", "path": name, "size": path.stat().st_size, "oid": commit_of(name)}
            for name, path in files.items()
        ]

    def do_GET(self):
        self.server.requests.append(self)
        path = unquote(urlsplit(self.path).path)
        api = re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/(revision|tree)/(.+))?", path)
        file = re.fullmatch(r"/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)", path)
        match = api or file
        folder = match and self.find(match[1], match[3] or "main")
        if self.server.refusal or not folder or not (api or (folder / file[4]).is_file()):
            return self.send_error(self.server.refusal or 404)
        if api:
            content = json.dumps(self.describe(folder, api[1], api[2] or "revision")).encode()
        else:
            content = (folder / file[4]).read_bytes()
        self.send_response(200)
        self.send_header("X-Repo-Commit", commit_of(folder.name))
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("Content-Length", len(content))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve_hub(folder, monkeypatch):
    """Aims the commands that a test starts at it, with a cache of their own."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING_FACE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.requests, server.refusal = folder / "hub", [], None
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.downloads = lambda: [each.path for each in server.requests if each.command == "GET"]
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(folder / "home"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        monkeypatch.setenv("KILN_PYTHON", sys.executable)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def write_tokenizer(folder):
    settings = {"tokenizer_class": "BertTokenizer", "model_max_length": 24, "strip_accents": False}
    return write_files(folder, {"vocab.txt": "\n".join(VOCABULARY), "tokenizer_config.json": settings})


def _save(folder, nodes, inputs, output, shapes):
    rng = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array((rng.normal(size=shape) / np.sqrt(shape[0])).astype(np.float32), name)
        for name, shape in shapes.items()
    ]
    graph = helper.make_graph(nodes, "tiny", inputs, [output], weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    (folder / "onnx").mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "onnx/model.onnx")
    return folder


def text_checkpoint(folder, labels=None):
    """With its own ONNX file: a classifier for `labels`, or else a sentence-transformers model."""
    config = {"model_type": "bert", "architectures": ["BertModel"], "max_position_embeddings": 32}
    shapes = {"table": (len(VOCABULARY), 128), "w": (128, 128)}
    nodes = [
        helper.make_node("Gather", ["table", "input_ids"], ["embedded"]),
        helper.make_node("MatMul", ["embedded", "w"], ["mixed"]),
        helper.make_node("Tanh", ["mixed"], ["last_hidden_state"]),
    ]
    output = helper.make_tensor_value_info("last_hidden_state", TensorProto.FLOAT, ["batch", "tokens", 128])
    if labels:
        config |= {"architectures": ["BertForSequenceClassification"], "id2label": dict(enumerate(labels))}
        shapes["head"] = (128, len(labels))
        nodes += [
            helper.make_node("ReduceMean", ["last_hidden_state"], ["pooled"], axes=[1], keepdims=0),
            helper.make_node("MatMul", ["pooled", "head"], ["logits"]),
        ]
        output = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", len(labels)])
    else:
        stages = {"Transformer": "", "Pooling": "1_Pooling"}
        modules = [
            {"type": f"sentence_transformers.models.{kind}", "path": at} for kind, at in stages.items()
        ]
        pooling = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False, "include_prompt": True}
        write_files(folder, {"modules.json": modules, "1_Pooling/config.json": pooling})
    write_files(write_tokenizer(folder), {"config.json": config, "README.md": "---\nlicense: mit\n---\n"})
    inputs = [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "tokens"])]
    return _save(folder, nodes, inputs, output, shapes)


def image_checkpoint(folder):
    """Its processor only scales to 8 by 8, and to [0, 1]."""
    config = {"model_type": "vit", "architectures": ["ViTForImageClassification"]}
    config["id2label"] = {0: "tabby, cat", 1: "dog"}
    processor = {"image_processor_type": "ViTImageProcessor", "size": 8, "do_normalize": False}
    write_files(folder, {"config.json": config, "preprocessor_config.json": processor})
    nodes = [
        helper.make_node("Flatten", ["pixel_values"], ["flat"]),
        helper.make_node("MatMul", ["flat", "w"], ["logits"]),
    ]
    inputs = [helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, ["batch", 3, 8, 8])]
    output = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 2])
    return _save(folder, nodes, inputs, output, {"w": (192, 2)})


def sentences(count, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(4, 11))) for _ in range(count)]
