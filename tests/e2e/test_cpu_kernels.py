"""The provider's kernels, the scalar references, the function bodies and NumPy must all agree."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from support import kiln
from support.fused import Fused, onnx_type

E4M3 = ml_dtypes.float8_e4m3fn
LOWEST = float(np.finfo(np.float32).min)
ACTIVATIONS = {
    "none": lambda v: v,
    "relu": lambda v: np.maximum(v, 0),
    "gelu": lambda v: v * np.vectorize(math.erfc)(-v / math.sqrt(2)) / 2,
    "gelu-tanh": lambda v: v * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))) / 2,
    "silu": lambda v: v * (1 + np.tanh(v / 2)) / 2,
}


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def int8_weight(rng, depth, columns, bound=64):
    weight = normal(rng, depth, columns)
    return np.rint(weight * bound / np.abs(weight).max(0, initial=1e-9)).astype(np.int8)


def quant_linear(x, weight, scaling="row", scale=1e-3, inputs=None, **fields):
    given = {"x": x, "weight": weight, "weight_scale": np.full(weight.shape[1], scale, np.float32)}
    wide = int(np.abs(weight.astype(int)).max(initial=0) > 64)
    fields = {"weight_dtype": TensorProto.INT8, "scaling": scaling, "wide": wide} | fields
    return Fused("QuantLinear", given | (inputs or {}), **fields)


def assert_all_agree(op, tolerance=1e-5):
    """The tolerance is a hundred roundings of fp32, on values near 1."""
    want = op.on_body()
    for got in (op.on_provider(kiln.session_options(threads=2)), op.on_reference()):
        assert got[0].shape == want[0].shape
        np.testing.assert_allclose(got[0], want[0], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("bound", [64, 127])
@pytest.mark.parametrize("scaling", ["row", "row-affine", "static", "given"])
def test_quant_linear_gives_the_bits_of_its_body(rng, scaling, bound):
    x, fields = normal(rng, 3, 45, 200), {}
    inputs = {"bias": normal(rng, 150), "residual": normal(rng, 3, 45, 150)}
    if scaling == "given":
        x = rng.integers(0, 256, x.shape, np.uint8)
        inputs["x_scale"] = np.abs(normal(rng, 3, 45, 1)) / 50
    else:
        inputs["smooth"] = 1 + normal(rng, 200) / 8
    if scaling == "static":
        inputs["x_scale"], fields = np.array(0.02, np.float32), {"zero": -9, "min": -100, "max": 127}
    op = quant_linear(x, int8_weight(rng, 200, 150, bound), scaling, inputs=inputs, **fields)
    assert_all_agree(op)
    np.testing.assert_array_equal(op.on_provider()[0], op.on_body()[0])


@pytest.mark.parametrize("rotation", [16, 32, 64, 128])
@pytest.mark.parametrize("scaling", ["row", "row-affine"])
def test_rotation_is_a_product_with_sylvesters_matrix(rng, scaling, rotation):
    # Small whole numbers add up exactly in any order, so every side must find the same codes.
    x, smooth = (rng.integers(-9, 10, shape).astype(np.float32) for shape in [(2, 7, 384), 384])
    weight = int8_weight(rng, 384, 50)
    op = quant_linear(x, weight, scaling, 1e-5, {"smooth": smooth}, rotation=rotation)
    assert_all_agree(op)
    signs = np.array([[(-1) ** (i & j).bit_count() for j in range(rotation)] for i in range(rotation)])
    rotated = ((x * smooth).reshape(-1, rotation) @ signs).reshape(x.shape).astype(np.float32)
    want = quant_linear(rotated, weight, scaling, 1e-5).on_provider()[0]
    np.testing.assert_array_equal(op.on_provider()[0], want)


def test_rotation_takes_no_rows_and_refuses_a_ragged_depth(rng):
    assert_all_agree(quant_linear(normal(rng, 2, 0, 64), int8_weight(rng, 64, 8), rotation=32))
    with pytest.raises(Exception, match="rotation"):
        quant_linear(normal(rng, 2, 48), int8_weight(rng, 48, 8), rotation=32).on_provider()


def test_many_blocks_of_rows_give_numpys_integers(rng):
    q, weight = rng.integers(0, 256, (301, 2100), np.uint8), int8_weight(rng, 2100, 70, 127)
    op = quant_linear(q, weight, "given", 1, {"x_scale": np.ones((301, 1), np.float32)})
    want = (q.astype(np.float64) - 128) @ weight
    np.testing.assert_array_equal(op.on_provider(kiln.session_options(threads=3))[0], want)


@pytest.mark.parametrize("ties_away", [0, 1])
def test_static_scaling_rounds_ties_as_asked(ties_away):
    x = np.array([[-300, -2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 300, np.inf]], np.float32)
    inputs = {"x_scale": np.array(1, np.float32)}
    op = quant_linear(
        x, np.eye(10, dtype=np.int8), "static", 1, inputs, ties_away=ties_away, zero=3, min=-127, max=127
    )
    middle = [-3, -2, -1, 0, 1, 2, 3] if ties_away else [-2, -2, 0, 0, 0, 2, 2]
    for got in (op.on_provider(), op.on_reference()):
        assert got[0].tolist() == [[-130, *middle, 124, 124]]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_match_numpy_over_their_whole_range(activation):
    v = np.concatenate([np.linspace(-12, 12, 2001), [-1e4, -100, 100, 1e4, np.nan]]).astype(np.float32)
    x, weight = np.zeros((1, 1), np.float32), np.zeros((1, v.size), np.int8)
    op = quant_linear(x, weight, inputs={"bias": v}, activation=activation)
    want = ACTIVATIONS[activation](v.astype(np.float64))
    for got in (op.on_provider(), op.on_reference()):
        np.testing.assert_allclose(got[0][0], want, rtol=4e-7, atol=4e-7)


@pytest.mark.parametrize(
    "x_shape, residual_shape",
    [((20,), (9,)), ((4, 20), ()), ((2, 4, 20), (4, 1)), ((1, 20), (3, 5, 9)), ((0, 20), (1, 9))],
)
def test_residuals_broadcast_both_ways(rng, x_shape, residual_shape):
    residual = np.array(rng.standard_normal(residual_shape), np.float32)
    op = quant_linear(normal(rng, *x_shape), int8_weight(rng, 20, 9), inputs={"residual": residual})
    plain = quant_linear(op.inputs["x"], op.inputs["weight"]).on_reference()[0]
    for got in (op.on_provider(), op.on_reference()):
        np.testing.assert_allclose(got[0], plain + residual, atol=1e-6, strict=True)


@pytest.mark.parametrize("depth, columns", [(0, 5), (5, 0)])
def test_an_empty_weight_leaves_the_bias(rng, depth, columns):
    bias = normal(rng, columns)
    op = quant_linear(normal(rng, 3, depth), int8_weight(rng, depth, columns), inputs={"bias": bias})
    for got in (op.on_provider(), op.on_reference()):
        np.testing.assert_array_equal(got[0], np.tile(bias, (3, 1)), strict=True)


@pytest.mark.parametrize("scaling", ["row", "row-affine"])
def test_a_row_that_is_not_finite_spoils_itself_alone(rng, scaling):
    x = normal(rng, 5, 37)
    x[0, 3], x[1, 36], x[2, 0], x[3] = np.nan, np.inf, -np.inf, 0
    op = quant_linear(x, int8_weight(rng, 37, 20), scaling)
    for got in (op.on_provider(), op.on_reference()):
        assert not np.isfinite(got[0][:3]).any()
        np.testing.assert_allclose(got[0][3:], op.on_body()[0][3:], atol=1e-6)


@pytest.mark.parametrize(
    "scaling, grain, scale_shape",
    [
        ("row", "channel", (140,)),
        ("tensor", "tensor", ()),
        ("static", "tensor", ()),
        ("block", "block", (2, 2)),
    ],
)
def test_the_fp8_reference_matches_the_body(rng, scaling, grain, scale_shape):
    inputs = {
        "x": normal(rng, 2, 3, 150),
        "weight": (normal(rng, 150, 140) * 50).astype(E4M3),
        "weight_scale": np.array(rng.uniform(1e-3, 2e-3, scale_shape), np.float32),
    }
    if scaling == "static":
        inputs["x_scale"] = np.array(0.005, np.float32)
    op = Fused("QuantLinear", inputs, weight_dtype=onnx_type(E4M3), scaling=scaling, weight_grain=grain)
    assert not op.cpu_runs
    np.testing.assert_allclose(op.on_reference()[0], op.on_body()[0], atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_the_narrow_float_reference_matches_numpy(rng, dtype):
    x, weight, residual = (normal(rng, *shape).astype(dtype) for shape in [(3, 40), (40, 9), (3, 9)])
    inputs = {"x": x, "weight": weight, "bias": normal(rng, 9), "residual": residual}
    op = Fused("Linear", inputs, dtype=onnx_type(dtype), weight_dtype=onnx_type(dtype))
    want = x.astype(float) @ weight.astype(float) + inputs["bias"] + residual.astype(float)
    assert op.on_reference()[0].tolist() == want.astype(dtype).tolist()


@pytest.mark.parametrize("rms", [0, 1])
def test_norm_and_its_quantised_output(rng, rms):
    inputs = {name: normal(rng, 100) for name in ("gain", "bias", "smooth")}
    inputs |= {"x": 3 + normal(rng, 2, 190, 100), "residual": normal(rng, 190, 100)}
    op = Fused("Norm", inputs, rms=rms, epsilon=1e-5, quantised_dtype=TensorProto.UINT8)
    assert_all_agree(op)

    v = inputs["x"].astype(np.float64) + inputs["residual"]
    v -= 0 if rms else v.mean(-1, keepdims=True)
    want = v / np.sqrt((v**2).mean(-1, keepdims=True) + 1e-5) * inputs["gain"] + inputs["bias"]
    for y, q, scale in (op.on_provider(), op.on_reference()):
        np.testing.assert_allclose(y, want, atol=1e-5)
        np.testing.assert_allclose(scale, op.on_body()[2], rtol=1e-5)
        assert np.abs(q - 128.0 - want * inputs["smooth"] / scale).max() < 0.501


def test_norm_keeps_its_digits_under_a_large_mean(rng):
    x = 1000 + normal(rng, 3, 768)
    op = Fused("Norm", {"x": x, "gain": np.ones(768, np.float32)}, epsilon=1e-12)
    v = x.astype(np.float64) - x.mean(-1, keepdims=True, dtype=np.float64)
    # fp32 holds the mean to 6e-5.
    np.testing.assert_allclose(op.on_provider()[0], v / v.std(-1, keepdims=True), atol=3e-4)


def attention(rng, queries, keys, inputs=None, **fields):
    """Six query heads on two key and value heads."""
    given = {"q": normal(rng, 2, queries, 6 * 20), "k": normal(rng, 2, 2, keys, 20)}
    given["v"] = normal(rng, 1, keys, 5 + 2 * 12)
    sizes = {"heads": 6, "kv_heads": 2, "head_size": 20, "value_size": 12, "v_offset": 5}
    return Fused("Attention", given | (inputs or {}), k_layout="heads", scale=0.25, **sizes, **fields)


@pytest.mark.parametrize("queries, keys", [(1, 70), (75, 110), (110, 75)])
def test_causal_attention_matches_numpy(rng, queries, keys):
    op = attention(rng, queries, keys, causal=1, fill=LOWEST)
    assert_all_agree(op)
    q = op.inputs["q"].reshape(2, queries, 6, 20).astype(np.float64)
    k = op.inputs["k"].repeat(3, axis=1)
    v = op.inputs["v"][0, :, 5:].reshape(keys, 2, 12).repeat(3, axis=1)
    scores = np.where(np.tri(queries, keys, keys - queries), np.einsum("bqhd,bhkd->bhqk", q, k) / 4, LOWEST)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    want = np.einsum("bhqk,khd->bqhd", weights / weights.sum(-1, keepdims=True), v)
    np.testing.assert_allclose(op.on_provider()[0], want.reshape(2, queries, 72), atol=1e-5)


@pytest.mark.parametrize(
    "hidden, kind, zero_empty_rows, queries",
    list(itertools.product([LOWEST, -math.inf], ["keep", "mask"], [0, 1], [2, 37])),
)
def test_fully_masked_rows_behave_as_in_the_body(rng, hidden, kind, zero_empty_rows, queries):
    keep = rng.random((2, 1, queries, 60)) < 0.7
    keep[:, :, 0], keep[1, :, 1, :50] = False, False
    mask = keep if kind == "keep" else np.where(keep, 0, hidden).astype(np.float32)
    op = attention(rng, queries, 60, {kind: mask}, fill=hidden, zero_empty_rows=zero_empty_rows)
    assert_all_agree(op)
    assert np.isnan(op.on_provider()[0][:, 0]).all() == (hidden == -math.inf and not zero_empty_rows)


@pytest.mark.parametrize("queries", [2, 20])
def test_a_nan_score_is_not_hidden(rng, queries):
    op = attention(rng, queries, 60, zero_empty_rows=1)
    op.inputs["q"][0, 1, 0] = op.inputs["k"][1, 1, 55, 3] = np.nan
    spoiled = np.isnan(op.on_provider()[0])
    assert spoiled[0, 1, :12].all() and spoiled[1, :, 36:].all()
    np.testing.assert_array_equal(spoiled, np.isnan(op.on_reference()[0]))


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(
    "q, k, keys, mask",
    [
        ((1, 2, 1), (1, 2, 5), 5, (3, 1, 40, 5)),
        ((2, 1, 3), (2, 1, 5), 5, (4, 3, 5)),
        ((1, 2, 1), (1, 2, 1), 6, (4, 6)),
        ((2, 2, 3), (1, 1, 5), 5, (1,)),
    ],
)
def test_attention_broadcasts_as_its_body_does(rng, q, k, keys, mask, causal):
    shapes = {"q": (*q, 8), "k": (*k, 8), "v": (*k[:2], keys, 8), "mask": mask}
    inputs = {name: normal(rng, *shape) for name, shape in shapes.items()}
    layouts = {f"{name}_layout": "heads" for name in "qkvy"}
    sizes = {"heads": q[1], "kv_heads": q[1], "head_size": 8, "value_size": 8}
    assert_all_agree(Fused("Attention", inputs, scale=0.5, fill=-np.inf, causal=causal, **layouts, **sizes))


def test_a_nan_among_hidden_values_reaches_every_query(rng):
    inputs = {name: normal(rng, 1, 200, 8) for name in "qkv"}
    inputs["v"][0, -1, 3] = np.nan
    sizes = {"heads": 1, "kv_heads": 1, "head_size": 8, "value_size": 8}
    op = Fused("Attention", inputs, scale=0.5, fill=-np.inf, causal=1, **sizes)
    for (y,) in (op.on_body(), op.on_provider()):
        assert (np.isnan(y) == (np.arange(8) == 3)).all()


def padding(rng, length):
    """On the right, on the left, in holes, everywhere and nowhere."""
    at = np.arange(length)
    return np.stack([at < length // 3, at > length // 2, rng.random(length) < 0.5, at < 0, at >= 0])


@pytest.mark.parametrize("hidden", [LOWEST, -math.inf, -1e4, -30.0])
@pytest.mark.parametrize("kind", ["keep", "mask"])
@pytest.mark.parametrize("rows", [1, 70])
def test_skipping_masked_keys_changes_nothing(rng, hidden, kind, rows):
    keep = padding(rng, 70)[:, None, None].repeat(rows, 2)
    mask = keep if kind == "keep" else np.where(keep, 0, hidden).astype(np.float32)
    inputs = {name: normal(rng, 5, 70, 16) for name in "qkv"} | {kind: mask}
    sizes = {"heads": 2, "kv_heads": 2, "head_size": 8, "value_size": 8}
    op = Fused("Attention", inputs, scale=0.5, fill=hidden, **sizes)
    assert_all_agree(op, 1e-3 if hidden == -1e4 else 1e-5)  # fp32 holds a score beside -1e4 to 1e-3.


@pytest.mark.parametrize("operand, value", [("k", 1e5), ("k", np.nan), ("v", np.nan), ("v", np.inf)])
def test_a_masked_key_that_still_counts_is_not_skipped(rng, operand, value):
    inputs = {name: np.abs(normal(rng, 1, 40, 8)) + 0.5 for name in "qkv"}
    inputs["mask"] = np.where(np.arange(40) < 20, 0, -1e4).astype(np.float32)
    op = Fused("Attention", inputs, scale=0.5, heads=1, kv_heads=1, head_size=8, value_size=8)
    (clean,) = op.on_provider()
    inputs[operand][0, 30, 3] = value
    assert_all_agree(op)
    assert not np.allclose(op.on_provider()[0], clean)


def test_long_attention_shares_its_keys_among_tasks(rng):
    inputs = {name: normal(rng, 2, 300, size) for name, size in {"q": 32, "k": 16, "v": 10}.items()}
    inputs["keep"] = padding(rng, 300)[1:3, None, None]
    sizes = {"heads": 4, "kv_heads": 2, "head_size": 8, "value_size": 5}
    assert_all_agree(Fused("Attention", inputs, scale=0.5, fill=LOWEST, **sizes))


def rounding_attention(rng, queries, keys, **inputs):
    given = {"q": normal(rng, 2, queries, 64), "k": normal(rng, 2, keys, 64), "v": normal(rng, 2, keys, 96)}
    sizes = {"heads": 2, "kv_heads": 2, "head_size": 32, "value_size": 48}
    return Fused("Attention", given | inputs, scale=0.3, may_round=1, **sizes)


@pytest.mark.parametrize("queries, keys", [(64, 1), (100, 133), (800, 200)])
def test_attention_that_may_round_loses_under_a_thousandth(rng, queries, keys):
    mask = np.where(padding(rng, keys)[1:3, None, None], 0, LOWEST).astype(np.float32)
    for op in (rounding_attention(rng, queries, keys), rounding_attention(rng, queries, keys, mask=mask)):
        op.inputs["v"][..., 5] *= 1e4
        got, want = op.on_provider(kiln.session_options(threads=2))[0], op.on_body()[0]
        assert (np.linalg.norm(got - want, axis=1) < 1e-3 * np.linalg.norm(want, axis=1)).all()


def test_rounding_cannot_overflow_on_equal_keys_and_values(rng):
    op = rounding_attention(rng, 64, 140)
    op.inputs["q"][:], op.inputs["k"][:], op.inputs["v"][:] = 1, 1, -7
    np.testing.assert_allclose(op.on_provider()[0], -7, rtol=1e-3)


@pytest.mark.parametrize("operand", "qkv")
@pytest.mark.parametrize("value", [np.nan, np.inf, 3000])
def test_what_rounding_would_spoil_stays_in_fp32(rng, operand, value):
    op = rounding_attention(rng, 64, 70)
    op.inputs[operand][0, :, 3] += value
    np.testing.assert_allclose(op.on_provider()[0], op.on_body()[0], rtol=2e-3, atol=5e-3)


def packed_attention(rng, kept, inputs, **fields):
    given = {"x": normal(rng, kept.sum(), (4 + 2 * 2) * 8), "kept": kept} | inputs
    return Fused("PackedAttention", given, heads=4, kv_heads=2, head_size=8, scale=0.4, **fields)


@pytest.mark.parametrize("queries", ["all", "first", "last"])
@pytest.mark.parametrize("kinds", ["keep", "mask", "keep mask"])
@pytest.mark.parametrize("shape", [(5, 1, 1, 300), (1, 4, 30, 30)])
def test_packed_attention_agrees_with_its_body(rng, queries, kinds, shape):
    kept = padding(rng, shape[-1])
    kept[:, 0] = True
    masks = {"keep": rng.random(shape) < 0.8, "mask": normal(rng, *shape)}
    inputs = {kind: masks[kind] for kind in kinds.split()}
    assert_all_agree(packed_attention(rng, kept, inputs, fill=-3.0, queries=queries))


@pytest.mark.parametrize("kept", [[1, 1, 1, 1], [1, 0, 0, 1], [0, 1, 1, 1]])
def test_packed_attention_refuses_tokens_that_do_not_match_its_rows(rng, kept):
    op = packed_attention(rng, np.array([[1, 1, 1, 0]], bool), {"mask": normal(rng, 1, 1, 1, 4)})
    op.feed["kept"] = np.array([kept], bool)
    with pytest.raises(Exception, match="one token for each row"):
        op.on_provider()
