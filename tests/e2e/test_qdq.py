"""`--format qdq`: a flat model that other runtimes take."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import kiln
from support.graphs import Graph, random_feeds

BUDGET = 0.08


def network():
    """A residual block, an upsampling and a classifier."""
    g = Graph()

    def conv(x, inputs, outputs):
        weight = g.weight(outputs, inputs, 3, 3, scale=(9 * inputs) ** -0.5)
        return g.Conv(x, weight, g.weight(outputs, scale=0.1), pads=[1] * 4)

    x = g.Relu(conv(g.input("x", ["batch", 3, 8, 8]), 3, 16))
    x = g.Relu(g.Add(conv(g.Relu(conv(x, 16, 16)), 16, 16), x))
    x = g.ConvTranspose(x, g.weight(16, 4, 2, 2), strides=[2, 2])
    x = g.Flatten(g.MaxPool(x, kernel_shape=[4, 4], strides=[4, 4]))
    g.output(g.linear(g.gelu(g.linear(x, 64, 64)), 64, 32), ["batch", 32], name="y")
    return g.model()


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    options = ("--format", "qdq", "--goal", "size", "--max-error", BUDGET)
    result = kiln.convert(tmp_path_factory.mktemp("qdq"), network(), random_feeds(network()), *options)
    assert result.verdict == "verified", result.stderr
    return result.output


def test_it_is_flat_static_and_symmetric(converted):
    onnx.checker.check_model(converted, full_check=True)
    model = onnx.load(converted)
    assert not model.functions
    assert {node.domain for node in model.graph.node} == {""}

    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    producers = {node.output[0]: node for node in model.graph.node}
    products = [node for node in model.graph.node if node.op_type in ("Conv", "ConvTranspose", "MatMul")]
    assert len(products) == 6
    for product in products:
        x, weight = (producers[name] for name in product.input[:2])
        assert np.abs(constants[weight.input[0]].astype(int)).max() == 64
        for dequantise in (x, weight):
            assert dequantise.op_type == "DequantizeLinear"
            scale, zero = (constants[name] for name in dequantise.input[1:])
            assert (scale > 0).all() and zero.dtype == np.int8 and not zero.any()


def test_openvino_runs_it_in_int8(converted):
    openvino = pytest.importorskip("openvino", reason="OpenVINO is not installed")
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    compiled = openvino.Core().compile_model(converted, "CPU", settings)
    reference, feeds = kiln.stock_session(network()), random_feeds(network(), 8, seed=2)
    got = [compiled(feed)[0] for feed in feeds]
    assert kiln.relative_l2(got, [reference.run(None, feed)[0] for feed in feeds]) <= BUDGET

    layers = [op.get_rt_info() for op in compiled.get_runtime_model().get_ordered_ops()]
    products = [info for info in layers if info["layerType"].astype(str) in ("Convolution", "FullyConnected")]
    assert len(products) == 5
    assert {info["runtimePrecision"].astype(str) for info in products} <= {"i8", "u8"}
