"""fp16 between int8 or fp8 layers, which is what a GPU gets by default."""

import numpy as np
import onnx
import pytest
from support import graphs, kiln

OPTIONS = ("--device", "cpu", "--goal", "size", "--threads", 1)
FP32, FP16 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16


def two_layers(activate, loudness=1.0, shows_hidden=False):
    g = graphs.Graph()
    hidden = activate(g, g.linear(g.input("x", ["batch", 32]), 32, 64))
    g.output(g.MatMul(hidden, g.weight(64, 16, scale=loudness / 8)), ["batch", 16], name="y")
    if shows_hidden:
        g.output(hidden, ["batch", 64], name="hidden")
    return g.model()


def convert(folder, model, *options, name="converted"):
    """Returns the file, and the attributes of its quantised layers."""
    options += ("--scaling", "row") if "fp8" in options else ()
    done = kiln.convert(folder, model, graphs.random_feeds(model, 16), *OPTIONS, *options, name=name)
    assert done.verdict == "verified", done.stderr
    nodes = [node for node in onnx.load(done.output).graph.node if node.op_type.startswith("QuantLinear")]
    return done.output, [{a.name: a.s.decode() or a.i for a in node.attribute} for node in nodes]


@pytest.mark.parametrize(
    ("name", "activate"), [("gelu", lambda g, x: g.gelu(x)), ("silu", lambda g, x: g.Mul(x, g.Sigmoid(x)))]
)
def test_an_activation_moves_into_the_next_fp8_layer(tmp_path, name, activate):
    _, layers = convert(tmp_path, two_layers(activate), "--precision", "fp8", "--activations", "fp16")
    found = [(layer["dtype"], layer["x_activation"], layer["activation"]) for layer in layers]
    assert found == [(FP16, "none", "none"), (FP16, name, "none")]


def test_an_activation_that_others_read_stays(tmp_path):
    model = two_layers(lambda g, x: g.Relu(x), shows_hidden=True)
    _, layers = convert(tmp_path, model, "--precision", "fp8", "--activations", "fp16")
    assert [(layer["x_activation"], layer["activation"]) for layer in layers] == [
        ("none", "relu"),
        ("none", "none"),
    ]


def test_a_layer_that_would_overflow_stays_wide_and_the_recipe_replays(tmp_path):
    model, recipe = two_layers(lambda g, x: g.Relu(x), loudness=1e5), tmp_path / "recipe.json"
    options = ("--precision", "int8", "--compensate", "on")
    first, layers = convert(tmp_path, model, *options, "--activations", "fp16", "--save-recipe", recipe)
    assert [layer["dtype"] for layer in layers] == [FP16, FP32]
    again, _ = convert(tmp_path, model, "--recipe", recipe, name="again")
    assert again.read_bytes() == first.read_bytes()
    _, layers = convert(tmp_path, model, *options, name="default")
    assert [layer["dtype"] for layer in layers] == [FP32, FP32]


def test_the_bias_of_a_narrow_layer_fits_its_type(tmp_path):
    path, _ = convert(tmp_path, two_layers(lambda g, x: g.Relu(x)), "--precision", "fp16")
    (bias,) = (onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer if t.dims == [64])
    assert bias.dtype == np.float32 and bias.any()
    np.testing.assert_array_equal(bias, bias.astype(np.float16))
