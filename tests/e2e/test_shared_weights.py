"""A weight that several layers read is stored once."""

import numpy as np
import onnx
import pytest
from support import kiln
from support.graphs import Graph, random_feeds

WORDS, WIDTH = 1000, 64


def decoder(copies):
    """Optimum's merged decoder: both branches hold the same layers, around a tied embedding. With
    `copies`, each has weights of its own, and the output projection is stored transposed."""
    g = Graph()
    ids, past = g.input("ids", ["n", "t"], np.int64), g.input("past", ["n", 4, 3, 16])
    shapes = {"table": (WORDS, WIDTH), "up": (WIDTH, 256), "down": (256, WIDTH)}
    shapes |= dict.fromkeys("qkv", (WIDTH, WIDTH))
    values = {name: g.rng.standard_normal(shape, "f") / 8 for name, shape in shapes.items()}
    w = values if copies else {name: g.constant(value, name) for name, value in values.items()}

    def branch(has_cache):
        b = g.subgraph()
        x = b.Gather(w["table"], ids)
        q, k, v = (
            b.Transpose(b.Reshape(b.MatMul(x, w[name]), [0, 0, 4, 16]), perm=[0, 2, 1, 3]) for name in "qkv"
        )
        if has_cache:
            k, v = (b.Concat(past, new, axis=2) for new in (k, v))
        mixed = b.MatMul(b.Softmax(b.MatMul(q, b.Transpose(k, perm=[0, 1, 3, 2])), axis=-1), v)
        x = b.Add(b.Reshape(b.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH]), x)
        x = b.Add(b.MatMul(b.Relu(b.MatMul(x, w["up"])), w["down"]), x)
        b.output(b.MatMul(x, w["table"].T if copies else b.Transpose("table")), ["n", "t", WORDS])
        return b.graph()

    chosen = g.If(g.input("use_cache", [], bool), then_branch=branch(True), else_branch=branch(False))
    g.output(chosen, ["n", "t", WORDS], name="hidden")
    return g.model(), sum(value.size for value in values.values())


def feeds(flags):
    rng = np.random.default_rng(0)
    return [
        {
            "ids": rng.integers(0, WORDS, (1, 12)),
            "past": rng.standard_normal((1, 4, 3, 16), "f") / 8,
            "use_cache": np.array(flags[i % len(flags)]),
        }
        for i in range(32)
    ]


def matrices(graph):
    found = [tensor for tensor in graph.initializer if np.prod(tensor.dims) >= WIDTH**2]
    return found + [m for node in graph.node for a in node.attribute for m in matrices(a.g)]


@pytest.mark.parametrize(
    ("copies", "flags", "options"),
    [(False, [False], ["--rotate", "on"]), (True, [False, True], ["--smooth", "on"])],
    ids=["one branch sampled", "copies in each branch"],
)
def test_a_merged_decoder_holds_each_weight_once(tmp_path, copies, flags, options):
    model, elements = decoder(copies)
    done = kiln.convert(tmp_path, model, feeds(flags), "--goal", "size", "--max-error", 0.1, *options)
    assert done.verdict == "verified", done.stdout + done.stderr
    stored = matrices(onnx.load(done.output).graph)
    assert {tensor.data_type for tensor in stored} == {onnx.TensorProto.INT8}
    assert sum(np.prod(tensor.dims) for tensor in stored) == elements
    assert done.report["ops"]["QuantLinear"] == 12
    for session in (kiln.stock_session(done.output), kiln.provider_session(done.output)):
        assert kiln.session_error(session, kiln.stock_session(model), feeds([True])) < 0.1


def test_a_branch_that_neither_sample_nor_probe_takes_stays_exact(tmp_path):
    g = Graph()
    x, weight = g.input("x", ["n", WIDTH]), g.constant(g.rng.standard_normal((WIDTH, 256), "f"), "w")

    def branch():
        b = g.subgraph()
        b.output(b.MatMul(b.Abs(x), weight), ["n", 256])
        return b.graph()

    is_rare = g.Greater(g.ReduceMax(x, keepdims=0), np.float32(1e6))
    g.output(g.If(is_rare, then_branch=branch(), else_branch=branch()), ["n", 256], name="y")
    big = g.MatMul(x, g.weight(WIDTH, 2048))
    g.output(big, ["n", 2048], name="z")
    model = g.model()
    done = kiln.convert(tmp_path, model, random_feeds(model), "--goal", "size")
    assert done.verdict == "verified" and done.report["ops"]["QuantLinear"] == 2
    rare = {"x": np.float32(1e7) * np.random.default_rng(0).standard_normal((2, WIDTH), "f")}
    got, want = (kiln.stock_session(each).run(["y"], rare) for each in (done.output, model))
    assert kiln.relative_l2(got, want) < 1e-6
