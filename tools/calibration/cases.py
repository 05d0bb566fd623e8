"""One kind of output or measure each: a model, its inputs, its options and how to score it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from support.graphs import Graph

from calibration import scoring
from calibration.networks import Classifier, Network, fp32
from calibration.scoring import Array

Arrays = dict[str, Array]
Outputs = Sequence[Sequence[Array]]  # By output, then by input.

INT8_BUDGET, ANSWERS_BUDGET = 0.05, 0.02


@dataclass
class Case:
    model: onnx.ModelProto
    draw: Callable[[np.random.Generator, int], Arrays]
    options: tuple[str, ...]
    used: Callable[[Outputs, Outputs, Arrays], float]  # The error, as a share of its budget.


def _case(
    net: Network,
    model: onnx.ModelProto,
    error: Callable[[Array, Array], float],
    budget: float,
    metric: str | None = None,
) -> Case:
    """For a model of one output, with a budget given on the command line."""
    options = ("--max-error", str(budget), *(("--metric", metric) if metric else ()))
    return Case(model, _draw(net), options, lambda a, b, _: error(*_first(a, b)) / budget)


def _draw(net: Network) -> Callable[[np.random.Generator, int], Arrays]:
    if isinstance(net, Classifier):
        return lambda rng, count: dict(zip(("x", "labels"), net.labelled(rng, count), strict=True))
    return lambda rng, count: {"x": net.noise(rng, count)}


def _first(want: Outputs, got: Outputs) -> tuple[Array, Array]:
    return np.concatenate(want[0]), np.concatenate(got[0])


def _by_default(net: Network, model: onnx.ModelProto, answers: Callable[[Array, Array], float]) -> Case:
    def used(want: Outputs, got: Outputs, _: Arrays) -> float:
        pair = _first(want, got)
        return max(scoring.relative_l2(*pair) / INT8_BUDGET, answers(*pair) / ANSWERS_BUDGET)

    return Case(model, _draw(net), (), used)


def embedding(seed: int) -> Case:
    net = Network(seed)
    return _by_default(net, net.model(y=net.random_head(64)), lambda a, b: 0)


def one_number(seed: int) -> Case:
    net = Network(seed)
    return _by_default(net, net.model(y=net.random_head(1)), lambda a, b: 0)


def logits(seed: int) -> Case:
    net = Classifier(seed, 10, 0.6)
    return _by_default(net, net.model(y=net.logits), scoring.top_k)


def untrained_logits(seed: int) -> Case:
    net = Network(seed)
    return _by_default(net, net.model(y=net.random_head(10)), scoring.top_k)


def softmax(seed: int) -> Case:
    net = Classifier(seed, 10, 0.6)
    return _by_default(net, net.model(y=net.g.Softmax(net.logits)), scoring.top_k)


def two_class_softmax(seed: int) -> Case:
    net = Classifier(seed, 2, 0.4)
    return _case(net, net.model(y=net.g.Softmax(net.g.Mul(net.logits, 2.0))), scoring.relative_l2, 0.02)


def sigmoid(seed: int) -> Case:
    net = Classifier(seed, 2, 0.4)
    model = net.model(y=net.g.Sigmoid(net.g.Gather(net.logits, [0], axis=1)))
    return _by_default(net, model, lambda a, b: scoring.changed(a > 0.5, b > 0.5))


def label(seed: int) -> Case:
    net = Classifier(seed, 10, 0.6)
    model = net.typed_model(np.int64, y=net.g.ArgMax(net.logits, axis=1))
    return Case(model, _draw(net), (), lambda a, b, _: scoring.changed(*_first(a, b)) / ANSWERS_BUDGET)


def mask(seed: int) -> Case:
    net = Network(seed)
    model = net.typed_model(np.bool_, y=net.g.Greater(net.random_head(64), 0.0))
    return _case(net, model, scoring.changed, 0.008)


def span(seed: int) -> Case:
    """One step of each input is marked as the start, and one as the end."""
    net = Network(seed, (12,))
    marks = fp32(0.8 * net.rng.standard_normal((2, net.weights[0].shape[0])))

    def marked(rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        places = fp32(np.eye(12)[rng.integers(12, size=(count, 2))].transpose(0, 2, 1))
        return net.noise(rng, count) + places @ marks, 10 * places

    halves = net.g.Split(net.fitted_head(*marked(net.rng, 256)), axis=2, outputs=2)
    start, end = (net.g.Squeeze(half, [2]) for half in halves)

    def used(want: Outputs, got: Outputs, _: Arrays) -> float:
        a, b = (np.stack([np.concatenate(each) for each in side]) for side in (want, got))
        spans = float(np.mean((a.argmax(-1) != b.argmax(-1)).any(0)))
        return max(spans / ANSWERS_BUDGET, max(map(scoring.relative_l2, a, b)) / INT8_BUDGET)

    return Case(net.model(first=start, last=end), lambda rng, n: {"x": marked(rng, n)[0]}, (), used)


def coordinates_and_a_score(seed: int) -> Case:
    net = Network(seed)
    count = int(net.rng.integers(4, 15))
    head = net.random_head(count + 1, np.array([100] * count + [0.2]), np.array([300] * count + [0.3]))
    return _case(net, net.model(y=head), lambda a, b: scoring.relative_l2(a[:, -1], b[:, -1]), 0.02)


def top1(seed: int) -> Case:
    net = Classifier(seed, 10, 0.6)
    return _case(net, net.model(y=net.logits), scoring.top_k, 0.01, "top1")


def top3(seed: int) -> Case:
    net = Network(seed)
    return _case(net, net.model(y=net.random_head(50)), lambda a, b: scoring.top_k(a, b, 3), 0.01, "top3")


def accuracy(seed: int) -> Case:
    net = Classifier(seed, 10, 0.6)

    def used(want: Outputs, got: Outputs, inputs: Arrays) -> float:
        return scoring.accuracy_drop(*_first(want, got), inputs["labels"]) / 0.01

    return Case(net.model(y=net.logits), _draw(net), ("--metric", "accuracy", "--max-error", "0.01"), used)


def cosine(seed: int) -> Case:
    net = Network(seed)
    return _case(net, net.model(y=net.random_head(32)), scoring.cosine, 0.0002, "cosine")


def pooled(seed: int) -> Case:
    net = Network(seed, (6,))
    model = net.model(y=net.random_head(32))
    return _case(net, model, lambda a, b: scoring.cosine(a.mean(1), b.mean(1)), 0.0002, "pooled-mean")


def order(seed: int) -> Case:
    net = Network(seed)
    return _case(net, net.model(y=net.random_head(8)), scoring.order, 0.01, "order")


def iou(seed: int) -> Case:
    net = Network(seed)
    return _case(net, net.model(y=net.g.Sigmoid(net.random_head(64, 3, -2))), scoring.iou, 0.02, "iou")


def psnr(seed: int) -> Case:
    net = Network(seed)
    model = net.model(image=net.random_head(64, 0.15, 0.5))
    return _case(net, model, scoring.root_mean_square, 0.003, "psnr:1")


def ctc(seed: int) -> Case:
    net = Classifier(seed, 8, 0.9, (6,))
    return _case(net, net.model(y=net.g.Softmax(net.logits)), scoring.ctc, 0.02, "ctc")


def detector(seed: int) -> Case:
    """Rows of two corners, a score and a class, from NMS over 24 overlapping anchors."""
    net = Network(seed, (24,))
    g = net.g
    corners = net.rng.uniform(0, 100, (24, 2))
    boxes = g.Add(net.random_head(4, 3), fp32(np.hstack([corners, corners + 40])))
    scores = g.Transpose(g.Sigmoid(net.random_head(2, 3, -3)), perm=[0, 2, 1])
    kept = g.NonMaxSuppression(boxes, scores, [20], [0.45], [0.3])
    rows = [
        g.GatherND(boxes, g.Gather(kept, [0, 2], axis=1)),
        g.Unsqueeze(g.GatherND(scores, kept), [1]),
        g.Cast(g.Gather(kept, [1], axis=1), to=onnx.TensorProto.FLOAT),
    ]

    def used(want: Outputs, got: Outputs, _: Arrays) -> float:
        a, b = ([image[:, [0, 1, 2, 3, 5]] for image in side[0]] for side in (want, got))
        return scoring.boxes(a, b) / 0.03

    return Case(net.model(y=g.Concat(*rows, axis=1)), _draw(net), ("--max-error", "0.03"), used)


def queries(seed: int) -> Case:
    """DETR's outputs: three classes and "no object", and a box's centre and size."""
    net = Network(seed, (12,))
    model = net.model(
        logits=net.random_head(4, 3, np.array([0, 0, 0, 4])),
        pred_boxes=net.g.Sigmoid(net.random_head(4, 0.7, np.array([0, 0, -1.5, -1.5]))),
    )

    def detect(logits: Array, boxes: Array) -> Array:
        scores = np.exp(logits[0, :, :-1]) / np.exp(logits[0]).sum(-1, keepdims=True)
        centre, half = boxes[0, :, :2], boxes[0, :, 2:] / 2
        rows = np.column_stack([centre - half, centre + half, scores.argmax(-1)])
        return np.asarray(rows[scores.max(-1) > 0.5])

    def used(want: Outputs, got: Outputs, _: Arrays) -> float:
        return scoring.boxes(list(map(detect, *want)), list(map(detect, *got))) / 0.015

    return Case(model, _draw(net), ("--metric", "boxes", "--max-error", "0.015"), used)


def kl(seed: int) -> Case:
    net = Classifier(seed, 10, 0.6)
    return _case(net, net.model(y=net.logits), scoring.kl, 0.001, "kl")


def varying_loudness(seed: int) -> Case:
    """Convolutions, on clips whose amplitudes are log-normal."""
    g = Graph(seed)
    x = g.Relu(g.Conv(g.input("x", ["batch", 16, 16]), g.weight(48, 16, 3, scale=0.2), pads=[1, 1]))
    g.output(g.Conv(x, g.weight(32, 48, 3, scale=0.1), pads=[1, 1]), ["batch", 32, 16], name="y")

    def draw(rng: np.random.Generator, count: int) -> Arrays:
        return {"x": fp32(rng.standard_normal((count, 16, 16)) * rng.lognormal(0, 1, (count, 1, 1)))}

    return Case(g.model(), draw, (), lambda a, b, _: scoring.relative_l2(*_first(a, b)) / INT8_BUDGET)


CASES: dict[str, Callable[[int], Case]] = {
    make.__name__: make
    for make in (
        *(embedding, one_number, coordinates_and_a_score, varying_loudness, cosine, psnr),
        *(logits, untrained_logits, softmax, two_class_softmax, sigmoid, label, span),
        *(top1, top3, accuracy, ctc, mask, iou, detector, queries, order, pooled, kl),
    )
}
