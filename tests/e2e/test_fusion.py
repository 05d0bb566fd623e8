"""Repair and fusion keep a model's meaning, on stock ONNX Runtime and through the provider."""

import numpy as np
import onnx
import pytest
from support import backend_suite, random_suite
from support.fusion import Fuser, count_ops
from support.graphs import Graph, encoder
from support.kiln import provider_session, relative_l2, stock_session

# fp32 sums in another order, over a few layers.
TOLERANCE = 2e-5
LOWEST = float(np.finfo(np.float32).min)
BATCH, HEADS, QUERIES, KEYS, SIZE = 2, 4, 5, 7, 8


@pytest.fixture(scope="module")
def fuse():
    with Fuser() as fuser:
        yield fuser


def draw(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def attributes(model, family):
    (node,) = (node for node in model.graph.node if node.op_type.startswith(family + "_"))
    return {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}


def expect_outputs(model, feed, *want):
    for session in (stock_session(model), provider_session(model)):
        for got, expected in zip(session.run(None, feed), want, strict=True):
            np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))
            assert relative_l2(np.nan_to_num(got), np.nan_to_num(expected)) < TOLERANCE


def softmax(scores):
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True).astype(np.float64))
    return weights / weights.sum(-1, keepdims=True)


def split(x, heads):
    return x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)


def join(x):
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1)


def split_node(g, x, heads, size=SIZE):
    return g.Transpose(g.Reshape(x, [0, 0, heads, size]), perm=[0, 2, 1, 3])


def join_node(g, x):
    return g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])


KEEP = draw(BATCH, 1, QUERIES, KEYS) > 0
KEEP[1, 0, 2] = False
BIAS = draw(HEADS, QUERIES, KEYS)
PAST = np.tril(np.ones((QUERIES, KEYS), bool), KEYS - QUERIES)
FUTURE = np.where(PAST, 0, -np.inf).astype(np.float32)

# Each is written once, for NumPy and for the graph: op.Where, op.Add and op.Mul.
MASKINGS = {
    "none": lambda op, s, keep, bias: s,
    "bias": lambda op, s, keep, bias: op.Add(bias, s),
    "lowest": lambda op, s, keep, bias: op.Add(s, op.Where(keep, 0.0, LOWEST)),
    "infinite": lambda op, s, keep, bias: op.Add(s, op.Where(keep, 0.0, -np.inf)),
    "keep": lambda op, s, keep, bias: op.Where(keep, s, -np.inf),
    "drop": lambda op, s, keep, bias: op.Where(keep, -3.0, s),
    "keep then bias": lambda op, s, keep, bias: op.Add(op.Where(keep, s, -3.0), bias),
    "bias, keep, scale": lambda op, s, keep, bias: op.Mul(op.Where(keep, op.Add(s, bias), -3.0), 0.5),
    "causal": lambda op, s, keep, bias: op.Add(s, FUTURE),
    "causal and keep": lambda op, s, keep, bias: op.Where(keep, op.Where(PAST, s, LOWEST), LOWEST),
}


class NumPy:
    Add, Mul = np.add, np.multiply

    @staticmethod
    def Where(condition, a, b):  # noqa: N802
        return np.where(condition, np.float32(a), np.float32(b))


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("masking", MASKINGS)
def test_masked_cross_attention(fuse, masking, guarded):
    feed = {
        "q": draw(BATCH, QUERIES, HEADS * SIZE),
        "k": draw(BATCH, KEYS, HEADS * SIZE),
        "v": draw(BATCH, KEYS, HEADS * 3),
        "keep": KEEP,
        "bias": BIAS,
    }
    g = Graph()
    for name, array in feed.items():
        g.input(name, array.shape if name == "bias" else ["batch", *array.shape[1:]], array.dtype)
    keys = g.Transpose(split_node(g, "k", HEADS), perm=[0, 1, 3, 2])
    scores = g.MatMul(g.Mul(split_node(g, "q", HEADS), 0.6), g.Mul(keys, 0.5))
    weights = g.Softmax(MASKINGS[masking](g, scores, "keep", "bias"))
    weights = g.Where(g.IsNaN(weights), 0.0, weights) if guarded else weights
    g.output(join_node(g, g.MatMul(weights, split_node(g, "v", HEADS, 3))), ["batch", QUERIES, HEADS * 3])
    fused = fuse(g.model())
    assert not {"MatMul", "Reshape", "Softmax", "Transpose"} & set(count_ops(fused))
    assert attributes(fused, "Attention")["causal"] == masking.startswith("causal")

    q, k, v = (split(feed[name], HEADS) for name in "qkv")
    weights = softmax(MASKINGS[masking](NumPy, 0.3 * q @ k.swapaxes(2, 3), KEEP, BIAS))
    expect_outputs(fused, feed, join((np.nan_to_num(weights) if guarded else weights) @ v))


@pytest.mark.parametrize("past", [0, 3])
@pytest.mark.parametrize("groups", [1, 2])
def test_grouped_heads_with_a_cache(fuse, groups, past):
    g = Graph()
    q = split_node(g, g.input("q", ["batch", "new", HEADS * SIZE]), HEADS)
    cache = [g.input(name, ["batch", groups, "past", SIZE]) for name in ("past_k", "past_v")]
    new = [split_node(g, g.input(name, ["batch", "new", groups * SIZE]), groups) for name in "kv"]
    present = [g.Concat(*parts, axis=2) for parts in zip(cache, new, strict=True)]
    repeated = [g.Expand(g.Unsqueeze(x, [2]), [1, 1, HEADS // groups, 1, 1]) for x in present]
    k, v = (g.Reshape(x, [0, HEADS, -1, SIZE]) for x in repeated)
    weights = g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])))
    g.output(join_node(g, g.MatMul(weights, v)), ["batch", "new", HEADS * SIZE])
    g.output(present[0], ["batch", groups, "all", SIZE])
    fused = fuse(g.model())
    assert attributes(fused, "Attention")["kv_heads"] == groups
    assert "Expand" not in count_ops(fused)

    feed = {
        "q": draw(BATCH, 2, HEADS * SIZE),
        "k": draw(BATCH, 2, groups * SIZE),
        "past_k": draw(BATCH, groups, past, SIZE),
    }
    feed |= {"v": np.sin(feed["k"]), "past_v": np.cos(feed["past_k"])}
    k, v = (np.concatenate([feed[f"past_{name}"], split(feed[name], groups)], 2) for name in "kv")
    weights = softmax(split(feed["q"], HEADS) @ k.repeat(HEADS // groups, 1).swapaxes(2, 3))
    expect_outputs(fused, feed, join(weights @ v.repeat(HEADS // groups, 1)), k)


def test_heads_merged_into_the_batch_and_a_computed_triangle(fuse):
    g = Graph()
    x = g.input("x", ["batch", "length", HEADS * SIZE])
    batch, length = g.Shape(x, end=1), g.Shape(x, start=1, end=2)

    def reshape(value, *dims):
        return g.Reshape(value, g.Concat(*dims, axis=0))

    q, k, v = (reshape(split_node(g, y, HEADS), [-1], length, [SIZE]) for y in (x, g.Sin(x), g.Cos(x)))
    scores = reshape(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), batch, [HEADS], length, length)
    ones = g.Expand(1.0, g.Concat(length, length, axis=0))
    scores = g.Add(scores, g.Where(g.Equal(g.Cast(g.Trilu(ones, upper=0), to=7), 0), -np.inf, 0.0))
    mixed = g.MatMul(g.Softmax(reshape(scores, [-1], length, length)), v)
    g.output(join_node(g, reshape(mixed, batch, [HEADS], length, [SIZE])), ["batch", "length", HEADS * SIZE])
    fused = fuse(g.model())
    assert count_ops(fused) == {"Sin": 1, "Cos": 1, "Attention": 1}

    x = draw(BATCH, KEYS, HEADS * SIZE)
    scores = split(x, HEADS) @ split(np.sin(x), HEADS).swapaxes(2, 3)
    weights = softmax(np.where(np.tri(KEYS, dtype=bool), scores, -np.inf))
    expect_outputs(fused, {"x": x}, join(weights @ split(np.cos(x), HEADS)))


def test_one_head_with_a_mask_for_each_batch_entry(fuse):
    g = Graph()
    x, bias = g.input("x", ["batch", "length", SIZE]), g.input("bias", ["batch", 1, "length"])
    scores = g.Add(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1])), bias)
    g.output(g.MatMul(g.Softmax(scores), x), ["batch", "length", SIZE])
    fused = fuse(g.model())
    assert attributes(fused, "Attention")["heads"] == 1
    x, bias = draw(BATCH, KEYS, SIZE), draw(BATCH, 1, KEYS)
    expect_outputs(fused, {"x": x, "bias": bias}, softmax(x @ x.swapaxes(1, 2) + bias) @ x)


@pytest.mark.parametrize("causal", [0, 1])
def test_the_standard_attention_op(fuse, causal):
    feed = {
        "q": draw(BATCH, HEADS, QUERIES, SIZE),
        "k": draw(BATCH, 2, QUERIES, SIZE),
        "v": draw(BATCH, 2, QUERIES, 3),
        "keep": KEEP,
        "past_k": draw(BATCH, 2, 2, SIZE),
        "past_v": draw(BATCH, 2, 2, 3),
    }
    g = Graph(opset=23)
    inputs = [g.input(name, array.shape, array.dtype) for name, array in feed.items()]
    for output in g.Attention(*inputs, is_causal=causal, outputs=3):
        g.output(output, [None] * 4)
    fused = fuse(g.model())
    assert attributes(fused, "Attention")["causal"] == causal
    expect_outputs(fused, feed, *stock_session(g.model()).run(None, feed))


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("rms", [False, True])
def test_norm(fuse, rms, residual):
    x, skip, gain, bias = draw(3, 4, 21) + 2, draw(4, 21), draw(21), np.sin(draw(21))
    g = Graph(opset=23)
    v = g.Add(g.input("x", ["n", 4, 21]), skip) if residual else g.input("x", ["n", 4, 21])
    y = g.RMSNormalization(v, gain, epsilon=0.1) if rms else g.LayerNormalization(v, gain, bias, epsilon=0.1)
    g.output(y, ["n", 4, 21])
    fused = fuse(g.model())
    assert count_ops(fused) == {"Norm": 1}

    v = np.float64(x + skip * residual)
    v -= 0 if rms else v.mean(-1, keepdims=True)
    expect_outputs(
        fused, {"x": x}, v / np.sqrt((v**2).mean(-1, keepdims=True) + 0.1) * gain + bias * (not rms)
    )


def test_each_node_of_a_body_has_its_own_name_as_older_runtimes_need():
    with Fuser() as fuser:
        functions = fuser(encoder()).functions
    assert len(functions) >= 3
    for function in functions:
        assert len({node.name for node in function.node} - {""}) == len(function.node)


def test_random_graphs_keep_their_meaning(fuse):
    seen = set().union(*(random_suite.check_fusion(seed, fuse) for seed in range(40)))
    assert seen >= {"Attention", "Gelu", "Linear", "Norm"}


def test_random_shape_arithmetic_keeps_its_meaning(fuse):
    assert sum(random_suite.check_layout(seed, fuse) for seed in range(60)) > 60


def test_random_ops_of_every_opset_keep_their_meaning(fuse):
    assert sum(random_suite.check_ops(seed, fuse) for seed in [*range(144), 2908]) > 300


def test_random_attention_between_unlike_inputs_keeps_its_meaning(fuse):
    assert sum(random_suite.check_attention(seed, fuse) for seed in range(30)) > 60


@pytest.mark.parametrize("length", [3, "length"])
def test_a_slice_that_reverses_is_kept(fuse, length):
    g = Graph()
    backwards = g.Slice(g.input("x", [length]), [-1], [-(2**63) + 1], [0], [-1])
    g.output(g.Neg(backwards), [length])
    (y,) = stock_session(fuse(g.model())).run(None, {"x": np.array([1, 2, 3], np.float32)})
    assert y.tolist() == [-3, -2, -1]


def test_a_slice_of_the_backend_suite(fuse):
    cases = backend_suite.find_cases()[::40] + backend_suite.find_cases(
        "^test_(scan_sum|upsample_nearest|if|loop11)$"
    )
    outcomes = {case.name: backend_suite.check(case, fuse) for case in cases}
    assert {name: why for name, why in outcomes.items() if why not in ("passed", "out of scope")} == {}
    assert list(outcomes.values()).count("passed") > len(cases) / 2
