"""The rules of the verdict, through `kiln verify`, against figures worked out with NumPy."""

import hashlib

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import kiln
from support.graphs import Graph
from support.verify import judge, pair, verify

RNG = np.random.default_rng(0)
X = RNG.standard_normal((16, 10)).astype(np.float32)
NOISE = RNG.standard_normal((16, 10)).astype(np.float32)


def test_relative_l2_and_the_report(tmp_path):
    got = X + 0.02 * NOISE
    result = judge(tmp_path, X, got)
    assert result.verdict == "verified"
    expected = kiln.relative_l2(got, X)
    assert result.output["rel_l2"] == pytest.approx(expected, rel=1e-6)
    low, high = result.output["rel_l2_interval"]
    assert 0.7 * expected < low < expected < high < 1.3 * expected
    each = np.linalg.norm(got - X, axis=1) / np.linalg.norm(X, axis=1)
    assert [worst["sample"] for worst in result.output["worst_samples"]] == list(np.argsort(-each)[:3])
    for key, name in (("source", "original.onnx"), ("result", "candidate.onnx")):
        assert result.report["hashes"][key] == hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()
    assert result.report["latency"]["speedup"] > 0
    assert (result.report["samples"]["tuning"], result.report["samples"]["held_out"]) == (0, 16)
    assert judge(tmp_path, X, got, budget=0.99 * expected).verdict == "rejected"


@pytest.mark.parametrize("loud", [1, 1e4])
def test_one_bad_sample_is_not_averaged_away(tmp_path, loud):
    want = X.copy()
    want[0] *= loud
    want[3] *= 0.1
    got = want.copy()
    got[3] = 0
    assert kiln.relative_l2(got, want) < 0.05
    result = judge(tmp_path, want, got)
    assert result.verdict == "rejected" and "on sample 3" in result.reason


def test_a_sample_near_zero_may_have_noise(tmp_path):
    want = X.copy()
    want[3] = 0
    assert judge(tmp_path, want, want + 1e-4 * NOISE).verdict == "verified"


def test_a_reference_under_the_floor_proves_nothing(tmp_path):
    result = judge(tmp_path, 1e-9 * X, 1e-9 * NOISE)
    assert result.verdict == "unproven" and "near zero" in result.reason


@pytest.mark.parametrize("options", [(), ("--metric", "top1")])
@pytest.mark.parametrize("value", [0, -1])
def test_a_new_nan_or_infinity_fails_any_budget(tmp_path, value, options):
    want = np.abs(X)
    got = want.copy()
    got[5, 2] = value
    result = judge(tmp_path, want, got, *options, budget=0.99, models=pair(lambda g, y: g.Log(y)))
    assert result.verdict == "rejected" and "NaN or infinity on sample 5" in result.reason


@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min, -1e20, -1e9, -1e5, -65504])
def test_masked_logits_hide_nothing(tmp_path, mask):
    want, wrong = X.copy(), NOISE.copy()
    want[:, 0] = wrong[:, 0] = mask
    assert judge(tmp_path, want, want).verdict == "verified"
    assert judge(tmp_path, want, wrong).verdict == "rejected"
    assert judge(tmp_path, want, X).verdict == "rejected"


@pytest.mark.parametrize("options", [(), ("--metric", "psnr")])
def test_one_lost_mask_is_not_averaged_away(tmp_path, options):
    want = RNG.standard_normal((64, 10)).astype(np.float32)
    want[:, :5] = -1e9
    got = want.copy()
    got[7, 0] = 9
    result = judge(tmp_path, want, got, *options)
    assert result.verdict == "rejected" and "sample 7" in result.reason


def test_too_few_distinct_samples_prove_nothing(tmp_path):
    repeated = np.tile(X[:7], (5, 1))
    result = judge(tmp_path, repeated, repeated)
    assert result.verdict == "unproven" and "too few" in result.reason


def test_a_constant_or_random_reference_proves_nothing(tmp_path):
    dead = judge(tmp_path, -np.abs(X), -np.abs(NOISE), models=pair(lambda g, y: g.Relu(y)))
    assert dead.verdict == "unproven" and "constant" in dead.reason
    noisy = judge(tmp_path, X, X, models=pair(lambda g, y: g.Add(y, g.RandomNormalLike(y, seed=1.0))))
    assert noisy.verdict == "unproven" and "random" in noisy.reason


def swap_winner(lead):
    """Scores whose best two are `lead` apart in sample 4, and the same with those two swapped."""
    want = X.copy()
    want[4, :2] = 9, 9 - lead
    got = want.copy()
    got[4, :2] = want[4, 1::-1]
    return want, got


@pytest.mark.parametrize(
    ("finish", "dtype", "options"),
    [
        (lambda g, y: y, np.float32, ("--metric", "top1")),
        (lambda g, y: g.Cast(g.ArgMax(y, axis=-1), to=6), np.int32, ()),
        (lambda g, y: g.TopK(y, [2], outputs=2)[1], np.int64, ()),
        (lambda g, y: g.Greater(y, 8.9995), np.bool_, ()),
    ],
)
def test_only_near_ties_are_excused(tmp_path, finish, dtype, options):
    models = pair(finish, dtype)
    near = judge(tmp_path, *swap_winner(1e-3), *options, budget=0.001, models=models)
    assert near.verdict == "unproven" and near.output["excused_ties"] >= 1 and near.output["error"] == 0
    assert near.output["bound"] > 0.001
    clear = judge(tmp_path, *swap_winner(2), *options, budget=0.001, models=models)
    assert clear.verdict == "rejected"


def test_ties_of_a_minimum_are_measured_among_the_least(tmp_path):
    want, got = (-scores for scores in swap_winner(2))
    want[:, 5] = got[:, 5] = 1000
    result = judge(tmp_path, want, got, models=pair(lambda g, y: g.ArgMin(y, axis=1), np.int64))
    assert result.verdict == "rejected"


def test_an_empty_mask_does_not_agree_with_a_sparse_one(tmp_path):
    want = RNG.standard_normal((16, 2000)).astype(np.float32)
    result = judge(tmp_path, want, want - 9, models=pair(lambda g, y: g.Greater(y, 2.3), np.bool_))
    assert result.verdict == "rejected" and result.output["error"] > 0.5


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_another_shape_disagrees(tmp_path, dtype):
    got = X.copy()
    got[:2] = 1
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    models = pair(lambda g, y: g.Cast(g.NonZero(g.Relu(y)), to=to), dtype)
    result = judge(tmp_path, X, got, models=models)
    assert result.verdict == "rejected" and result.output["error"] == 2 / 16


def sequence_models():
    models = pair(lambda g, y: y)
    for model in models:
        model.graph.node.append(helper.make_node("SplitToSequence", ["y"], ["parts"], axis=1))
        model.graph.output[0].CopyFrom(helper.make_tensor_sequence_value_info("parts", 1, None))
    return models


def map_models():
    models = pair(lambda g, y: y)
    for model in models:
        labels = {"classlabels_strings": list("abcdefghij")}
        model.graph.node.append(helper.make_node("ZipMap", ["y"], ["maps"], domain="ai.onnx.ml", **labels))
        entries = helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(1, None))
        model.graph.output[0].CopyFrom(
            helper.make_value_info("maps", helper.make_sequence_type_proto(entries))
        )
        model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    return models


@pytest.mark.parametrize(
    "models", [sequence_models(), map_models(), pair(lambda g, y: g.Cast(y, to=TensorProto.STRING), object)]
)
def test_other_outputs_than_numeric_tensors_are_judged(tmp_path, models):
    got = X.copy()
    got[:, -1] += 1
    assert judge(tmp_path, X, X, models=models).verdict == "verified"
    assert judge(tmp_path, X, got, models=models).verdict == "rejected"


def test_task_measures(tmp_path):
    got = X + 0.7 * NOISE
    labels = X.argmax(1)
    labels[:3] = got[:3].argmin(1)
    norms = np.linalg.norm(X, axis=1) * np.linalg.norm(got, axis=1)
    expected = {
        "y=top3": np.mean([a.argmax() not in np.argsort(-b)[:3] for a, b in zip(X, got, strict=True)]),
        "cosine": 1 - np.mean((X * got).sum(1) / norms),
        "iou:0.25": ((X > 0.25) != (got > 0.25)).sum() / (np.maximum(X, got) > 0.25).sum(),
        "psnr:8": np.sqrt(np.mean((X - got) ** 2)) / 8,
        "accuracy:truth": np.mean(X.argmax(1) == labels) - np.mean(got.argmax(1) == labels),
    }
    for metric, error in expected.items():
        result = judge(tmp_path, X, got, "--metric", metric, budget=0.9, truth=labels)
        assert error > 0 and result.output["error"] == pytest.approx(error, rel=1e-5), metric
        assert result.verdict != "rejected" and metric.endswith(result.output["measure"])
        assert result.output["rel_l2"] > 0.5


def test_classes_may_lie_along_any_axis(tmp_path):
    want = RNG.standard_normal((16, 4, 5, 6)).astype(np.float32)
    got = want + np.float32([0, 0, 0, 0, 0, 9])
    assert "along axis 1" in judge(tmp_path, want, got, "--metric", "top1").reason
    for metric in ("top1@-1", "y=top1@3"):
        result = judge(tmp_path, want, got, "--metric", metric)
        assert result.output["error"] == pytest.approx(np.mean(want.argmax(3) != 5))
    cosines = (want * got).sum(2) / np.linalg.norm(want, axis=2) / np.linalg.norm(got, axis=2)
    result = judge(tmp_path, want, got, "--metric", "cosine@2")
    assert result.output["error"] == pytest.approx(1 - cosines.mean(), rel=1e-5)

    result = judge(tmp_path, want, got, "--metric", "top1", models=pair(lambda g, y: g.Softmax(y)))
    assert result.status == 2 and "top1@3" in result.stderr


def test_ctc_compares_decoded_lines(tmp_path):
    want = np.tile([1, 1, 0, 2], (16, 1))
    want[:, 3] += np.arange(16)
    got = want.copy()
    got[:8, 1] = 0  # The same line, differently aligned.
    got[8:10, 1:3] = 0, 1  # A doubled letter.
    one_hot = np.eye(20, dtype=np.float32)
    assert judge(tmp_path, one_hot[want], one_hot[got], "--metric", "ctc").output["error"] == 2 / 16


def test_measures_that_cannot_fail_prove_nothing(tmp_path):
    assert judge(tmp_path, X, X, "--metric", "iou:99").verdict == "unproven"
    assert judge(tmp_path, X, NOISE, "--metric", "accuracy", labels=X.argmin(1)).verdict == "unproven"


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ("top1@2", "no axis 2"),
        ("iou@1", "no measure"),
        ("top10", "only 10 values"),
        ("z=top1", "'y'"),
        ("best", "no measure"),
        ("accuracy", "'labels'"),
    ],
)
def test_bad_metrics_are_named(tmp_path, metric, words):
    result = judge(tmp_path, X, X, "--metric", metric)
    assert result.status == 2 and words in result.stderr


def test_probabilities_get_agreement_figures(tmp_path):
    result = judge(tmp_path, *swap_winner(2), budget=0.9, models=pair(lambda g, y: g.Softmax(y)))
    assert result.output["top1_agreement"] == 15 / 16 and result.output["threshold_agreement"] < 1
    assert result.output["top1_agreement_interval"][0] < 0.8


def test_few_samples_give_no_certainty_either_way(tmp_path):
    wilson = 16 / (16 + 1.96**2)
    assert judge(tmp_path, X, X, "--metric", "top1").output["error_interval"] == pytest.approx(
        [0, 1 - wilson]
    )
    assert judge(tmp_path, X, -X, "--metric", "top1").output["error_interval"] == pytest.approx([wilson, 1])


def test_the_rounded_run_finds_overflow_that_the_cpu_hides(tmp_path):
    def normalise(dtype):
        g = Graph()
        x = g.Cast(g.input("x", ["batch", 10]), to=dtype)
        y = g.Div(x, g.Sqrt(g.ReduceMean(g.Mul(x, x), axes=[-1])))
        g.output(g.Cast(y, to=TensorProto.FLOAT), ["batch", 10], name="y")
        return g.model()

    models = normalise(TensorProto.FLOAT), normalise(TensorProto.FLOAT16)
    assert verify(tmp_path, *models, {"x": X}).verdict == "verified"
    result = verify(tmp_path, *models, {"x": 300 * X})
    assert result.verdict == "rejected" and "A CPU hides this" in result.stdout
    assert {run["name"]: run["passed"] for run in result.report["runs"]} == {
        "portable": True,
        "rounded": False,
    }


def relu(name="x", batch="batch", dtype=np.float32, op="Relu"):
    g = Graph()
    g.output(g.op(op, g.input(name, [batch, 10], dtype)), [batch, 10], dtype, name="y")
    return g.model()


def test_half_precision_inputs_and_outputs_are_judged_through_casts(tmp_path):
    result = verify(tmp_path, relu(), relu(dtype=np.float16), {"x": X})
    assert result.verdict == "verified" and 1e-5 < result.output["rel_l2"] < 1e-3
    assert "through casts" in result.stdout


@pytest.mark.parametrize(
    ("candidate", "words"),
    [(relu(name="z"), "'z'"), (relu(batch=1), "[1, 10]"), (relu(op="Unheard"), "does not run")],
)
def test_a_model_that_cannot_stand_in_is_rejected(tmp_path, candidate, words):
    result = verify(tmp_path, relu(), candidate, {"x": X})
    assert result.verdict == "rejected" and words in result.reason


def two_outputs(*names_and_ops):
    g = Graph()
    x = g.input("x", ["batch", 10])
    for name, op in names_and_ops:
        g.output(g.op(op, x), ["batch", 10], name=name)
    return g.model()


@pytest.mark.parametrize(
    ("outputs", "verdict"),
    [
        ([("b", "Tanh"), ("a", "Relu")], "verified"),
        ([("b", "Relu"), ("a", "Tanh")], "rejected"),
        ([("a", "Relu")], "rejected"),
        ([("a", "Relu"), ("c", "Tanh")], "rejected"),
    ],
)
def test_outputs_are_matched_by_name(tmp_path, outputs, verdict):
    original = two_outputs(("a", "Relu"), ("b", "Tanh"))
    assert verify(tmp_path, original, two_outputs(*outputs), {"x": X}).verdict == verdict


def calling(domain, name, body, **attributes):
    """A model whose one node calls a function of these nodes, from x to y."""
    model = relu()
    model.ir_version = 10
    model.graph.node[0].CopyFrom(helper.make_node(name, ["x"], ["y"], domain=domain, **attributes))
    model.opset_import.extend(helper.make_opsetid(each, 1) for each in {domain, "ai.kiln"})
    model.functions.append(helper.make_function(domain, name, ["x"], ["y"], body, model.opset_import))
    return model


@pytest.mark.parametrize(("op", "verdict"), [("Relu", "verified"), ("Abs", "rejected")])
@pytest.mark.parametrize("nested", [False, True])
def test_whatever_claims_to_be_kilns_op_is_run_with_the_provider_too(tmp_path, op, verdict, nested):
    model = calling("ai.kiln", "Norm_1", [helper.make_node(op, ["x"], ["y"])])
    if nested:
        inner, model = model, calling("other", "Outer", model.graph.node)
        model.functions.extend(inner.functions)
    result = verify(tmp_path, relu(), model, {"x": X})
    assert result.verdict == verdict
    assert [run["name"] for run in result.report["runs"]] == ["portable", "fused"]


def test_overflow_inside_a_function_is_found(tmp_path):
    steps = [("Cast", ["x"], "h", {"to": 10}), ("Mul", ["h", "h"], "s", {}), ("Div", ["s", "h"], "q", {})]
    body = [helper.make_node(op, inputs, [out], **more) for op, inputs, out, more in steps]
    model = calling("other", "Half", [*body, helper.make_node("Cast", ["q"], ["y"], to=1)])
    result = verify(tmp_path, relu(op="Identity"), model, {"x": 300 * X}, "--max-error", 0.01)
    assert result.verdict == "rejected" and "really rounded" in result.reason
