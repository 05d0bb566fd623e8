"""The bundle's workloads, as ONNX graphs whose weights are drawn on the GPU machine."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from support import graphs

Feed = dict[str, np.ndarray]

# A timed batch repeats so many items, which is all that the reference on the CPU has to compute. An odd
# number lines up with no tile of a kernel.
DISTINCT_ITEMS = 3
SAMPLE_COUNT = 16


class WeightlessGraph(graphs.Graph):
    """Its weights lie in weights.bin, in the order of `self.weights`."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: list[dict[str, Any]] = []
        self.count = 0

    def weight(self, *shape: int, scale: float | None = None, name: str | None = None) -> str:
        tensor = onnx.TensorProto(
            name=self.fresh_name("weight"), data_type=onnx.TensorProto.FLOAT, dims=shape
        )
        tensor.data_location = onnx.TensorProto.EXTERNAL
        place = {"location": "weights.bin", "offset": 4 * self.count, "length": 4 * math.prod(shape)}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.initializers.append(tensor)
        self.weights.append({"shape": shape, "scale": scale or shape[0] ** -0.5})
        self.count += math.prod(shape)
        return tensor.name

    def layer_norm(self, x: str, width: int) -> str:
        return self.LayerNormalization(x, np.ones(width, np.float32), self.weight(width, scale=0.1))

    def heads(self, x: str, width: int, heads: int) -> str:
        split = self.Reshape(self.linear(x, width, width), [0, 0, heads, width // heads])
        return self.Transpose(split, perm=[0, 2, 1, 3])

    def attend(self, q: str, k: str, v: str, mask: str, width: int, heads: int) -> str:
        scores = self.Div(self.MatMul(q, self.Transpose(k, perm=[0, 1, 3, 2])), (width // heads) ** 0.5)
        mixed = self.MatMul(self.Softmax(self.Add(scores, mask), axis=-1), v)
        return self.linear(
            self.Reshape(self.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, width]), width, width
        )

    def feed_forward(self, x: str, width: int) -> str:
        return self.linear(self.gelu(self.linear(x, width, 4 * width)), 4 * width, width)

    def convolve(self, x: str, ins: int, outs: int, size: int, stride: int = 1, gain: float = 1.4) -> str:
        weight = self.weight(outs, ins, size, size, scale=gain * (ins * size * size) ** -0.5)
        return self.Conv(x, weight, self.weight(outs, scale=0.1), strides=[stride] * 2, pads=[size // 2] * 4)


def save(
    folder: Path, g: WeightlessGraph, samples: Feed, cases: dict[str, tuple[Feed, list[int]]], **facts: Any
) -> None:
    """A case is a feed of DISTINCT_ITEMS items, and the batch sizes to time it at."""
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(g.model().SerializeToString())
    np.savez_compressed(folder / "samples.npz", **samples)
    for name, (feed, _) in cases.items():
        np.savez_compressed(folder / f"{name}.npz", **feed)
    batches = {name: sizes for name, (_, sizes) in cases.items()}
    (folder / "layout.json").write_text(json.dumps(facts | {"cases": batches, "weights": g.weights}))


def bert(folder: Path, layers: int, width: int, heads: int, length: int, batches: list[int]) -> None:
    """From token ids and their mask to the pooled output. peer.py has the same network."""
    g, vocabulary = WeightlessGraph(), 30 * width
    ids, keep = (g.input(name, ["batch", "length"], np.int64) for name in ("ids", "mask"))
    words = g.Gather(g.weight(vocabulary, width, scale=1), ids)
    positions = g.Slice(g.weight(length, width, scale=1), [0], g.Slice(g.Shape(ids), [1], [2]), [0])
    mask = g.Mul(g.Sub(1.0, g.Cast(g.Unsqueeze(keep, [1, 2]), to=1)), -10000.0)
    x = g.layer_norm(g.Add(words, positions), width)
    for _ in range(layers):
        q, k, v = (g.heads(x, width, heads) for _ in "qkv")
        x = g.layer_norm(g.Add(g.attend(q, k, v, mask, width, heads), x), width)
        x = g.layer_norm(g.Add(g.feed_forward(x, width), x), width)
    g.output(g.Tanh(g.linear(g.Gather(x, 0, axis=1), width, width)), ["batch", width], name="pooled")

    def feed(count: int, tokens: int, shortest: int) -> Feed:
        lengths = np.linspace(tokens, shortest, count).round()[:, None]
        ids = g.rng.integers(0, vocabulary, (count, tokens))
        return {"ids": ids, "mask": (np.arange(tokens) < lengths).astype(np.int64)}

    cases = {
        "full": (feed(DISTINCT_ITEMS, length, length), batches),
        "padded": (feed(DISTINCT_ITEMS, length, length // 8), batches[-1:]),
    }
    # The samples are short, since a job's reference runs on the CPU.
    save(folder, g, feed(SAMPLE_COUNT, 8, 4), cases, layers=layers, heads=heads)


def resnet(folder: Path, depths: list[int], width: int, size: int, batches: list[int]) -> None:
    """Of bottleneck blocks, with batch normalisation folded. peer.py has the same network."""
    g = WeightlessGraph()
    x = g.Relu(g.convolve(g.input("image", ["batch", 3, "height", "width"]), 3, width, 7, 2))
    x, channels = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), width
    for stage, depth in enumerate(depths):
        inner = width << stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            y = g.Relu(g.convolve(g.Relu(g.convolve(x, channels, inner, 1)), inner, inner, 3, stride))
            y = g.convolve(y, inner, 4 * inner, 1, gain=0.4)
            shortcut = x if block else g.convolve(x, channels, 4 * inner, 1, stride)
            x, channels = g.Relu(g.Add(y, shortcut)), 4 * inner
    g.output(
        g.linear(g.Flatten(g.GlobalAveragePool(x)), channels, 16 * width), ["batch", 16 * width], name="y"
    )

    def feed(count: int, side: int) -> Feed:
        return {"image": g.rng.integers(-2, 3, (count, 3, side, side)).astype(np.float32)}

    cases = {"images": (feed(DISTINCT_ITEMS, size), batches)}
    save(folder, g, feed(SAMPLE_COUNT, min(size, 96)), cases, depths=depths)


def decoder(folder: Path, layers: int, width: int, heads: int, length: int, batches: list[int]) -> None:
    """Pre-norm, with a cache of keys and values and an additive causal mask."""
    g, vocabulary, size = WeightlessGraph(), 8 * width, width // heads
    x = g.Gather(g.weight(vocabulary, width, scale=1), g.input("ids", ["batch", "length"], np.int64))
    mask = g.input("mask", ["batch", 1, "length", "total"])
    slots = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    presents = []
    for layer in range(layers):
        normed = g.layer_norm(x, width)
        q = g.heads(normed, width, heads)
        for slot in slots[2 * layer : 2 * layer + 2]:
            past = g.input(f"past.{slot}", ["batch", heads, "past", size])
            presents.append(g.Concat(past, g.heads(normed, width, heads), axis=2))
        x = g.Add(g.attend(q, *presents[-2:], mask, width, heads), x)
        x = g.Add(g.feed_forward(g.layer_norm(x, width), width), x)
    last = g.layer_norm(g.Gather(x, -1, axis=1), width)
    g.output(g.MatMul(last, g.weight(width, vocabulary)), ["batch", vocabulary], name="logits")
    for slot, present in zip(slots, presents, strict=True):
        g.output(present, ["batch", heads, "total", size], name=f"present.{slot}")

    def feed(count: int, past: int, tokens: int) -> Feed:
        is_hidden = np.arange(past + tokens) > past + np.arange(tokens)[:, None]
        hiding = np.broadcast_to(np.float32(-10000) * is_hidden, (count, 1, tokens, past + tokens))
        cache = {f"past.{slot}": g.rng.integers(-1, 2, (count, heads, past, size)) for slot in slots}
        floats = {name: array.astype(np.float32) for name, array in (cache | {"mask": hiding}).items()}
        return floats | {"ids": g.rng.integers(0, vocabulary, (count, tokens))}

    cases = {
        "prompt": (feed(DISTINCT_ITEMS, 0, length), batches),
        "step": (feed(DISTINCT_ITEMS, length // 2, 1), batches),
    }
    save(folder, g, feed(SAMPLE_COUNT, 4, 4), cases)


def write_all(folder: Path, is_tiny: bool) -> None:
    if is_tiny:
        bert(folder / "bert", layers=1, width=32, heads=2, length=16, batches=[1, 4])
        resnet(folder / "resnet", depths=[1], width=8, size=16, batches=[4])
        decoder(folder / "decoder", layers=1, width=32, heads=2, length=8, batches=[4])
    else:
        bert(folder / "bert", layers=24, width=1024, heads=16, length=512, batches=[1, 8, 32])
        resnet(folder / "resnet", depths=[3, 4, 6, 3], width=64, size=224, batches=[32])
        decoder(folder / "decoder", layers=12, width=768, heads=12, length=256, batches=[1, 8])
