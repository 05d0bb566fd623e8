"""ONNX Runtime's own ops and Einsum become standard ops that mean the same, and then fuse."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support import kiln
from support.fusion import Fuser, count_ops
from support.graphs import Graph, random_feeds
from support.random_suite import literal_session

MS = {"domain": "com.microsoft"}
WIDTH, HEADS = 32, 4
LOWEST = float(np.finfo(np.float32).min)
SIZES = [(1, 1), (2, 5), (3, 17)]


@pytest.fixture(scope="module")
def fuser():
    with Fuser() as running:
        yield running


def draw(model, batch, length):
    rng, feed = np.random.default_rng(length), {}
    for each in model.graph.input:
        tensor = each.type.tensor_type
        shape = [{"n": batch, "t": length}.get(d.dim_param, d.dim_value) for d in tensor.shape.dim]
        is_float = tensor.elem_type == onnx.TensorProto.FLOAT
        feed[each.name] = rng.standard_normal(shape, "f") if is_float else rng.integers(0, 2, shape, "i")
    if "mask" in feed:
        feed["mask"][:, 0] = 1
    return feed


def check(fuser, build):
    """Returns the fused graph's ops."""
    g = Graph()
    results = build(g)
    for result in [results] if isinstance(results, str) else results:
        g.output(result, None)
    model = g.model()
    fused = fuser(model)
    assert (fused.graph.input, fused.graph.output) == (model.graph.input, model.graph.output)
    reference = literal_session(model)
    for session in (kiln.stock_session(fused), kiln.provider_session(fused)):
        for feed in (draw(model, *sizes) for sizes in SIZES):
            for got, want in zip(session.run(None, feed), reference.run(None, feed), strict=True):
                np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)
    return count_ops(fused)


def rows(g, name="x"):
    return g.input(name, ["n", "t", WIDTH])


def mask(g):
    return g.input("mask", ["n", "t"], np.int32)


def vectors(g, count, width=WIDTH):
    return [g.weight(width, scale=1) for _ in range(count)]


def gemm(**attributes):
    def build(g):
        x = g.input("x", ["n", WIDTH])
        return g.FusedGemm(x, g.weight(16, WIDTH), g.weight(16), transB=1, alpha=0.5, **attributes, **MS)

    return build


def conv(adds=False, **attributes):
    def build(g):
        x = g.input("x", ["n", 8, "t", 6])
        operands = [x, g.weight(8, 8, 3, 3), g.weight(8), *[x] * adds]
        return g.FusedConv(*operands, pads=[1] * 4, **attributes, **MS)

    return build


def matmul(a, b, **attributes):
    return lambda g: g.FusedMatMul(g.input("a", a), g.input("b", b), **attributes, **MS)


def skip_norm(op_type, count):
    def build(g):
        y, _, _, total = g.op(op_type, rows(g), rows(g, "skip"), *vectors(g, count), outputs=4, **MS)
        return y, total

    return build


def embed_norm(g):
    ids, segments = (g.input(name, ["n", "t"], np.int32) for name in ("ids", "segments"))
    tables = [g.weight(count, WIDTH) for count in (5, 20, 2)]
    return g.EmbedLayerNormalization(ids, segments, *tables, *vectors(g, 2), outputs=2, **MS)[0]


def attention(has_mask=False, has_bias=False, widths=(WIDTH,) * 3, **attributes):
    def build(g):
        operands = [rows(g), g.weight(WIDTH, sum(widths)), g.weight(sum(widths), scale=1)]
        operands += [mask(g) if has_mask else None, None]
        operands += [g.input("bias", ["n", HEADS, "t", "t"])] * has_bias
        return g.Attention(*operands, num_heads=HEADS, **attributes, **MS)

    return build


def optimised_encoder(g):
    """The transformer optimiser hands attention the lengths that the embedding counts."""
    ids = g.input("ids", ["n", "t"], np.int32)
    operands = [ids, None, g.weight(5, WIDTH), g.weight(20, WIDTH), None, *vectors(g, 2), mask(g)]
    x, lengths = g.EmbedLayerNormalization(*operands, outputs=2, **MS)
    for _ in range(2):
        joined = g.weight(WIDTH, 3 * WIDTH), g.weight(3 * WIDTH)
        mixed = g.Attention(x, *joined, lengths, num_heads=HEADS, mask_filter_value=LOWEST, **MS)
        x = g.SkipLayerNormalization(g.MatMul(mixed, g.weight(WIDTH, WIDTH)), x, *vectors(g, 3), **MS)
    return x


def attention_between_bounds(g):
    starts = g.input("starts", ["n"], np.int32)
    bounds = g.Concat(g.Add(starts, np.int32(3)), starts, axis=0)
    joined = g.weight(WIDTH, 3 * WIDTH), g.weight(3 * WIDTH)
    return g.Attention(rows(g), *joined, bounds, num_heads=HEADS, mask_filter_value=-3.0, **MS)


def multi_head(g):
    memory = g.input("memory", ["n", 7, WIDTH])
    keep = g.input("mask", ["n", 7], np.int32)
    operands = [rows(g), memory, g.Neg(memory), g.weight(3 * WIDTH, scale=1), keep]
    return g.MultiHeadAttention(*operands, num_heads=HEADS, **MS)


def cached_attention(g):
    """GPT-2 as the transformer optimiser leaves it. The cache holds three positions."""
    past = g.input("past", [2, "n", HEADS, 3, WIDTH // HEADS])
    keep = g.Pad(mask(g), [0, 3, 0, 0], np.int32(1))
    joined = g.weight(WIDTH, 3 * WIDTH), g.weight(3 * WIDTH)
    return g.Attention(rows(g), *joined, keep, past, num_heads=HEADS, unidirectional=1, outputs=2, **MS)


def attention_by_query(g):
    keep = g.Max(g.input("keep", ["n", "t", "t"], np.int32), g.Unsqueeze(mask(g), [1]))
    joined = g.weight(WIDTH, 3 * WIDTH), g.weight(3 * WIDTH)
    return g.Attention(rows(g), *joined, keep, num_heads=HEADS, **MS)


def cached_multi_head(g):
    x = rows(g)
    past = [g.input(name, ["n", HEADS, 3, WIDTH // HEADS]) for name in ("keys", "values")]
    operands = [x, g.Tanh(x), g.Neg(x), g.weight(3 * WIDTH, scale=1), None, None, *past]
    return g.MultiHeadAttention(*operands, num_heads=HEADS, unidirectional=1, outputs=3, **MS)


def causal_over_memory(g):
    memory = g.input("memory", ["n", 7, WIDTH])
    return g.MultiHeadAttention(rows(g), memory, g.Neg(memory), num_heads=HEADS, unidirectional=1, **MS)


def multi_head_over_split_memory(g):
    memory = [g.input(name, ["n", HEADS, 7, WIDTH // HEADS]) for name in ("keys", "values")]
    return g.MultiHeadAttention(rows(g), *memory, g.weight(3 * WIDTH, scale=1), num_heads=HEADS, **MS)


def rotary(shape, turned=8, start=None, **attributes):
    def build(g):
        places = [start] if start else g.Cast(g.CumSum(mask(g), 1), to=onnx.TensorProto.INT64)
        tables = [g.weight(32, turned // 2, scale=1) for _ in range(2)]
        return g.RotaryEmbedding(g.input("x", shape), places, *tables, **attributes, **MS)

    return build


def by_heads(shape, *weight):
    return lambda g: g.MatMul(g.input("x", shape), g.weight(*weight, scale=0.1))


def einsum(equation, *shapes):
    """A tuple is a weight's shape, and a list an input's."""
    return lambda g: g.Einsum(
        *(g.weight(*s) if isinstance(s, tuple) else g.input(f"x{i}", s) for i, s in enumerate(shapes)),
        equation=equation,
    )


def keras_attention(g):
    x = rows(g)
    q, k, v = (
        g.Add(g.Einsum(x, g.weight(WIDTH, HEADS, 8), equation="abc,cde->abde"), g.weight(HEADS, 8))
        for _ in "qkv"
    )
    weights = g.Softmax(g.Einsum(k, g.Mul(q, 0.35), equation="aecd,abcd->acbe"), axis=-1)
    mixed = g.Einsum(weights, v, equation="acbe,aecd->abcd")
    return g.Einsum(mixed, g.weight(HEADS, 8, WIDTH), equation="abcd,cde->abe")


ROWS = ["n", "t", WIDTH]
EXPANDED = {
    "gemm, relu": (gemm(activation="Relu"), "Linear"),
    "gemm, leaky": (gemm(activation="LeakyRelu", activation_alpha=0.3), "LeakyRelu"),
    "gemm, hard": (gemm(activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4), "Linear"),
    "conv, clip": (conv(activation="Clip", activation_params=[-0.5, 2.0]), "Clip"),
    "conv, sum": (conv(True, activation="HardSigmoid", activation_params=[0.3, 0.4]), "Conv"),
    "matmul, scaled": (matmul(ROWS, ROWS, transB=1, alpha=0.25), "MatMul"),
    "matmul, first swapped": (matmul(ROWS, ROWS, transA=1), "MatMul"),
    "matmul, batches": (
        matmul(["t", "n", 4], ["t", "n", 4], transBatchA=1, transBatchB=1, transB=1),
        "MatMul",
    ),
    "gelu": (lambda g: g.Gelu(g.linear(rows(g), WIDTH, 8), **MS), "Linear"),
    "bias gelu": (lambda g: g.BiasGelu(rows(g), *vectors(g, 1), **MS), "Gelu"),
    "fast gelu": (lambda g: g.FastGelu(rows(g), *vectors(g, 1), **MS), "Gelu"),
    "quick gelu": (lambda g: g.QuickGelu(rows(g), **MS), "Sigmoid"),
    "skip norm": (skip_norm("SkipLayerNormalization", 3), "Norm"),
    "skip norm, bare": (skip_norm("SkipLayerNormalization", 1), "Norm"),
    "skip rms norm": (skip_norm("SkipSimplifiedLayerNormalization", 2), "Norm"),
    "embed norm": (embed_norm, "Norm"),
    "attention": (attention(), "Attention"),
    "attention, masked": (attention(True, scale=0.1, mask_filter_value=-3.0), "Attention"),
    "attention, biased": (attention(True, True), "Attention"),
    "attention, wide": (attention(widths=(16, 16, 48), qkv_hidden_sizes=[16, 16, 48]), "Attention"),
    "attention, bounds": (attention_between_bounds, "Attention"),
    "attention, causal": (attention(True, unidirectional=1), "Attention"),
    "attention, cached": (cached_attention, "Attention"),
    "attention, by query": (attention_by_query, "Attention"),
    "multi-head, cached": (cached_multi_head, "Attention"),
    "multi-head, causal over other keys": (causal_over_memory, "Attention"),
    "multi-head, split": (multi_head_over_split_memory, "Attention"),
    "simplified norm": (lambda g: g.SimplifiedLayerNormalization(rows(g), *vectors(g, 1)), "Norm"),
    "rotary": (rotary(ROWS), "Slice"),
    "rotary, by head": (rotary(["n", HEADS, "t", 8], start=5, interleaved=1), "Gather"),
    "rotary, in part": (rotary(ROWS, 4, 2, rotary_embedding_dim=4, num_heads=HEADS), "Slice"),
    "multi-head": (multi_head, "Attention"),
    "einsum, dense": (einsum("...c, cd -> ...d", ROWS, (WIDTH, 8)), "Linear"),
    "einsum, weight first": (einsum("hdc,btc->bhtd", (2, 3, WIDTH), ROWS), "Linear"),
    "einsum, two summed": (einsum("bhtd,cdh->btc", ["n", 2, "t", 3], (8, 3, 2)), "Linear"),
    "einsum, scores": (einsum("bsd,btd->bts", ROWS, ["n", 3, WIDTH]), "MatMul"),
    "einsum, keras": (keras_attention, "Attention"),
    "einsum, implicit": (einsum("...cb,ab", ROWS, (8, WIDTH)), "Linear"),
    "einsum, each head": (einsum("bthc,hcd->bhtd", ["n", "t", 2, 64], (2, 64, 64)), "Linear"),
    "heads of one input": (by_heads(["n", 1, "t", WIDTH], HEADS, WIDTH, 8), "Linear"),
    "heads of a matrix": (by_heads(["t", WIDTH], 1, HEADS, WIDTH, 8), "Linear"),
    "heads of their own": (by_heads(["n", 2, "t", 64], 1, 2, 64, 64), "Linear"),
    "more axes": (by_heads(["n", 8], 1, 8, 8), "Linear"),
    "unit axes": (lambda g: g.MatMul(rows(g), g.weight(1, WIDTH, 8)), "Linear"),
}
LEFT = {
    "FusedGemm": gemm(activation="ScaledTanh", activation_alpha=2.0, activation_beta=0.5),
    "Einsum, diagonal": einsum("ntt,td->nd", ["n", 3, 3], (3, 8)),
    "Einsum, summed alone": einsum("ntc,cd->nd", ROWS, (WIDTH, 8)),
    "Einsum, broadcast": einsum("ntc,cd->ntd", ["n", "t", 1], (4, 8)),
}


@pytest.mark.parametrize("case", EXPANDED)
def test_an_op_is_expanded_exactly(fuser, case):
    build, expected = EXPANDED[case]
    assert expected in check(fuser, build)
    assert not [note for note in fuser.notes if "stays as it is" in note]


@pytest.mark.parametrize("case", LEFT)
def test_a_form_that_is_not_known_stays_with_a_note(fuser, case):
    op_type = case.split(",")[0]
    assert check(fuser, LEFT[case]) == {op_type: 1}
    assert any(f"{op_type} stays as it is" in note for note in fuser.notes)


def test_an_optimised_encoder_fuses_as_a_plain_one_does(fuser):
    ops = check(fuser, optimised_encoder)
    assert (ops["Attention"], ops["Linear"], ops["Norm"], ops["Less"]) == (2, 4, 3, 1)


def test_keras_attention_keeps_no_bias_or_projection_apart(fuser):
    ops = check(fuser, keras_attention)
    assert (ops["Linear"], ops["Add"]) == (2, 0)


def test_a_weight_for_each_item_of_an_open_batch_stays(fuser):
    g = Graph()
    g.output(by_heads(["n", "t", 64], 2, 64, 64)(g), None)
    assert count_ops(fuser(g.model())) == {"MatMul": 1}


def test_a_model_from_the_runtimes_optimiser_is_lowered_whole(tmp_path):
    g = Graph()
    x = g.input("x", ["n", 128])
    for _ in range(3):
        x = g.Relu(g.Gemm(x, g.weight(128, 128), g.weight(128)))
    g.output(x, ["n", 128], name="embedding")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    ort.InferenceSession(g.model().SerializeToString(), options)
    model = onnx.load(tmp_path / "optimised.onnx")
    assert count_ops(model) == {"FusedGemm": 3}

    done = kiln.convert(tmp_path, model, random_feeds(model), "--goal", "size", "--max-error", 0.1)
    assert done.verdict == "verified" and done.report["lowered"]["macs"] == 1
    assert [layer["name"] for layer in done.report["layers"]] == [node.name for node in model.graph.node]


def test_the_work_of_the_ops_that_stay_is_counted(tmp_path):
    g = Graph(opset=23)
    x = g.input("x", [1, 8, 128])
    x = g.Attention(x, x, x, q_num_heads=4, kv_num_heads=4, softcap=30.0)
    x = g.Einsum(x, g.weight(128, 8), g.weight(8, 128), equation="...c,cr,rd->...d")
    codes, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    sums = g.MatMulInteger(codes, np.eye(128, dtype=np.int8), zero)
    x = g.Mul(g.Cast(sums, to=onnx.TensorProto.FLOAT), scale)
    g.output(g.linear(x, 128, 128), [1, 8, 128], name="embedding")
    done = kiln.convert(tmp_path, g.model(), random_feeds(g.model()), "--goal", "size", "--max-error", 0.1)
    assert done.report["lowered"]["macs"] == pytest.approx(256 / (2 * 8 + 128 * 8 + 256), rel=1e-3)
    assert "is not known" not in done.stdout
