"""Sources in 16 bits, of the newest and of withdrawn versions, and with trained Q/DQ."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import kiln
from support.fusion import Fuser, count_ops
from support.graphs import Graph, mlp, random_feeds
from support.random_suite import literal_session

SIZE = ("--goal", "size", "--max-error", 0.1)


def narrow_model(dtype):
    """Two layers, one of them in a branch, with constants and casts of every kind."""
    g = Graph(opset=21)
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    w = [(g.rng.standard_normal((128, 128)) / 11).astype(ml_dtypes.bfloat16).astype(dtype) for _ in "ab"]
    x = g.input("x", ["n", 128], dtype)
    ones = g.ConstantOfShape(g.Shape(x), value=onnx.numpy_helper.from_array(np.ones(1, dtype)))
    hidden = g.Add(g.MatMul(x, w[0], name="first"), ones)
    hidden = g.Cast(g.Relu(g.Cast(hidden, to=onnx.TensorProto.FLOAT)), to=code)
    taken, other = g.subgraph(), g.subgraph()
    taken.output(taken.MatMul(hidden, taken.Constant(value=onnx.numpy_helper.from_array(w[1]))), None, dtype)
    other.output(other.Identity(hidden), None, dtype)
    always = g.Greater(g.Size(x), 0)
    g.output(
        g.If(always, then_branch=taken.graph(), else_branch=other.graph()), ["n", 128], dtype, "embedding"
    )
    return g.model()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_source_in_16_bits_is_lowered_and_nothing_grows(tmp_path, dtype):
    model = narrow_model(dtype)
    samples = random_feeds(model)
    done = kiln.convert(tmp_path, model, samples, *SIZE, "--keep-nodes", "first")
    assert done.verdict == "verified", done.stdout + done.stderr
    assert done.report["lowered"]["macs"] == 0.5
    assert done.output.stat().st_size < 0.9 * model.ByteSize()
    result = onnx.load(done.output)
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)

    source, feeds = (tmp_path / "converted-input" / name for name in ("model.onnx", "samples"))
    assert kiln.run("verify", source, done.output, "--samples", feeds, "--max-error", 0.1).returncode == 0
    if dtype is np.float16:
        assert kiln.session_error(kiln.provider_session(result), literal_session(model), samples) < 0.05


def stamped(model, opset):
    model.ir_version, model.opset_import[0].version = 14, opset
    return model


@pytest.mark.parametrize(("opset", "versions"), [(17, (10, 21)), (27, (13, 25))])
def test_the_newest_versions_are_taken(tmp_path, opset, versions):
    done = kiln.convert(tmp_path, stamped(mlp(), opset), random_feeds(mlp()), *SIZE)
    assert done.verdict == "verified", done.stdout + done.stderr
    result = onnx.load(done.output)
    assert (result.ir_version, result.opset_import[0].version) == versions
    assert kiln.session_error(kiln.stock_session(result), literal_session(mlp()), random_feeds(mlp())) < 0.1
    source, feeds = (tmp_path / "converted-input" / name for name in ("model.onnx", "samples"))
    assert opset < 26 or kiln.run("verify", source, source, "--samples", feeds).returncode == 0


@pytest.mark.parametrize(
    ("opset", "op_type", "attributes", "cause"),
    [
        (26, "BitCast", {"to": 1}, "BitCast is new"),
        (28, "SpaceToDepth", {"blocksize": 1, "mode": "CRD"}, "mode"),
        (29, "MeanVarianceNormalization", {}, "has changed"),
    ],
)
def test_an_op_that_is_new_or_changed_is_named(tmp_path, opset, op_type, attributes, cause):
    g = Graph()
    g.output(g.op(op_type, g.input("x", [1, 2, 2, 2]), **attributes), None)
    done = kiln.convert(tmp_path, stamped(g.model(), opset))
    assert done.status == 2 and cause in done.stderr and "export it with opset 25" in done.stderr


def fused_alike(model, tolerance=1e-5):
    with Fuser() as fuser:
        fused = fuser(model)
    assert fused.opset_import[0].version == 21
    onnx.checker.check_model(fused, full_check=True)
    assert (
        kiln.session_error(literal_session(fused), literal_session(model), random_feeds(model, 4))
        <= tolerance
    )
    return fused


def test_the_first_group_norm_keeps_its_scale_for_each_group():
    g = Graph(opset=18)
    x = g.GroupNormalization(g.input("x", ["n", 6, 8]), g.weight(2), g.weight(2), num_groups=2)
    g.output(g.linear(x, 8, 8), ["n", 6, 8])
    assert count_ops(fused_alike(g.model())) == {"GroupNormalization": 1, "Linear": 1}


def test_the_runtimes_layer_norm_is_taken_before_its_opset():
    g = Graph(opset=12)
    g.output(g.Softmax(g.layer_norm(g.input("x", ["n", 6, 8]), 8), axis=2), ["n", 6, 8])
    assert count_ops(fused_alike(g.model())) == {"Norm": 1, "Softmax": 1}


@pytest.mark.parametrize(
    ("op_type", "dtype", "attributes"),
    [
        ("Clip", np.float16, {"min": -0.5, "max": 0.5}),
        ("Pad", np.float64, {"pads": [0, 1, 0, 0], "value": 2.0}),
    ],
)
def test_the_numbers_of_an_old_op_get_its_type(op_type, dtype, attributes):
    g = Graph(opset=10)
    g.output(g.op(op_type, g.input("x", ["n", 8], dtype), **attributes), ["n", "m"], dtype)
    fused_alike(g.model())


def rounded(g, x, scale, bounds=None, dtype=np.int8, zero=0):
    grid = np.float32(scale), dtype(zero)
    codes = g.QuantizeLinear(x, *grid)
    return g.DequantizeLinear(g.Clip(codes, *map(dtype, bounds)) if bounds else codes, *grid)


def pytorch_activation(g, x):
    pair = {"dtype": np.uint8, "zero": 60, "bounds": (0, 127)}
    return rounded(g, g.Relu(rounded(g, x, 0.05, **pair)), 0.05, **pair)


def brevitas_activation(g, x):
    gain = np.linspace(-1, 2, 16, dtype=np.float32)
    x = g.BatchNormalization(x, gain, g.weight(16), g.weight(16), np.linspace(0.5, 2, 16, dtype=np.float32))
    return rounded(g, g.Relu(x), 0.05, (-31, 31))


@pytest.mark.parametrize("activation", [pytorch_activation, brevitas_activation])
def test_trained_convolutions_compute_in_integers(tmp_path, activation):
    g = Graph()
    x = rounded(g, g.input("x", ["n", 16, 8, 8]), 0.03, (-127, 127))
    for _ in range(2):
        weight = rounded(g, g.weight(16, 16, 3, 3, scale=0.1), 0.005, (-63, 63))
        x = activation(g, g.Conv(x, weight, pads=[1] * 4))
    g.output(g.Neg(x), ["n", 16, 8, 8], name="features")
    assert count_ops(fused_alike(g.model(), 0))["QuantizeLinear"] == 5
    done = kiln.convert(tmp_path, g.model(), random_feeds(g.model()), *SIZE)
    assert done.verdict == "verified" and done.report["ops"] == {"QuantConv": 2}, done.stdout
    assert done.error < 0.01
