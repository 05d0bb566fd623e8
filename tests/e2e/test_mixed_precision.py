"""fp16 and bf16 conversions: what must go narrow, what must not, and where the casts are."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from support import kiln
from support.graphs import Graph, encoder, random_feeds

FLOAT, FP16, BF16 = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16
ROWS, IMAGE = ["n", 64], [1, 16, 6, 6]


def graphs_of(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_of(attribute.g)


class Converted:
    """A verified conversion that is valid, has no needless cast, and is right on fresh inputs."""

    def __init__(self, folder, source, *options, precision="fp16", feeds=None):
        feeds = feeds or random_feeds(source, 40)
        done = kiln.convert(folder, source, feeds[:36], "--precision", precision, *options)
        assert done.verdict == "verified", done.stdout + done.stderr
        onnx.checker.check_model(done.output, full_check=True)
        model = onnx.shape_inference.infer_shapes(onnx.load(done.output))
        assert (model.graph.input, model.graph.output) == (source.graph.input, source.graph.output)
        budget = 0.01 if precision == "fp16" else 0.03
        assert (
            kiln.session_error(kiln.stock_session(done.output), kiln.stock_session(source), feeds[36:])
            < budget
        )

        graphs = list(graphs_of(model.graph))
        self.report = str(done.report)
        self.nodes = [node for graph in graphs for node in graph.node]
        self.constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        self.types = {name: tensor.data_type for name, tensor in self.constants.items()}
        for graph in graphs:
            values = (*graph.input, *graph.output, *graph.value_info)
            self.types |= {value.name: value.type.tensor_type.elem_type for value in values}
        self.casts = [(node.input[0], node.output[0]) for node in self.nodes if node.op_type == "Cast"]
        assert not {source for source, _ in self.casts} & {result for _, result in self.casts}
        assert len({(source, self.types[result]) for source, result in self.casts}) == len(self.casts)

    def inputs(self, name):
        """The types that the node of that name reads."""
        (node,) = (node for node in self.nodes if node.name == name)
        return [self.types[value] for value in node.input if value]

    def fused(self, family):
        nodes = [node for node in self.nodes if node.op_type.startswith(family + "_")]
        return [[self.types[value] for value in node.input if value] for node in nodes]

    def matrix_types(self):
        return {t.data_type for t in self.constants.values() if numpy_helper.to_array(t).size >= 1024}


def conv(g, x, name=None, kind="Conv"):
    return g.op(kind, x, g.weight(16, 16, 3, 3, scale=1 / 12), g.weight(16), pads=[1] * 4, name=name)


@pytest.mark.parametrize(("precision", "half"), [("fp16", FP16), ("bf16", BF16)])
def test_an_encoder_is_cast_only_at_its_ends(tmp_path, precision, half):
    result = Converted(tmp_path, encoder(), precision=precision)
    assert len(result.casts) == 2
    assert result.matrix_types() == {half}
    assert result.fused("Attention") == [[half] * 3]
    assert [types[:3] for types in result.fused("Norm")] == [[half, FLOAT, FLOAT]] * 2
    assert {tuple(types[:3]) for types in result.fused("Linear")} == {(half, half, FLOAT)}


def test_what_would_overflow_or_vanish_stays_fp32(tmp_path):
    g = Graph()
    hidden = g.linear(g.input("x", ROWS), 64, 64)
    divisor = np.ones(64, np.float32)
    divisor[5] = 1e-9
    branches = {
        "fits": g.Mul(hidden, 1000.0, name="fits"),
        "no_headroom": g.Mul(hidden, 10000.0, name="no_headroom"),
        "faint": g.Mul(g.Mul(hidden, 1e-3), g.Mul(hidden, 1e-3), name="faint"),
        "huge_constant": g.Min(hidden, 1e9, name="huge_constant"),
        "tiny_constant": g.Add(g.Abs(hidden), 1e-7, name="tiny_constant"),
        "one_tiny_element": g.Mul(hidden, divisor, name="one_tiny_element"),
        "blocked": g.Exp(hidden, name="blocked"),
        "kept_op": g.Tanh(hidden, name="kept_op"),
        "kept_node": g.Neg(hidden, name="kept_node"),
    }
    for value in branches.values():
        g.output(value, ROWS)
    result = Converted(tmp_path, g.model(), "--keep-ops", "Tanh", "--keep-nodes", "kept_no.*")
    assert {name for name in branches if set(result.inputs(name)) != {FLOAT}} == {"fits"}
    for reason in (
        "with headroom",
        "1e+09, beyond float16",
        "too small for float16",
        "Exp is on the block list",
    ):
        assert reason in result.report


def test_large_squares_are_summed_in_fp32(tmp_path):
    g = Graph()
    hidden = g.Mul(g.linear(g.input("x", ROWS), 64, 64), 400.0)
    energy = g.ReduceSum(g.Mul(hidden, hidden, name="square"), [1], name="sum")
    g.output(g.linear(g.Div(hidden, g.Sqrt(energy)), 64, 64), ROWS)
    result = Converted(tmp_path, g.model())
    assert result.inputs("square") == [FLOAT, FLOAT]
    assert result.matrix_types() == {FP16}


def test_parameters_stay_fp32_in_a_narrow_chain(tmp_path):
    g = Graph()
    larger = g.Resize(conv(g, g.input("x", IMAGE)), None, [1.0, 1.0, 2.0, 2.0], mode="linear", name="resize")
    parameters = [np.full(16, value, np.float32) for value in (1, 0, 100, 4e6)]
    normal = g.BatchNormalization(g.Mul(g.Relu(larger), 500.0), *parameters, name="norm")
    g.output(conv(g, conv(g, normal, "last"), "transposed", "ConvTranspose"), [1, 16, 12, 12])
    result = Converted(tmp_path, g.model())
    assert result.inputs("resize") == [FP16, FLOAT]
    assert result.inputs("norm") == [FP16] + [FLOAT] * 4
    assert result.inputs("last") == [FP16] * 3
    assert result.inputs("transposed") == [FLOAT] * 3
    assert result.matrix_types() == {FP16}


def test_the_models_own_casts_join_in(tmp_path):
    g = Graph()
    x = g.input("x", ROWS)
    hidden = g.linear(x, 64, 64)
    gated = g.Mul(hidden, g.Cast(g.Less(x, 0.5), to=FLOAT), name="gate")
    g.output(g.linear(gated, 64, 64), ROWS)
    g.output(g.Cast(hidden, to=TensorProto.DOUBLE), ROWS, np.float64)
    assert Converted(tmp_path, g.model()).inputs("gate") == [FP16, FP16]


def test_a_weight_beyond_fp16_is_scaled_and_not_clamped(tmp_path):
    g = Graph()
    x = g.input("x", ROWS)
    for scale in (1e6, 1e-9):
        g.output(g.Tanh(g.MatMul(g.Div(x, scale), g.weight(64, 64, scale=scale / 8))), ROWS)
    assert Converted(tmp_path, g.model()).matrix_types() == {FP16}


def test_a_mask_of_the_lowest_float_stays_fp32(tmp_path):
    g = Graph()
    shape = [2, 6, 64]
    x, keep = g.input("x", shape), g.input("keep", [2, 1, 1, 6], np.int64)
    mask = g.Mul(g.Sub(1.0, g.Cast(keep, to=FLOAT)), np.finfo(np.float32).min)
    orders = ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    q, k, v = (g.Transpose(g.Reshape(g.linear(x, 64, 64), [0, 0, 2, 32]), perm=order) for order in orders)
    mixed = g.MatMul(g.Softmax(g.Add(g.Div(g.MatMul(q, k), 6.0), mask), axis=-1), v)
    g.output(g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, 64]), shape)
    feeds = random_feeds(g.model(), 40)
    for feed in feeds:
        feed["keep"] = np.int64([[1, 0, 1, 1, 0, 1], [0] * 6]).reshape(2, 1, 1, 6)
    assert Converted(tmp_path, g.model(), feeds=feeds).fused("Attention") == [[FP16] * 3 + [FLOAT]]


def test_subgraphs_share_outer_casts_and_an_unreached_branch_is_left(tmp_path):
    g = Graph()
    x = g.input("x", [4, 64])
    hidden = g.linear(x, 64, 64)

    def branch(name):
        side = g.subgraph()
        side.output(side.Add(side.Tanh(hidden), x, name=name), [4, 64])
        return side.graph()

    always = g.Less(g.ReduceMax(x, keepdims=0), 100.0)
    chosen = g.If(always, then_branch=branch("taken"), else_branch=branch("never"))
    body = g.subgraph()
    body.input("turn", [], np.int64)
    body.output(body.Identity(body.input("go", [], bool)), [], bool)
    body.output(body.Tanh(body.linear(body.input("state", [4, 64]), 64, 64), name="looped"), [4, 64])
    g.output(g.Loop(2, None, chosen, body=body.graph()), [4, 64])
    result = Converted(tmp_path, g.model())
    assert result.inputs("taken") == [FP16, FP16]
    assert result.inputs("looped") == [FP16]
    assert result.inputs("never") == [FLOAT, FLOAT]


@pytest.mark.parametrize(("precision", "half"), [("fp16", FP16), ("bf16", BF16)])
def test_every_op_that_goes_narrow_loads_on_the_stock_runtime(tmp_path, precision, half):
    g = Graph(opset=21)
    x = g.input("x", [1, 16, 2, 64])
    h = g.linear(x, 64, 64)
    moved = [
        g.Reshape(h, [16, -1]),
        g.Flatten(h),
        g.Unsqueeze(g.Squeeze(h, [0]), [2]),
        g.Transpose(h),
        g.Concat(h, h, axis=1),
        *g.Split(h, axis=1, num_outputs=2, outputs=2),
        g.Slice(h, [1], [9], [3], [2]),
        g.Gather(h, [1, 0], axis=2),
    ]
    unary = "Neg Abs Relu LeakyRelu Elu Selu Sigmoid HardSigmoid HardSwish Tanh Erf Gelu Softmax"
    computed = [
        *(g.op(op, h) for op in f"{unary} GlobalMaxPool GlobalAveragePool".split()),
        *(g.op(op, h, 0.75) for op in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Clip", "PRelu")),
        *(g.op(op, h, kernel_shape=[2, 2]) for op in ("MaxPool", "AveragePool")),
        *(g.op(op, h, blocksize=2) for op in ("DepthToSpace", "SpaceToDepth")),
        *(g.op(op, h, [2]) for op in ("ReduceMax", "ReduceMin")),
        g.Expand(h, [2, 1, 1, 1]),
        g.Tile(h, [1, 1, 2, 1]),
        g.Pad(h, [0, 0, 1, 1] * 2, 0.5),
        g.Where(g.Less(x, 0.0), h, 2.0),
        g.GatherElements(h, np.ones((1, 1, 1, 3), np.int64), axis=3),
        g.GatherND(h, [[0, 2]]),
        g.MatMul(h, g.Transpose(h, perm=[0, 1, 3, 2])),
        conv(g, h),
    ]
    g.output(g.Concat(*(g.Reshape(value, [-1]) for value in moved + computed), axis=0), [None])
    source = onnx.shape_inference.infer_shapes(g.model())
    result = Converted(tmp_path, source, precision=precision)
    names = {value.rsplit("_", 1)[0] for value in (moved + computed if half == FP16 else moved)}
    assert all(half in result.inputs(node.name) for node in result.nodes if node.name in names)
    assert result.matrix_types() == {half}
