"""An override is obeyed or refused, and generated inputs give no static range."""

import onnx
import pytest
from support import kiln
from support.graphs import Graph, mlp, random_feeds

SIZE = ("--goal", "size", "--max-error", "0.1")


def convolution_with_a_head():
    g = Graph()
    hidden = g.Conv(g.input("x", ["batch", 16, 4, 4]), g.weight(16, 16, 1, 1), name="conv")
    g.output(g.MatMul(g.Flatten(hidden), g.weight(256, 64), name="head"), ["batch", 64], name="y")
    return g.model()


def methods(done):
    return {layer["name"]: layer["method"] for layer in done.report["layers"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--scaling block", "--scaling block does not go with --precision int8; it does with fp8"),
        ("--precision fp8 --scaling row-affine", "--scaling row-affine does not go with --precision fp8"),
        ("--precision fp8 --quant-bounds -127,127", "--quant-bounds does not go with --precision fp8"),
        ("--precision fp16 --smooth on", "--smooth on does not go with --precision fp16"),
        ("--precision fp32 --compensate on", "--compensate on does not go with --precision fp32"),
        ("--precision bf16 --activations fp16", "--activations fp16 does not go with --precision bf16"),
        ("--scaling row --calibration mse", "--calibration is for static scales"),
        ("--rounding away --rotate on", "does not go with --rounding away"),
        ("--format qdq --scaling row", "--scaling row does not go with --target tensorrt"),
        ("--format qdq --precision int16", "--precision int16 does not go with --target tensorrt"),
        ("--scaling tensor", "--scaling tensor applies to no layer of this model in int8"),
        ("--precision fp8 --correct-bias on", "--correct-bias on applies to no layer"),
    ],
)
def test_an_override_that_cannot_be_obeyed_is_refused(tmp_path, options, message):
    done = kiln.convert(tmp_path, mlp(), random_feeds(mlp(), 32), *options.split())
    assert done.status == 2
    assert message in done.stderr
    assert not done.output.exists()


def test_layers_that_cannot_obey_are_lowered_as_usual_and_named(tmp_path):
    model = convolution_with_a_head()
    done = kiln.convert(tmp_path, model, random_feeds(model), *SIZE, "--scaling", "tensor")
    assert done.report["lowered"]["macs"] == 1
    assert [method.split(",")[0] for method in methods(done).values()] == ["tensor", "row"]
    assert [note["node"] for note in done.report["declined"] if "--scaling tensor" in note["reason"]] == [
        "head"
    ]
    assert "cannot apply to every layer" in " ".join(done.report["advice"])


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ("--precision fp8 --calibration mse", "static mse"),
        ("--format qdq --smooth on", "smoothed"),
        ("--precision auto --smooth on", "smoothed"),
    ],
)
def test_an_override_shows_in_every_layer(tmp_path, options, method):
    done = kiln.convert(tmp_path, mlp(), random_feeds(mlp()), *SIZE, *options.split())
    assert [method in each for each in methods(done).values()] == [True, True], done.report["layers"]


def test_fp32_activations_leave_the_ops_between_fp16_layers_in_fp32(tmp_path):
    g = Graph()
    hidden = g.Tanh(g.MatMul(g.input("x", ["batch", 64]), g.weight(64, 64)), name="between")
    g.output(g.MatMul(hidden, g.weight(64, 64)), ["batch", 64], name="y")
    casts = {}
    for kind in ("fp16", "fp32"):
        options = ("--precision", "fp16", "--activations", kind)
        done = kiln.convert(tmp_path, g.model(), random_feeds(g.model()), *options, name=kind)
        casts[kind] = sum(node.op_type == "Cast" for node in onnx.load(done.output).graph.node)
    assert casts == {"fp16": 2, "fp32": 4}


def test_generated_inputs_give_no_static_range(tmp_path):
    done = kiln.convert(tmp_path, convolution_with_a_head(), None, *SIZE)
    assert done.verdict == "unproven"
    assert {layer["precision"] for layer in done.report["layers"]} == {"int8"}
    assert not any("static" in method for method in methods(done).values())


@pytest.mark.parametrize("option", ["--scaling static", "--calibration mse", "--format qdq"])
def test_static_ranges_are_refused_without_samples(tmp_path, option):
    done = kiln.convert(tmp_path, mlp(), None, *option.split())
    assert done.status == 2
    assert "--samples" in done.stderr
