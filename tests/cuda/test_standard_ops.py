"""ONNX's own ops on the emulated GPU, against stock ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import kiln
from support.graphs import Graph

RNG = np.random.default_rng(0)


class Fed:
    """An operand that is a graph input, so that nothing folds and no shape is known."""

    def __init__(self, array):
        self.array = np.asarray(array)


def real(*shape, dtype=np.float32, low=-2):
    return Fed(RNG.uniform(low, 2, shape).astype(dtype))


def whole(*shape, dtype=np.int64, low=-9, high=9):
    return Fed(RNG.integers(low, high, shape).astype(dtype))


def truth(*shape):
    return whole(*shape, dtype=bool, low=0, high=2)


def case(op_type, *operands, opset=21, **attributes):
    return pytest.param(op_type, operands, opset, attributes, id=op_type)


def build(op_type, operands, opset, attributes):
    g = Graph(opset=opset)
    feed = {f"x{i}": x.array for i, x in enumerate(operands) if isinstance(x, Fed)}
    for name, array in feed.items():
        g.input(name, [None] * array.ndim, array.dtype)
    g.op(op_type, *(f"x{i}" if isinstance(x, Fed) else x for i, x in enumerate(operands)), **attributes)
    g.outputs += [helper.make_empty_tensor_value_info(name) for name in g.nodes[0].output]
    return g.model(), feed


UNARY = "Neg Abs Exp Erf Tanh Sin Cos Sigmoid Relu Gelu LeakyRelu HardSigmoid Identity Softmax LogSoftmax"
COMPARISONS = "Equal Less LessOrEqual Greater GreaterOrEqual"
REDUCTIONS = "ReduceSum ReduceMean ReduceMax ReduceMin"

CASES = [
    *(case(op, real(3, 37)) for op in UNARY.split()),
    *(case(op, real(9, low=0.1)) for op in ("Sqrt", "Log", "Reciprocal")),
    *(case(op, real(2, 1, 7), real(5, 1)) for op in ("Add", "Sub", "Mul", "Div", "Min", "Max")),
    *(case(op, whole(3, 5), whole(5, low=1)) for op in ("Add", "Sub", "Mul", "Div", "Min", "Max")),
    *(case(op, whole(4, 9, low=0, high=3), whole(9, low=0, high=3)) for op in COMPARISONS.split()),
    *(case(op, real(2, 3, 4, 5), axes, keepdims=0) for op in REDUCTIONS.split() for axes in ([1], [0, -1])),
    case("Add", Fed(np.int64(2**60 + 1)), Fed(np.int64(2))),
    case("Add", real(0, 4), real(4)),
    case("Add", real(*[2, 1] * 5), real(*[1, 2] * 5)),
    case("Mul", real(3, 8, dtype=np.float16), real(8, dtype=np.float16)),
    case("Less", real(6), real(3, 1)),
    case("And", truth(3, 5), truth(5)),
    case("Or", truth(3, 5), truth(5)),
    case("Not", truth(7)),
    case("IsNaN", Fed(np.float32([1, np.nan, np.inf]))),
    case("Sum", real(3, 4), real(4), real(2, 1, 1)),
    case("Clip", real(20), -0.5, 1.0),
    case("Clip", real(20), None, 1.0),
    case("Pow", real(9), 3.0),
    case("Pow", real(9, low=0.1), real(9)),
    case("Gelu", real(9), approximate="tanh"),
    case("Where", truth(3, 1), real(3, 4), -1e30),
    case("Where", truth(4), whole(3, 4), whole(1)),
    *(case("Cast", real(9), to=to) for to in (TensorProto.FLOAT16, TensorProto.INT32, TensorProto.BOOL)),
    case("Cast", whole(9), to=TensorProto.FLOAT),
    case("QuantizeLinear", real(4, 9), 0.01, np.uint8(100)),
    case("QuantizeLinear", real(2, 3, 2), [0.01, 0.1, 0.5], np.int8([0, 3, -4])),
    case("DequantizeLinear", whole(3, 4, dtype=np.int8), [0.5, 2.0, 3.0], axis=0),
    case("ReduceMean", real(2, 3, 40), opset=13, axes=[-1]),
    case("ReduceSum", real(2, 3)),
    case("ReduceSum", real(2, 3), noop_with_empty_axes=1),
    case("Softmax", real(2, 5, 3), axis=1),
    case("GlobalAveragePool", real(2, 3, 4, 5)),
    case("GlobalMaxPool", real(2, 3, 4)),
    case("Reshape", real(2, 3, 4), [0, -1, 2]),
    case("Flatten", real(2, 3, 4), axis=-1),
    case("Squeeze", real(1, 3, 1), [-1]),
    case("Squeeze", real(1, 3, 1)),
    case("Unsqueeze", real(2, 3), opset=11, axes=[0, -1]),
    case("Shape", real(2, 3, 4), start=-2),
    case("Transpose", real(2, 3, 4, 8), perm=[0, 2, 1, 3]),
    case("Transpose", real(2, 3, 4, dtype=np.float64)),
    case("Expand", truth(3, 1), [2, 1, 4]),
    case("Slice", real(5, 9), [1, -1], [2**63 - 1, -(2**63)], [0, 1], [2, -3]),
    case("Slice", whole(5, 9), [4], [2]),
    case("Split", real(2, 7), outputs=3, axis=1, num_outputs=3),
    case("Split", real(7, 2), [5, 0, 2], outputs=3),
    case("Concat", real(2, 3), real(2, 0), real(2, 5), axis=-1),
    case("Gather", real(9, 5), whole(2, 3)),
    case("Gather", real(2, 9, 3, dtype=np.float16), whole(dtype=np.int32), axis=1),
    case("MatMul", real(2, 3, 5), real(5, 4)),
    case("MatMul", real(2, 1, 3, 5), real(4, 5, 2)),
    case("MatMul", real(5), real(2, 5, 3)),
    case("MatMul", real(3, 5), real(5)),
    case("MatMul", real(3, 0), real(0, 2)),
    case("Gemm", real(3, 5), real(4, 5), real(4), transB=1),
    case("Gemm", real(5, 3), real(5, 4), real(3, 1), transA=1, alpha=0.5, beta=2.0),
    case("Conv", real(2, 4, 7, 6), real(6, 2, 3, 2), real(6), group=2, strides=[2, 1], pads=[1, 0, 2, 1]),
    case("Conv", real(2, 4, 3, 3), real(5, 4, 1, 1), real(5)),
    case("Conv", real(1, 2, 9), real(3, 2, 4), auto_pad="SAME_LOWER", strides=[2]),
    case("ConvTranspose", real(1, 4, 3, 3), real(4, 2, 3, 3), real(2), strides=[2, 2], output_padding=[1, 0]),
    case("MaxPool", real(1, 2, 7, 8), kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
    case("MaxPool", whole(1, 2, 8, dtype=np.uint8, low=0), kernel_shape=[3], strides=[2], ceil_mode=1),
    case("AveragePool", real(1, 2, 6, 6), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
    case("AveragePool", real(1, 2, 6), kernel_shape=[3], pads=[1, 1], count_include_pad=1),
    case("LayerNormalization", real(2, 3, 10), real(10), real(10)),
    case("LayerNormalization", real(2, 3, 10), real(10), axis=1),
]


@pytest.mark.parametrize(("op_type", "operands", "opset", "attributes"), CASES)
def test_op_agrees_with_the_runtime(gpu, op_type, operands, opset, attributes):
    model, feed = build(op_type, operands, opset, attributes)
    outputs = gpu.session(model).run(None, feed)
    assert gpu.last_run()["host_ops"] == {}
    for got, want in zip(outputs, kiln.stock_session(model).run(None, feed), strict=True):
        if want.dtype.kind == "f":
            tolerance = 1e-3 if want.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "message"),
    [
        ("Add", (real(3), real(4)), {}, r"Add of \[3\] \[4\]: the shapes do not broadcast"),
        ("MatMul", (real(2, 3), real(4, 2)), {}, "do not fit"),
        ("Reshape", (real(2, 3), [4, -1]), {}, "another number of elements"),
        ("Concat", (real(2, 3), real(3, 3)), {"axis": 1}, "differ off the axis"),
        ("Split", (real(5), [2, 2]), {"outputs": 2}, "do not add up"),
        ("Conv", (real(1, 3, 5), real(2, 4, 3)), {}, "does not fit"),
        ("Gather", (real(3, 2), Fed([0, 3])), {}, "index of a Gather is out of range"),
    ],
)
def test_bad_input_names_its_cause(gpu, op_type, operands, attributes, message):
    model, feed = build(op_type, operands, 21, attributes)
    session = gpu.session(model)
    with pytest.raises(Exception, match=message):
        session.run(None, feed)
