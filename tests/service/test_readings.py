"""What the judge takes each output for, and what it then holds the output to."""

import numpy as np
import pytest
from support import kiln
from support.graphs import Graph
from support.verify import judge, pair, verify

RNG = np.random.default_rng(0)
X = RNG.standard_normal((64, 24)).astype(np.float32)


def head(width, name="y", finish=lambda g, y: y, steps=(), noise=0.0, offset=0.0):
    g = Graph()
    weight = g.rng.standard_normal((24, width)) + noise * g.rng.standard_normal((24, width))
    bias = np.full(width, offset, np.float32)
    y = g.Add(g.MatMul(g.input("x", ["batch", *steps, 24]), np.float32(weight / 5)), bias)
    g.output(finish(g, y), None, name=name)
    return g.model()


def opposed(g, y):
    return g.MatMul(y, np.float32([[1, -0.9], [0.1, 0]]))


@pytest.mark.parametrize(
    ("model", "reading"),
    [
        (head(10), "class logits"),
        (head(1000), "class logits"),
        (head(2, finish=opposed), "class logits"),
        (head(2, "logits"), "class logits"),
        (head(32, "logits", steps=(2,)), "class logits"),
        (head(32, finish=lambda g, y: g.LogSoftmax(y)), "class logits"),
        (head(32, finish=lambda g, y: g.Softmax(y)), "class probabilities"),
        (head(1, finish=lambda g, y: g.Sigmoid(y)), "yes-or-no probabilities"),
        (head(32, "start_logits"), "one end of a span"),
        (head(1, "logits"), "values"),
        (head(3), "values"),
        (head(24), "values"),
        (head(384), "values"),
        (head(300, "sentence_embedding"), "values"),
        (head(10, steps=(2,)), "values"),
        (head(10, finish=lambda g, y: g.Tanh(y)), "values"),
        (head(8, "attentions", lambda g, y: g.Softmax(y)), "values"),
    ],
)
def test_class_scores_are_told_from_other_values(tmp_path, model, reading):
    has_steps = len(model.graph.input[0].type.tensor_type.shape.dim) == 3
    output = verify(tmp_path, model, model, {"x": X.reshape(32, 2, 24) if has_steps else X}).output
    assert output["read_as"] == reading
    assert ("changed_answers_budget" in output) == (reading != "values")


def test_answers_are_held_unless_the_user_sets_a_budget(tmp_path):
    models = head(10, offset=2), head(10, offset=2, noise=0.1)
    x = RNG.standard_normal((400, 24)).astype(np.float32)
    want, got = (kiln.stock_session(model).run(None, {"x": x})[0] for model in models)
    changed = np.mean(want.argmax(1) != got.argmax(1))
    assert changed > 0.06 and kiln.relative_l2(got, want) < 0.047

    held = verify(tmp_path, *models, {"x": x}, "--precision", "int8")
    assert held.verdict == "rejected" and "where 2% may change" in held.reason
    shown = verify(tmp_path, *models, {"x": x}, "--max-error", 0.05)
    assert shown.verdict == "verified" and "changed_answers_budget" not in shown.output
    assert f"{changed:.1%} of its answers changed" in shown.stdout
    for result in (held, shown):
        assert result.output["changed_answers"] == pytest.approx(changed)
        assert result.output["top1_agreement"] == pytest.approx(1 - changed)


def test_a_job_keeps_the_answers_and_says_what_a_looser_budget_would_buy(tmp_path):
    g = Graph()
    hidden = g.Relu(g.linear(g.input("x", ["batch", 64]), 64, 128))
    g.output(g.linear(hidden, 128, 100), ["batch", 100], name="y")
    x = RNG.standard_normal((4128, 64)).astype(np.float32)
    np.savez(tmp_path / "samples.npz", x=x[:128])
    result = kiln.convert(tmp_path, g.model(), tmp_path / "samples.npz", "--goal", "size")
    assert result.verdict == "verified"
    assert any("of the answers may change" in note for note in result.report["advice"])
    want, got = (kiln.stock_session(m).run(None, {"x": x[128:]})[0] for m in (g.model(), result.output))
    assert np.mean(want.argmax(1) != got.argmax(1)) <= 0.02


@pytest.mark.parametrize(
    ("shape", "axis", "small"),
    [
        ((5,), 1, [4]),
        ((15,), 1, [0]),
        ((5, 40), 1, [4]),
        ((40, 5), 2, [4]),
        ((41,), 1, [7]),
        ((84, 9), 1, range(4, 84)),
    ],
)
def test_a_channel_with_a_scale_of_its_own_is_held_to_the_budget(tmp_path, shape, axis, small):
    want = 640 * RNG.random((32, *shape), np.float32)
    index = (slice(None),) * axis + (list(small),)
    want[index] /= 640
    got = want.copy()
    got[index] *= 1.1
    models = pair(shape=[1, *shape])
    result = judge(tmp_path, want, got, models=models)
    assert result.verdict == "rejected" and f"of axis {axis}" in result.reason
    assert result.output["channel_error"] == pytest.approx(0.1, rel=1e-4)
    assert judge(tmp_path, want, want * np.float32(1.01), models=models).verdict == "verified"


def test_the_tail_of_many_channels_has_no_scale_of_its_own(tmp_path):
    want = np.float32(RNG.standard_normal((32, 256)) * RNG.lognormal(0, 1, 256))
    want[:, 0] *= 1e-9
    got = want + np.float32(0.05 * RNG.standard_normal(want.shape))
    result = judge(tmp_path, want, got, models=pair(shape=[1, 256]))
    assert result.report["error"] < result.output["bound"] < 0.05 and "channel_error" not in result.output


def test_the_search_protects_a_score_beside_coordinates(tmp_path):
    g = Graph()
    hidden = g.Relu(g.linear(g.input("x", ["batch", 64]), 64, 256))
    score = g.Sigmoid(g.Mul(g.linear(hidden, 256, 1), 20.0))
    g.output(g.Concat(g.Mul(g.linear(hidden, 256, 8), 300.0), score, axis=1), ["batch", 9], name="y")
    x = RNG.standard_normal((2256, 64)).astype(np.float32)
    np.savez(tmp_path / "samples.npz", x=x[:256])
    result = kiln.convert(
        tmp_path, g.model(), tmp_path / "samples.npz", "--goal", "size", "--max-error", 0.025
    )
    assert result.verdict == "verified"
    want, got = (kiln.stock_session(m).run(None, {"x": x[256:]})[0] for m in (g.model(), result.output))
    assert kiln.relative_l2(got[:, 8], want[:, 8]) <= 0.025


@pytest.mark.parametrize("models", [pair(), pair(lambda g, y: g.Sigmoid(g.Sub(y, 9.0)))])
def test_a_score_near_zero_is_no_false_alarm(tmp_path, models):
    want = np.float32(5 * RNG.standard_normal((300, 1)))
    want[7] = 1e-4
    got = want + np.float32(0.02 * RNG.standard_normal(want.shape))
    got[7] = 0.05
    result = judge(tmp_path, want, got, models=models)
    assert result.verdict == "verified" and result.report["error"] == result.output["rel_l2"]
