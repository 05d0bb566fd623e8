"""Padded tokens and unread rows are left out, and no output changes for it."""

import numpy as np
import onnx
import pytest
from support import kiln
from support.fused import kernel_calls
from support.fusion import Fuser, count_ops
from support.graphs import Graph

WIDTH, HEADS, VOCABULARY = 32, 4, 50
LOWEST = float(np.finfo(np.float32).min)
TOKENS = ["batch", "length"]


@pytest.fixture(scope="module")
def fuse():
    with Fuser() as fuser:
        yield fuser


def size_of(g, value, axis):
    return g.Slice(g.Shape(value), [axis], [axis + 1])


def masking_of(g, mask, hidden, form):
    """Returns what a layer does to its scores."""
    keys = g.Unsqueeze(mask, [1, 2])
    if form == "none":
        return lambda scores: scores
    if form == "square":
        keys = g.Expand(keys, g.Concat([1, 1], size_of(g, mask, 1), [1], axis=0))
    if form == "outer":
        keys = g.Mul(keys, g.Unsqueeze(mask, [1, 3]))
    keep = g.Cast(keys, to=onnx.TensorProto.BOOL)
    if form == "where":
        return lambda scores: g.Where(keep, scores, hidden)
    bias = g.Where(keep, 0.0, hidden)
    return lambda scores: g.Add(scores, bias)


def attend(g, x, masking, target, gain):
    def project(order, scale=1.0):
        product = g.MatMul(x, g.weight(WIDTH, WIDTH, scale=scale * WIDTH**-0.5))
        split = g.Reshape(g.Add(product, g.weight(WIDTH, scale=0.1)), [0, 0, HEADS, WIDTH // HEADS])
        return g.Transpose(split, perm=order)

    q, k, v = project([0, 2, 1, 3], gain), project([0, 2, 3, 1]), project([0, 2, 1, 3])
    weights = g.Softmax(masking(g.Mul(g.MatMul(q, k), 0.35)), axis=-1)
    mixed = g.Transpose(g.MatMul(weights, v), perm=[0, 2, 1, 3])
    return g.linear(g.Reshape(mixed, target(x)), WIDTH, WIDTH)


def mean_pool(g, x, mask):
    weights = g.Cast(g.Expand(g.Unsqueeze(mask, [-1]), g.Shape(x)), to=onnx.TensorProto.FLOAT)
    total, count = (g.ReduceSum(each, [1], keepdims=0) for each in (g.Mul(x, weights), weights))
    return g.Div(total, g.Max(count, 1e-9))


HEADS_OF_MODELS = {
    "first": lambda g, x: g.Gather(x, 0, axis=1),
    "last": lambda g, x: g.Squeeze(g.Slice(x, [-1], [2**63 - 1], [1]), [1]),
    "mean": lambda g, x: mean_pool(g, x, "mask"),
    "other mean": lambda g, x: mean_pool(g, x, g.Mod("ids", 2)),
    "second": lambda g, x: g.Gather(x, 1, axis=1),
    "both ends": lambda g, x: g.Add(g.Gather(x, 0, axis=1), g.Gather(x, -1, axis=1)),
    "plain mean": lambda g, x: g.ReduceMean(x, axes=[1], keepdims=0),
}
TARGETS = {
    "constant": lambda g, x: [0, 0, WIDTH],
    "ids": lambda g, x: g.Concat(size_of(g, "ids", 0), [-1, WIDTH], axis=0),
    "hidden": lambda g, x: g.Concat(size_of(g, x, 0), size_of(g, x, 1), [WIDTH], axis=0),
}


def encoder(head="first", hidden=LOWEST, form="add", pre_norm=False, target="constant", gain=1.0):
    """The last word of the vocabulary is NaN."""
    g = Graph()
    ids, mask = (g.input(name, TOKENS, np.int64) for name in ("ids", "mask"))
    table = g.rng.standard_normal((VOCABULARY + 1, WIDTH), np.float32)
    table[-1, 0] = np.nan
    x = g.layer_norm(g.Gather(table, ids), WIDTH)
    masking = masking_of(g, mask, hidden, form)
    parts = (
        lambda v: attend(g, v, masking, lambda source: TARGETS[target](g, source), gain),
        lambda v: g.linear(g.gelu(g.linear(v, WIDTH, 64)), 64, WIDTH),
    )
    for part in parts * 3:
        x = g.Add(part(g.layer_norm(x, WIDTH)), x) if pre_norm else g.layer_norm(g.Add(part(x), x), WIDTH)
    g.output(g.linear(HEADS_OF_MODELS[head](g, x), WIDTH, 8), ["batch", 8], name="y")
    return g.model()


def feed_of(length=20, seed=0):
    """Padded on the right, on the left, in holes, everywhere and nowhere."""
    rng, at = np.random.default_rng(seed), np.arange(length)
    mask = np.stack([at < length // 3, at > length // 2, rng.random(length) < 0.5, at < 0, at >= 0])
    return {"ids": rng.integers(0, VOCABULARY, mask.shape), "mask": mask.astype(np.int64)}


def assert_same(model, result, feeds, tolerance=2e-4):
    options = kiln.session_options()
    options.graph_optimization_level = options.graph_optimization_level.ORT_DISABLE_ALL
    reference = kiln.stock_session(model, options)
    calls = kernel_calls("PackedAttention")
    for session in (kiln.stock_session(result), kiln.provider_session(result, kiln.session_options(2))):
        for feed in feeds:
            want = reference.run(None, feed)[0]
            np.testing.assert_allclose(session.run(None, feed)[0], want, atol=tolerance, strict=True)
    packed = sum(node.op_type.startswith("PackedAttention") for node in result.graph.node)
    assert kernel_calls("PackedAttention") - calls == packed * len(feeds)


def rows_through(result, family, feed):
    """How many rows each node of the family makes."""
    result = onnx.load_from_string(result.SerializeToString())
    names = [node.output[0] for node in result.graph.node if node.op_type.startswith(f"{family}_")]
    result.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name != "y")
    return [y.size // y.shape[-1] for y in kiln.stock_session(result).run(names, feed)]


@pytest.mark.parametrize(
    "traits",
    [
        {},
        {"head": "last"},
        {"head": "mean"},
        {"head": "other mean", "pre_norm": True},
        {"form": "square", "pre_norm": True},
        {"form": "outer", "head": "last"},
        {"form": "where", "hidden": -np.inf},
        {"form": "where", "hidden": -1e4, "head": "mean"},
        {"hidden": -1e9},
        {"hidden": -8.0},
        {"target": "ids", "form": "square"},
        {"target": "hidden", "head": "mean"},
    ],
    ids=str,
)
def test_packing_changes_no_output(fuse, traits):
    model = encoder(**traits)
    result = fuse(model)
    assert (count_ops(result)["PackedAttention"], count_ops(result)["Attention"]) == (3, 0)
    spoiled, one_mask = feed_of(), feed_of() | {"mask": feed_of()["mask"][2:3]}
    spoiled["ids"][0, -1] = VOCABULARY
    empty = {name: array[:0] for name, array in feed_of().items()}
    feeds = [feed_of(), feed_of(1), feed_of(70, 1), spoiled, one_mask]
    assert_same(model, result, feeds if traits.get("target") == "ids" else [*feeds, empty])


@pytest.mark.parametrize("head", ["first", "mean"])
def test_a_mask_may_have_a_larger_batch_than_the_tokens(fuse, head):
    model = encoder(head)
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "masks"
    assert_same(model, fuse(model), [feed_of() | {"ids": feed_of()["ids"][:1]}])


@pytest.mark.parametrize("hidden", [LOWEST, -1e4])
def test_only_the_tokens_that_matter_are_computed(fuse, hidden):
    feed = feed_of()
    kept = feed["mask"] | (np.arange(20) == 0) | (feed["mask"].sum(1, keepdims=True) == 0)
    assert rows_through(fuse(encoder(hidden=hidden)), "Linear", feed) == [kept.sum()] * 9 + [5] * 4


def test_padding_stays_where_scores_can_outweigh_the_mask(fuse):
    model = encoder(hidden=-1e4, gain=3e4)
    result = fuse(model)
    assert rows_through(result, "Linear", feed_of()) == [100] * 9 + [5] * 4


@pytest.mark.parametrize("head", ["second", "both ends", "plain mean"])
def test_rows_that_may_be_read_are_computed(fuse, head):
    assert rows_through(fuse(encoder(head)), "Linear", feed_of())[:12] == [100] * 12


def test_hidden_states_that_are_an_output_keep_their_padding(fuse):
    model = encoder()
    states = [node.output[0] for node in model.graph.node if node.op_type == "LayerNormalization"][2]
    model.graph.output.insert(
        0, onnx.helper.make_tensor_value_info(states, onnx.TensorProto.FLOAT, [*TOKENS, WIDTH])
    )
    result = fuse(model)
    assert (count_ops(result)["Attention"], count_ops(result)["PackedAttention"]) == (1, 2)
    assert_same(model, result, [feed_of()])


@pytest.mark.parametrize("head", ["first", "last"])
@pytest.mark.parametrize("pre_norm", [False, True])
def test_without_a_mask_the_last_layer_makes_one_row(fuse, head, pre_norm):
    model = encoder(head, form="none", pre_norm=pre_norm)
    result = fuse(model)
    assert rows_through(result, "Linear", feed_of()) == [100] * 9 + [5] * 4
    assert rows_through(result, "Attention", feed_of()) == [100, 100, 5]
    assert_same(model, result, [feed_of(), feed_of(1)])


@pytest.mark.parametrize("head, queries", [("first", 60), ("last", 5)])
def test_only_the_last_query_of_causal_attention_stands_alone(fuse, head, queries):
    g = Graph()
    x = g.input("x", ["batch", 12, WIDTH])
    past = np.tri(12, dtype=bool)
    x = g.Add(attend(g, x, lambda scores: g.Where(past, scores, -np.inf), lambda _: [0, 0, WIDTH], 1.0), x)
    g.output(HEADS_OF_MODELS[head](g, x), ["batch", WIDTH], name="y")
    feed = {"x": g.rng.standard_normal((5, 12, WIDTH), np.float32)}
    result = fuse(g.model())
    assert rows_through(result, "Attention", feed) == [queries]
    assert_same(g.model(), result, [feed])


def test_a_reshape_that_regroups_tokens_is_not_dropped(fuse):
    g = Graph()
    x = g.layer_norm(g.input("x", [*TOKENS, WIDTH]), WIDTH)
    masking = masking_of(g, g.input("mask", TOKENS, np.int64), LOWEST, "add")
    x = g.Reshape(attend(g, x, masking, lambda _: [0, 0, WIDTH], 1.0), [-1, 2, WIDTH])
    g.output(g.Gather(g.linear(x, WIDTH, 8), 0, axis=1), ["pairs", 8], name="y")
    feed = {"x": g.rng.standard_normal((5, 20, WIDTH), np.float32), "mask": feed_of()["mask"]}
    assert_same(g.model(), fuse(g.model()), [feed])


def test_inputs_that_a_dropped_reshape_would_regroup_fail_the_run(fuse):
    session = kiln.provider_session(fuse(encoder(target="ids")))
    with pytest.raises(Exception, match="inputs_must_agree_in_batch_and_length"):
        session.run(None, feed_of() | {"ids": feed_of()["ids"][:1]})


def test_an_int8_classifier_is_packed_and_verified(tmp_path):
    feeds = [feed_of(8 + seed % 5, seed) for seed in range(24)]
    done = kiln.convert(tmp_path, encoder(), feeds, "--goal", "size", "--max-error", 0.2, "--device", "cpu")
    assert done.verdict == "verified", done.stdout + done.stderr
    assert done.report["ops"]["PackedAttention"] == 3 and done.report["ops"]["QuantLinear"] >= 12
    reference = kiln.stock_session(encoder())
    for session in (kiln.stock_session(done.output), kiln.provider_session(done.output)):
        assert kiln.session_error(session, reference, [feed_of(33, 99)]) < 0.1
