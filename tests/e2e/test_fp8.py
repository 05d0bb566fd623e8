"""fp8 layers, on the stock runtime, against their definition in NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import kiln
from support.graphs import Graph, random_feeds

K, N = 200, 136  # Neither is a whole number of blocks.
BOUND = np.float32(448)


def e4m3(x):
    return np.clip(x, -BOUND, BOUND).astype(ml_dtypes.float8_e4m3fn).astype(np.float32)


def rounded(x, rows, columns):
    """With one scale for each tile of that size."""
    result = np.zeros_like(x)
    for top in range(0, x.shape[0], rows):
        for left in range(0, x.shape[1], columns):
            tile = np.s_[top : top + rows, left : left + columns]
            absmax = max(np.abs(x[tile]).max(), np.float32(1e-30))
            result[tile] = e4m3(x[tile] * (BOUND / absmax)) * (absmax / BOUND)
    return result


def convert(folder, g, scaling):
    feeds = random_feeds(g.model(), 36)
    done = kiln.convert(folder, g.model(), feeds, "--precision", "fp8", "--scaling", scaling)
    assert done.verdict == "verified", done.stdout + done.stderr
    onnx.checker.check_model(done.output, full_check=True)
    return onnx.load(done.output), feeds


@pytest.mark.parametrize(
    ("scaling", "x_tile", "weight_tile"),
    [
        ("row", (1, K), (K, 1)),
        ("tensor", (99, K), (K, N)),
        ("static", None, (K, N)),
        ("block", (1, 128), (128, 128)),
    ],
)
def test_the_body_is_the_formula(tmp_path, scaling, x_tile, weight_tile):
    g = Graph()
    weight, bias = g.rng.standard_normal((K, N), np.float32), g.rng.standard_normal(N, np.float32)
    weight[:128, :128] = 0
    # The runtime deletes a Relu that comes before an fp8 QuantizeLinear.
    g.output(g.Add(g.MatMul(g.Relu(g.input("x", ["n", "t", K])), weight), bias), ["n", "t", N])
    model, feeds = convert(tmp_path, g, scaling)
    session = kiln.stock_session(model)

    x = 2 * feeds[0]["x"]  # Louder than the samples, so that a static scale saturates.
    x[0, 0] = 0
    rows = np.maximum(x, 0).reshape(-1, K)
    if x_tile:
        rows = rounded(rows, *x_tile)
    else:
        (layer,) = (node for node in model.graph.node if node.domain == "ai.kiln")
        (step,) = (numpy_helper.to_array(t) for t in model.graph.initializer if t.name == layer.input[3])
        assert 3 < step * BOUND <= max(feed["x"].max() for feed in feeds) * 1.0001 < rows.max()
        rows = e4m3(rows / step) * step
    want = rows.astype(np.float64) @ rounded(weight, *weight_tile) + bias
    assert kiln.relative_l2(session.run(None, {"x": x})[0].reshape(-1, N), want) < 1e-5
    assert session.run(None, {"x": x[:, :0]})[0].shape == (4, 0, N)


def test_a_norm_hands_its_quantised_rows_to_the_layer(tmp_path):
    g = Graph()
    weight = g.rng.standard_normal((K, N), np.float32)
    normal = g.output(g.layer_norm(g.input("x", ["n", "t", K]), K), ["n", "t", K])
    g.output(g.MatMul(normal, weight), ["n", "t", N])
    model, feeds = convert(tmp_path, g, "row")
    assert [a.s for node in model.graph.node for a in node.attribute if a.name == "scaling"] == [b"given"]
    rows, got = (y.reshape(-1, y.shape[-1]) for y in kiln.stock_session(model).run(None, feeds[0]))
    assert kiln.relative_l2(got, rounded(rows, 1, K).astype(np.float64) @ rounded(weight, K, 1)) < 1e-5
