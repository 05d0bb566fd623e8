"""--precision int4 on encoders: what the file holds, and what each method gains."""

import re

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, numpy_helper
from support import kiln
from support.fused import kernel_calls
from support.graphs import Graph, random_feeds

INT4 = ("--precision", "int4")
LOOSE = (*INT4, "--max-error", "0.5")


def gated_network():
    """No width is a multiple of 32, and one is odd, so that rows of int4 start within a byte."""
    g = Graph()
    x = g.Gather(g.weight(300, 72, scale=1), g.input("ids", ["batch", "length"], np.int64), name="lookup")
    gate = g.MatMul(x, g.weight(72, 101))
    hidden = g.Mul(g.Mul(gate, g.Sigmoid(gate)), g.MatMul(x, g.weight(72, 101)))
    g.output(g.Add(g.linear(hidden, 101, 72), x), ["batch", "length", 72], name="y")
    return g.model()


def token_feeds(count, shape, seed=1):
    rng = np.random.default_rng(seed)
    return [{"ids": rng.integers(0, 300, shape)} for _ in range(count)]


def precisions(done):
    return {layer["name"]: layer["precision"] for layer in done.report["layers"]}


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    model = gated_network()
    folder = tmp_path_factory.mktemp("gated")
    options = (*LOOSE, "--save-recipe", folder / "recipe.json")
    return model, kiln.convert(folder, model, token_feeds(24, (1, 16)), *options)


def test_weights_are_standard_int4_and_the_table_is_narrow(gated):
    model, done = gated
    assert done.verdict == "verified", done.stderr
    assert done.report["ops"] == {"BlockLinear": 3}
    assert set(precisions(done).values()) == {"int4"}
    result = onnx.load(done.output)
    shapes = [list(t.dims) for t in result.graph.initializer if t.data_type == TensorProto.INT4]
    assert sorted(shapes) == [[72, 101], [72, 101], [101, 72]]
    assert done.output.stat().st_size < model.ByteSize() / 4.5
    producers = {name for node in result.graph.node for name in node.output}
    assert not [node for node in result.graph.node if node.op_type == "Gather" and node.input[0] in producers]


def test_a_recipe_gives_the_same_bytes(gated, tmp_path):
    model, done = gated
    again = kiln.convert(
        tmp_path, model, token_feeds(24, (1, 16)), "--recipe", done.output.parent / "recipe.json"
    )
    assert again.output.read_bytes() == done.output.read_bytes()


def test_the_stock_runtime_multiplies_in_four_bits(gated, tmp_path):
    options = kiln.session_options()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    kiln.stock_session(gated[1].output, options)
    ops = [node.op_type for node in onnx.load(tmp_path / "optimised.onnx").graph.node]
    assert ops.count("MatMulNBits") == 3
    assert "DequantizeLinear" not in ops


@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (2, 300)])
def test_the_kernels_agree_with_the_bodies_and_with_fp32(gated, shape):
    model, done = gated
    feeds = [{"ids": feed["ids"] - 150} for feed in token_feeds(2, shape, seed=5)]
    fused = kiln.provider_session(done.output, kiln.session_options(2))
    before = kernel_calls("BlockLinear")
    assert kiln.session_error(fused, kiln.stock_session(done.output), feeds) < 0.01
    assert kernel_calls("BlockLinear") - before == 3 * len(feeds)
    assert kiln.session_error(fused, kiln.stock_session(model), feeds) < 0.15


def correlated_layer():
    """Inputs near a subspace, as a network's are, and one channel far larger than the rest."""
    g = Graph()
    g.output(g.MatMul(g.input("x", ["batch", 96]), g.weight(96, 64, name="w")), ["batch", 64], name="y")
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((12, 96)) * np.where(np.arange(96) == 40, 4, 1)

    def feeds(count):
        rows = rng.standard_normal((count, 64, 12)) @ mixing + 0.2 * rng.standard_normal((count, 64, 96))
        return [{"x": each.astype(np.float32)} for each in rows]

    return g.model(), feeds(32), feeds(4)


def test_searched_scales_beat_rounding_to_nearest_and_gptq_beats_both(tmp_path):
    model, samples, fresh = correlated_layer()
    weight = numpy_helper.to_array(model.graph.initializer[0])
    blocks = weight.reshape(3, 32, 64)
    steps = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
    nearest = (np.clip(np.rint(blocks / steps), -8, 7) * steps).reshape(96, 64)
    errors = [kiln.relative_l2([f["x"] @ nearest for f in fresh], [f["x"] @ weight for f in fresh])]
    for setting in ("off", "auto"):
        done = kiln.convert(
            tmp_path, model, samples, *LOOSE, "--rotate", "off", "--compensate", setting, name=setting
        )
        errors.append(kiln.session_error(kiln.stock_session(done.output), kiln.stock_session(model), fresh))
    assert errors[1] < 0.95 * errors[0]
    assert errors[2] < 0.5 * errors[1]


def one_layer(weight):
    g = Graph()
    g.output(g.MatMul(g.input("x", ["batch", 96]), weight.astype(np.float32)), ["batch", 64], name="y")
    return g.model()


@pytest.mark.parametrize("target", ["kiln", "onnxruntime"])
def test_rotation_tames_heavy_tails(tmp_path, target):
    """It is the default only where Kiln's kernel does it for nothing."""
    model, errors = one_layer(np.random.default_rng(0).standard_t(3, (96, 64))), {}
    fresh = random_feeds(model, 8, seed=2, batch=33)
    for setting in ("auto", "off" if target == "kiln" else "on"):
        options = (*LOOSE, "--target", target, "--rotate", setting)
        done = kiln.convert(tmp_path, model, random_feeds(model), *options, name=setting)
        is_rotated = "rotated by 32" in done.report["layers"][0]["method"]
        assert is_rotated == (setting == "on" or (setting, target) == ("auto", "kiln"))
        sessions = (kiln.stock_session(done.output), kiln.provider_session(done.output))
        before, reference = kernel_calls("BlockLinear"), kiln.stock_session(model)
        errors[is_rotated] = np.max([kiln.session_error(each, reference, fresh) for each in sessions])
        assert kernel_calls("BlockLinear") - before == (len(fresh) if target == "kiln" else 0)
    assert errors[True] < 0.8 * errors[False]


def test_weights_that_lie_on_the_grid_are_kept_exactly(tmp_path):
    values = np.random.default_rng(0).integers(-7, 8, (96, 64))
    values[::32] = 7
    model = one_layer(values / 64)
    done = kiln.convert(tmp_path, model, random_feeds(model), *INT4)
    stored = {t.data_type: numpy_helper.to_array(t) for t in onnx.load(done.output).graph.initializer}
    scales = np.repeat(stored[TensorProto.FLOAT16], 32, 0)
    np.testing.assert_array_equal(stored[TensorProto.INT4].astype(np.float32) * scales, values / 64)


def loud_and_quiet():
    g = Graph()
    x = g.input("x", ["batch", 64])
    paths = [g.MatMul(x, g.weight(64, 64, scale=s), name=n) for n, s in (("loud", 1), ("quiet", 0.05))]
    g.output(g.Add(*paths), ["batch", 64], name="y")
    return g.model()


def test_max_size_gives_the_least_error_that_fits(tmp_path):
    """A promotion adds 2 kB, and the first one the body for 8 bits too."""
    model = loud_and_quiet()
    small = kiln.convert(tmp_path, model, random_feeds(model), *INT4, "--max-size", "1kB", name="small")
    assert small.status == 1
    least = int(re.search(r"takes (\d+) bytes", small.report["reason"])[1])
    done = kiln.convert(tmp_path, model, random_feeds(model), *INT4, "--max-size", least + 5200)
    assert precisions(done) == {"loud": "int8", "quiet": "int4"}
    assert least < done.output.stat().st_size <= least + 5200
    assert kiln.convert(tmp_path, model, None, "--max-size", "much", name="bad").status == 2


def test_the_layer_that_matters_gets_eight_bits(tmp_path):
    model = loud_and_quiet()
    done = kiln.convert(tmp_path, model, random_feeds(model), *INT4, "--max-error", "0.03")
    assert precisions(done) == {"loud": "int8", "quiet": "int4"}, done.stderr

    # A huge row leaves its neighbours alone, and a NaN spoils its own row.
    feed = random_feeds(model, 1, seed=3)[0]
    feed["x"][0] *= 1e6
    feed["x"][1, 5] = np.nan
    (want,) = kiln.stock_session(model).run(None, feed)
    for session in (kiln.stock_session(done.output), kiln.provider_session(done.output)):
        (got,) = session.run(None, feed)
        assert np.isnan(got[1]).all()
        assert max(kiln.relative_l2(got[row], want[row]) for row in (0, 2, 3)) < 0.03


@pytest.mark.parametrize(
    ("target", "stored"),
    [("kiln", (TensorProto.INT8, [72, 300])), ("onnxruntime", (TensorProto.UINT8, [300, 3, 16]))],
)
def test_a_tied_table_is_stored_once(tmp_path, target, stored):
    """Two channels of the last layer's input far outweigh the rest, which would tempt GPTQ."""
    g = Graph()
    table = g.weight(300, 72, scale=0.2)
    x = g.Gather(table, g.input("ids", ["batch", "length"], np.int64))
    hidden = g.Mul(g.linear(x, 72, 72), np.where(np.arange(72) % 40, 0.01, 1).astype(np.float32))
    g.output(g.MatMul(g.Tanh(hidden), g.Transpose(table)), ["batch", "length", 300], name="y")
    g.output(x, ["batch", "length", 72], name="rows")
    done = kiln.convert(tmp_path, g.model(), token_feeds(48, (1, 64)), *LOOSE, "--target", target)
    assert done.verdict == "verified", done.stdout
    large = [t for t in onnx.load(done.output).graph.initializer if np.prod(t.dims) > 72 * 72]
    assert [(t.data_type, t.dims) for t in large] == [stored]
    assert done.report["outputs"][1]["rel_l2"] < (0.015 if target == "kiln" else 0.15)


def test_branches_that_share_a_weight_get_eight_bits(tmp_path):
    """ONNX Runtime cannot load a branch that reads int4 from outside it."""
    g = Graph()
    x, weight = g.linear(g.input("x", ["batch", 64]), 64, 64), g.weight(64, 64)
    branches = {}
    for name, op in (("then_branch", "Relu"), ("else_branch", "Abs")):
        branch = g.subgraph()
        branch.output(branch.MatMul(branch.op(op, x), weight), ["batch", 64])
        branches[name] = branch.graph()
    g.output(g.If(g.Greater(g.ReduceSum("x", keepdims=0), 0.0), **branches), ["batch", 64], name="y")
    model = g.model()
    done = kiln.convert(tmp_path, model, random_feeds(model), *LOOSE)
    assert done.verdict == "verified", done.stdout
    assert sorted(precisions(done).values()) == ["int4", "int8", "int8"]
