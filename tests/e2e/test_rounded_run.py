"""An overflow that the CPU's fp32 arithmetic hides must fail verification, wherever it sits."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import kiln
from support.graphs import Graph, random_feeds, save_feeds, save_model

SHAPE = [2, 8]


def root_of_square(g, x):
    """|x|, by way of a number that fp16 cannot hold once x passes 256."""
    return g.Sqrt(g.Mul(x, x))


def plain(g, x, dtype):
    return root_of_square(g, x)


def across_ops_that_only_move_data(g, x, dtype):
    square = g.Identity(g.Transpose(g.Transpose(g.Mul(x, x))))
    return g.Sqrt(g.Concat(*g.Split(square, axis=1, outputs=2), axis=1))


def in_a_cast(g, x, dtype):
    wide = g.Cast(x, to=TensorProto.FLOAT)
    narrow = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return g.Sqrt(g.Cast(g.Mul(wide, wide), to=narrow))


def in_a_branch(g, x, dtype):
    def branch():
        side = g.subgraph()
        side.output(root_of_square(side, x), SHAPE, dtype)
        return side.graph()

    return g.If(g.Less(g.ReduceMin(x, keepdims=0), dtype(0)), then_branch=branch(), else_branch=branch())


def in_a_loop(g, x, dtype):
    body = g.subgraph()
    body.input("turn", [], np.int64)
    body.output(body.Identity(body.input("go", [], bool)), [], bool)
    body.output(root_of_square(body, body.input("state", SHAPE, dtype)), SHAPE, dtype)
    return g.Loop(2, None, x, body=body.graph())


def through_a_sequence(g, x, dtype):
    return g.Sqrt(g.SequenceAt(g.SequenceConstruct(g.Mul(x, x), x), 0))


def in_a_function(g, x, dtype):
    return g.op("RootOfSquare", x, domain="local")


def after_an_op_of_unknown_type(g, x, dtype):
    return root_of_square(g, g.op("Gelu", g.Abs(x), domain="com.microsoft"))


def build(place, dtype):
    g = Graph()
    narrow = g.Cast(g.input("x", SHAPE), to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    g.output(g.Cast(place(g, narrow, dtype), to=TensorProto.FLOAT), SHAPE, name="y")
    model = g.model()
    if "local" in g.domains:
        # libonnx would keep a function whose imports differ from the model's in this way.
        model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
        text = """<domain: "local", opset_import: ["": 17, "ai.onnx.ml": 2]>
                  RootOfSquare (a) => (c) { b = Mul(a, a) c = Sqrt(b) }"""
        model.functions.append(onnx.parser.parse_function(text))
    return model


def verdict(folder, place, loudness):
    original, converted = (
        save_model(build(place, t), folder / f"{t.__name__}.onnx") for t in (np.float32, np.float16)
    )
    feeds = [{"x": feed["x"] * np.float32(loudness)} for feed in random_feeds(onnx.load(original), 16)]
    samples, report = save_feeds(feeds, folder / f"samples-{loudness}"), folder / f"{loudness}.json"
    done = kiln.run(
        "verify", original, converted, "--samples", samples, "--max-error", 0.01, "--report", report
    )
    assert report.exists(), done.stderr
    return json.loads(report.read_text())["verdict"]


@pytest.mark.parametrize(
    "place",
    [
        plain,
        across_ops_that_only_move_data,
        in_a_cast,
        in_a_branch,
        in_a_loop,
        through_a_sequence,
        in_a_function,
        after_an_op_of_unknown_type,
    ],
)
def test_overflow_is_rejected_and_its_absence_verified(tmp_path, place):
    assert verdict(tmp_path, place, 300) == "rejected"
    assert verdict(tmp_path, place, 30) == "verified"
